// What can be added to userdata of either format.
import * as z from 'zod';
import type { Additions } from '../contracts/userdata.ts';
import { checked } from './errors.ts';

const Path = z
  .string()
  .max(4096)
  .regex(/^(\/(?!\.\.?(\/|$))[^/\p{C}\p{Zl}\p{Zp}]+)+$/u, 'must be an absolute path in its shortest form');
const UnitName = z
  .string()
  .regex(/^\w[-\w:.@\\]*\.(service|socket|timer|path|mount|target|slice)$/, 'must be a systemd unit name');

const File = z.strictObject({ path: Path, content: z.string(), mode: z.int().min(0).max(0o777) });

const Unit = z.strictObject({
  name: UnitName,
  contents: z.string().min(1).optional(),
  enabled: z.literal(true).optional(),
  dropins: z
    .array(z.strictObject({ name: z.string().regex(/^\w[-\w.]*\.conf$/), contents: z.string().min(1) }))
    .optional(),
});

const Checked = z.strictObject({
  files: z.array(File).optional(),
  units: z.array(Unit).optional(),
});

export function checkAdditions(additions: Additions): Additions {
  return checked('additions', Checked, additions);
}

/** Later items replace earlier ones of the same key, in the earlier one's place. */
export function lastByKey<T>(items: T[], keyOf: (item: T) => string): T[] {
  return [...new Map(items.map((item) => [keyOf(item), item])).values()];
}
