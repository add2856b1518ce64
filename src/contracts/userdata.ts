import * as z from 'zod';

const Path = z
  .string()
  .max(4096)
  .regex(/^(\/(?!\.\.?(\/|$))[^/\p{C}\p{Zl}\p{Zp}]+)+$/u, 'must be an absolute path in its shortest form');
const UnitName = z
  .string()
  .regex(/^\w[-\w:.@\\]*\.(service|socket|timer|path|mount|target|slice)$/, 'must be a systemd unit name');

const File = z.strictObject({ path: Path, content: z.string(), mode: z.int().min(0).max(0o777) });
export type File = z.infer<typeof File>;

const Unit = z.strictObject({
  name: UnitName,
  /** Leave this out to keep the unit that the image or the userdata already has. */
  contents: z.string().min(1).optional(),
  enabled: z.literal(true).optional(),
  dropins: z
    .array(z.strictObject({ name: z.string().regex(/^\w[-\w.]*\.conf$/), contents: z.string().min(1) }))
    .optional(),
});
export type Unit = z.infer<typeof Unit>;

/** What can be added to userdata of either format. */
export const Additions = z.strictObject({ files: z.array(File).optional(), units: z.array(Unit).optional() });
export type Additions = z.infer<typeof Additions>;

/** Userdata in one format. It is immutable: a method that changes it returns a new value. */
export interface UserData {
  readonly format: 'ignition' | 'cloud-init';
  /** Adds files and systemd units. They replace existing ones of the same name. */
  add(additions: Additions): UserData;
  /** Returns undefined unless the userdata itself contains that file as text. */
  file(path: string): { content: string; isTemplate: boolean } | undefined;
  /** Changes the content of a file that `file` finds, and nothing else. */
  rewrite(path: string, content: string): UserData;
  text(): string;
  /** This method and the next two return text that contains `stamp`, a digest which `stampOf` reads back. */
  stamped(stamp: string): string;
  compressed(stamp: string): string;
  /** Returns small userdata that makes the machine fetch `text()` from the URL. */
  pointer(stamp: string, url: string): string;
}
