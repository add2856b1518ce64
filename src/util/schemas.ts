// Building blocks of the zod schemas that read outside data.
import * as z from 'zod';
import { isTooDeep, TOO_DEEP, tryParseJson } from './json.ts';

export const StringMap = z.record(z.string(), z.string());

const MAX_ITEMS = 1000;

/** Checks the length before the items: a complaint about each of half a million would take seconds. */
export function shortList<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z
    .unknown()
    .refine((list) => !Array.isArray(list) || list.length <= MAX_ITEMS, `has more than ${MAX_ITEMS} items`)
    .pipe(z.array(item));
}

/** A time that `Date.parse` can read. */
export const Time = z
  .string()
  .refine((text) => text.length <= 64 && !Number.isNaN(Date.parse(text)), 'not a time');

export const Base64Text = z.string().transform((text) => Buffer.from(text, 'base64').toString());

export function base64(text: string): string {
  return Buffer.from(text).toString('base64');
}

/** A string that contains JSON of the given shape, as annotations do. */
export function jsonText<T>(schema: z.ZodType<T>): z.ZodType<T, string> {
  return z
    .string()
    .transform(tryParseJson)
    .refine((value): boolean => value !== undefined, { error: 'not JSON', abort: true })
    .refine((value) => !isTooDeep(value), { error: TOO_DEEP, abort: true })
    .pipe(schema);
}

/** One line that names each wrong field, and never its value. */
export function describeIssues(error: z.ZodError): string {
  return error.issues
    .slice(0, 5)
    .map((issue) => (issue.path.length > 0 ? `${issue.path.join('.')}: ${issue.message}` : issue.message))
    .join('; ');
}
