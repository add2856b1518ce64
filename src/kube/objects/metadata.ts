import * as z from 'zod';
import { shortList, StringMap, Time } from '../../util/schemas.ts';

export const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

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
