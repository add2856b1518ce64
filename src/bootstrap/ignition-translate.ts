import { posix } from 'node:path';
import { dataUrl } from './encoding.ts';
import { checked, UserDataError } from './errors.ts';
import { Config, IGNITION_VERSION, lastByKey } from './ignition-config.ts';
import { ConfigV2 } from './ignition-v2.ts';

type Storage = ConfigV2['storage'];
type FileV2 = Storage['files'][number];
type FileV3 = Omit<FileV2, 'filesystem' | 'append' | 'contents'> & {
  contents?: FileV2['contents'];
  append?: FileV2['contents'][];
};
type UnitV3 = Omit<ConfigV2['systemd']['units'][number], 'enable'>;

const REFUSAL = 'Ignition 2.x that has no equal in 3.x';
const NETWORK_FOLDER = '/etc/systemd/network';

/** A 3.x config with the same effect on disk. Throws, naming the field, where there is none. */
export function translate(source: unknown): Config {
  const { ignition, storage, systemd, networkd, passwd } = checked(REFUSAL, ConfigV2, source);
  const files = foldFiles([...storage.files, ...networkd.units.flatMap(networkFiles)]);
  // Without a mode, 2.x gives no permission at all, where 3.x gives 0755 or 0644.
  const directories = storage.directories.map((entry) => ({ ...toNode(entry), mode: entry.mode ?? 0 }));
  const links = storage.links.map(toNode);
  const filesystems = storage.filesystems.map(({ mount }) => mount);

  const paths = [...files, ...directories, ...links].map(({ path }) => path);
  refuseRepeats('storage', paths, (path) => path);
  refuseRepeats('storage.disks', storage.disks, ({ device }) => device);
  refuseRepeats('storage.raid', storage.raid, ({ name }) => name);
  refuseRepeats('storage.filesystems', filesystems, ({ device }) => device);
  refuseRepeats('passwd.users', passwd.users, ({ name }) => name);
  refuseRepeats('passwd.groups', passwd.groups, ({ name }) => name);
  refuseWritesThrough(new Set(links.map(({ path }) => path)), paths);

  const users = passwd.users.map((user) => ({
    ...user,
    sshAuthorizedKeys: user.sshAuthorizedKeys && [...new Set(user.sshAuthorizedKeys)],
  }));
  const translated = {
    ignition: { version: IGNITION_VERSION, timeouts: ignition.timeouts, security: ignition.security },
    storage: { files, directories, links, filesystems, raid: storage.raid, disks: storage.disks.map(toDisk) },
    systemd: { units: foldUnits(systemd.units) },
    passwd: { users, groups: passwd.groups },
  };
  return Config.parse(translated);
}

function refusal(field: string, cause: string): UserDataError {
  return new UserDataError(`${REFUSAL}: ${field}: ${cause}`);
}

function refuseRepeats<T>(field: string, items: T[], keyOf: (item: T) => string): void {
  const seen = new Set<string>();
  for (const key of items.map(keyOf)) {
    if (seen.has(key)) throw refusal(field, `${key} is listed twice`);
    seen.add(key);
  }
}

function toNode<T extends { filesystem: string; path: string }>(entry: T): Omit<T, 'filesystem'> {
  const { filesystem, ...node } = entry;
  return { ...node, path: posix.resolve(entry.path) };
}

/** 2.x writes entries one after another, but 3.x allows one entry for a path. This computes the end result. */
function foldFiles(entries: FileV2[]): FileV3[] {
  const files = new Map<string, FileV3>();
  for (const entry of entries) {
    const { append, overwrite = !append, contents, ...file } = toNode(entry);
    const content = { ...contents, source: contents.source || 'data:,' };
    const earlier = files.get(file.path);
    if (append && overwrite) throw refusal('storage.files', `${file.path} has both append and overwrite`);
    if (append) {
      files.set(file.path, {
        ...earlier,
        ...withoutBlanks(file),
        append: [...(earlier?.append ?? []), content],
      });
    } else if (earlier && !overwrite) {
      throw refusal('storage.files', `${file.path} is written twice, without overwrite`);
    } else {
      files.set(file.path, { ...file, mode: file.mode ?? 0, overwrite, contents: content });
    }
  }
  return [...files.values()];
}

/** An append keeps the owner and mode that it does not name. */
function withoutBlanks({ path, mode, user, group }: FileV3): FileV3 {
  const isNamed = (owner: FileV3['user']): boolean => owner?.id !== undefined || Boolean(owner?.name);
  return {
    path,
    ...(mode !== undefined && { mode }),
    ...(isNamed(user) && { user }),
    ...(isNamed(group) && { group }),
  };
}

function networkFiles({ name, contents, dropins }: ConfigV2['networkd']['units'][number]): FileV2[] {
  const files = [
    { name, contents },
    ...dropins.map((dropin) => ({ ...dropin, name: `${name}.d/${dropin.name}` })),
  ];
  return files.flatMap((file) => {
    if (!file.contents) return [];
    const path = `${NETWORK_FOLDER}/${file.name}`;
    return { filesystem: 'root', path, mode: 0o644, contents: { source: dataUrl(file.contents) } };
  });
}

function foldUnits(entries: ConfigV2['systemd']['units']): UnitV3[] {
  const units = new Map<string, UnitV3>();
  for (const { name, enable, enabled, mask, contents, dropins } of entries) {
    const earlier = units.get(name);
    if (earlier?.mask && contents) throw refusal('systemd.units', `${name} is written after it is masked`);
    const written = dropins.filter((dropin) => dropin.contents);
    units.set(name, {
      name,
      // `enable` and `enabled` both become lines of a systemd preset file, where a unit's first line wins.
      enabled: earlier?.enabled ?? (enable || enabled),
      // In 3.x, false would also remove a mask that the image has.
      mask: earlier?.mask ?? (mask || undefined),
      contents: contents || earlier?.contents,
      dropins: lastByKey([...(earlier?.dropins ?? []), ...written], (dropin) => dropin.name),
    });
  }
  return [...units.values()];
}

function toDisk({ partitions, ...disk }: Storage['disks'][number]): object {
  // Number 0 means "the next free number", which can be known in advance only if the table is wiped.
  const isCounted = disk.wipeTable && partitions.every(({ number }) => !number);
  return {
    ...disk,
    partitions: partitions.map(({ size, start, ...partition }, index) => {
      const sized = { sizeMiB: size, startMiB: start, ...partition };
      if (partition.number || partition.label) return sized;
      if (isCounted) return { ...sized, number: index + 1 };
      throw refusal('storage.disks', `a partition of ${disk.device} needs a number, a label or wipeTable`);
    }),
  };
}

function refuseWritesThrough(links: Set<string>, paths: string[]): void {
  const lengths = new Set([...links].map((link) => link.length));
  for (const path of paths) {
    for (let end = path.indexOf('/', 1); end > 0; end = path.indexOf('/', end + 1)) {
      if (lengths.has(end) && links.has(path.slice(0, end))) {
        throw refusal('storage.links', `${path} is written through the link ${path.slice(0, end)}`);
      }
    }
  }
}
