import * as z from 'zod';
import { Additions, type File, type Unit, type UserData } from '../contracts/userdata.ts';
import { dataUrl, gunzip, gzip, readDataUrl, sha512 } from './encoding.ts';
import { checked } from './errors.ts';
import { STAMP_FILE } from './stamp.ts';

/** We write this version when we can choose, because Fedora CoreOS, RHCOS and Flatcar all accept it. */
export const IGNITION_VERSION = '3.2.0';

// These schemas are loose, so that fields which we do not edit pass through unchanged.
const Resource = z.looseObject({ source: z.string().nullish(), compression: z.string().nullish() });
const Entry = z.looseObject({ path: z.string() });
const Named = z.looseObject({ name: z.string() });

export const Config = z.looseObject({
  ignition: z.looseObject({
    version: z.string().regex(/^3\.[0-6]\.0$/, 'must be a stable version from 3.0.0 to 3.6.0'),
    config: z.looseObject({ merge: z.array(Resource).nullish(), replace: Resource.nullish() }).nullish(),
  }),
  storage: z
    .looseObject({
      files: z
        .array(Entry.extend({ contents: Resource.nullish(), append: z.array(Resource).nullish() }))
        .nullish(),
      directories: z.array(Entry).nullish(),
      links: z.array(Entry).nullish(),
    })
    .nullish(),
  systemd: z
    .looseObject({ units: z.array(Named.extend({ dropins: z.array(Named).nullish() })).nullish() })
    .nullish(),
});
export type Config = z.infer<typeof Config>;
type FileEntry = NonNullable<NonNullable<Config['storage']>['files']>[number];

/** An Ignition 3.x config. */
export class Ignition implements UserData {
  readonly format = 'ignition';
  readonly #config: Config;

  constructor(config: Config) {
    this.#config = config;
  }

  add(additions: Additions): Ignition {
    const { files = [], units = [] } = checked('additions', Additions, additions);
    if (files.length + units.length === 0) return this;
    const base = this.#mergeable();
    const { version, config } = base.ignition;
    if (!config?.merge?.length) return new Ignition(withUnits(withFiles(base, files.map(toEntry)), units));

    // A merged config wins over its parent, so only a later one can win over that. Merging goes
    // field by field, so the fields that describe an earlier file's content are all overridden.
    const overriding = files.map((file) => {
      const contents = { source: dataUrl(file.content), compression: '' };
      return { ...toEntry(file), contents: { ...contents, verification: { hash: sha512(file.content) } } };
    });
    const child = withUnits(withFiles({ ignition: { version } }, overriding), units);
    const merge = [...config.merge, { source: dataUrl(JSON.stringify(child)) }];
    return new Ignition({ ...base, ignition: { ...base.ignition, config: { ...config, merge } } });
  }

  file(path: string): { content: string; isTemplate: boolean } | undefined {
    if (this.#config.ignition.config?.replace?.source) return undefined;
    const entry = this.#config.storage?.files?.find((file) => file.path === path);
    const bytes = readDataUrl(entry?.contents?.source ?? '');
    if (!bytes || entry?.append?.length) return undefined;
    const content = entry?.contents?.compression ? gunzip(bytes) : bytes;
    return { content: content.toString(), isTemplate: false };
  }

  rewrite(path: string, content: string): Ignition {
    const { storage } = this.#config;
    const files = storage?.files?.map((file) =>
      file.path === path ? { ...file, contents: { source: dataUrl(content) } } : file,
    );
    return new Ignition({ ...this.#config, storage: { ...storage, files } });
  }

  text(): string {
    return JSON.stringify(this.#config);
  }

  stamped(stamp: string): string {
    return JSON.stringify(withFiles(this.#mergeable(), [stampEntry(stamp)]));
  }

  /** Ignition does not unpack userdata as a whole, but does unpack what it merges. */
  compressed(stamp: string): string {
    return parentOf({ source: dataUrl(gzip(this.text())), compression: 'gzip' }, stamp);
  }

  pointer(stamp: string, url: string): string {
    return parentOf({ source: url, verification: { hash: sha512(this.text()) } }, stamp);
  }

  /** Ignition drops everything else in a config that has `replace`, so such a config is first wrapped in a parent. */
  #mergeable(): Config {
    const { version, config } = this.#config.ignition;
    if (!config?.replace?.source) return this.#config;
    return { ignition: { version, config: { merge: [{ source: dataUrl(this.text()) }] } } };
  }
}

function parentOf(child: z.infer<typeof Resource>, stamp: string): string {
  const ignition = { version: IGNITION_VERSION, config: { merge: [child] } };
  return JSON.stringify(withFiles({ ignition }, [stampEntry(stamp)]));
}

function stampEntry(stamp: string): FileEntry {
  return { path: STAMP_FILE, mode: 0o644, overwrite: true, contents: { source: `data:,${stamp}` } };
}

function toEntry({ path, content, mode }: File): FileEntry {
  return { path, mode, overwrite: true, contents: { source: dataUrl(content) } };
}

function withFiles(config: Config, added: FileEntry[]): Config {
  if (added.length === 0) return config;
  const { files, directories, links } = config.storage ?? {};
  // Ignition allows a path only once across files, directories and links.
  const paths = new Set(added.map(({ path }) => path));
  const isKept = ({ path }: { path: string }): boolean => !paths.has(path);
  const storage = {
    ...config.storage,
    files: lastByKey([...(files ?? []), ...added], ({ path }) => path),
    directories: directories?.filter(isKept),
    links: links?.filter(isKept),
  };
  return { ...config, storage };
}

function withUnits(config: Config, added: Unit[]): Config {
  if (added.length === 0) return config;
  const units = new Map((config.systemd?.units ?? []).map((unit) => [unit.name, unit]));
  for (const { name, contents, enabled, dropins = [] } of added) {
    const earlier = units.get(name);
    units.set(name, {
      ...earlier,
      name,
      ...(contents && { contents }),
      ...(enabled && { enabled, mask: earlier?.mask ? false : undefined }),
      dropins: lastByKey([...(earlier?.dropins ?? []), ...dropins], (dropin) => dropin.name),
    });
  }
  return { ...config, systemd: { ...config.systemd, units: [...units.values()] } };
}

/** Later items replace earlier ones of the same key, in the earlier one's place. */
export function lastByKey<T>(items: T[], keyOf: (item: T) => string): T[] {
  return [...new Map(items.map((item) => [keyOf(item), item])).values()];
}
