import * as z from 'zod';
import { isTooDeep, TOO_DEEP } from './json.ts';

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

/** The metadata that every cached object keeps. Extend it with the fields in use. */
export const Identity = z.object({
  name: z.string(),
  namespace: z.string().optional(),
  resourceVersion: z.string(),
});

export const Metadata = Identity.extend({
  uid: z.string(),
  generation: z.number().optional(),
  creationTimestamp: Time,
  deletionTimestamp: z.string().optional(),
  labels: StringMap.default({}),
  annotations: StringMap.default({}),
  finalizers: z.array(z.string()).default([]),
});

export const Identified = z.object({ metadata: Identity });
export type Identified = z.infer<typeof Identified>;

/** A whole object, for the few places that compare or rewrite all of it. */
export const WholeObject = z.looseObject({ metadata: Metadata.loose() });
export type WholeObject = z.infer<typeof WholeObject>;

export const Condition = z.object({
  type: z.string(),
  status: z.string(),
  reason: z.string().optional(),
  message: z.string().optional(),
  observedGeneration: z.number().optional(),
});
export type Condition = z.infer<typeof Condition>;

export const Conditions = shortList(Condition).default([]);

export function findCondition<T extends { type: string }>(conditions: T[], type: string): T | undefined {
  return conditions.find((condition) => condition.type === type);
}

export function isTrue(conditions: { type: string; status: string }[], type: string): boolean {
  return findCondition(conditions, type)?.status === 'True';
}

export const Base64Text = z.string().transform((text) => Buffer.from(text, 'base64').toString());

export function base64(text: string): string {
  return Buffer.from(text).toString('base64');
}

/** A string that holds JSON of the given shape, as annotations do. */
export function jsonText<T>(schema: z.ZodType<T>): z.ZodType<T, string> {
  return z
    .string()
    .transform((text, context): unknown => {
      try {
        return JSON.parse(text);
      } catch {
        context.issues.push({ code: 'custom', message: 'not JSON', input: undefined });
        return z.NEVER;
      }
    })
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
