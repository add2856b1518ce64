// The part of Ignition 2.0 to 2.3 that 3.x can express. Strict, so that all else is refused by name.
import * as z from 'zod';

const Text = z.string().optional();
const Flag = z.boolean().optional();
const Count = z.int().optional();
const Texts = z.array(z.string()).optional();

function list<T extends z.ZodRawShape>(shape: T): z.ZodDefault<z.ZodArray<z.ZodObject<T, z.core.$strict>>> {
  return z.array(z.strictObject(shape)).default([]);
}

function refused(why: string): z.ZodOptional<z.ZodNever> {
  return z.never({ error: why }).optional();
}

const Verification = z.strictObject({ hash: Text }).optional();
const Owner = z
  .strictObject({ id: Count, name: Text })
  .refine(({ id, name }) => id === undefined || !name, 'has both an id and a name')
  .optional();
const Mode = z.int().min(0).max(0o777, 'setuid, setgid and sticky bits need Ignition 3.6').optional();
const Sectors = z.literal(0, 'is in sectors, whose size is unknown; give it in MiB').optional();
const OTHER_CONFIG = 'names another 2.x config, which a 3.x client cannot read; include its content instead';

const node = {
  filesystem: z.literal('root', 'only the root filesystem has a known path'),
  path: z.string().startsWith('/'),
  overwrite: Flag,
  user: Owner,
  group: Owner,
};
const dropins = list({ name: z.string(), contents: Text });

const Storage = z.strictObject({
  files: list({
    ...node,
    mode: Mode,
    append: Flag,
    contents: z.strictObject({ source: Text, compression: Text, verification: Verification }).default({}),
  }),
  directories: list({ ...node, mode: Mode }),
  links: list({ ...node, target: z.string(), hard: Flag }),
  disks: list({
    device: z.string(),
    wipeTable: Flag,
    partitions: list({
      label: Text,
      number: Count,
      size: Sectors,
      start: Sectors,
      sizeMiB: Count,
      startMiB: Count,
      typeGuid: Text,
      guid: Text,
      wipePartitionEntry: Flag,
      shouldExist: Flag,
    }),
  }),
  raid: list({ name: z.string(), level: z.string(), devices: Texts, spares: Count, options: Texts }),
  filesystems: list({
    name: z
      .string()
      .refine((name) => name !== 'root', 'redefines where files are written')
      .optional(),
    path: refused('3.x has no filesystem that is already mounted'),
    mount: z.strictObject({
      device: z.string(),
      format: z.string(),
      wipeFilesystem: Flag,
      label: Text,
      uuid: Text,
      options: Texts,
      create: refused('was removed; use wipeFilesystem and options'),
    }),
  }),
});

const Passwd = z.strictObject({
  users: list({
    name: z.string(),
    passwordHash: Text,
    sshAuthorizedKeys: Texts,
    uid: Count,
    gecos: Text,
    homeDir: Text,
    noCreateHome: Flag,
    primaryGroup: Text,
    groups: Texts,
    noUserGroup: Flag,
    noLogInit: Flag,
    shell: Text,
    system: Flag,
    create: refused("was removed; use the user's own fields"),
  }),
  groups: list({ name: z.string(), gid: Count, passwordHash: Text, system: Flag }),
});

export const ConfigV2 = z.strictObject({
  ignition: z.strictObject({
    version: z.string().regex(/^2\.[0-3]\.0$/, 'must be a stable version from 2.0.0 to 2.3.0'),
    config: z
      .strictObject({
        append: z.array(z.unknown()).max(0, OTHER_CONFIG).optional(),
        replace: refused(OTHER_CONFIG),
      })
      .optional(),
    timeouts: z.strictObject({ httpResponseHeaders: Count, httpTotal: Count }).optional(),
    security: z
      .strictObject({
        tls: z
          .strictObject({ certificateAuthorities: list({ source: z.string(), verification: Verification }) })
          .optional(),
      })
      .optional(),
  }),
  storage: Storage.prefault({}),
  systemd: z
    .strictObject({
      units: list({ name: z.string(), enable: Flag, enabled: Flag, mask: Flag, contents: Text, dropins }),
    })
    .prefault({}),
  networkd: z.strictObject({ units: list({ name: z.string(), contents: Text, dropins }) }).prefault({}),
  passwd: Passwd.prefault({}),
});
export type ConfigV2 = z.infer<typeof ConfigV2>;
