import * as z from 'zod';
import { describeIssues } from './schemas.ts';

/** A server has more objects, or larger ones, than we accept of it. */
export class LimitExceeded extends Error {}

export function messageOf(error: unknown): string {
  if (error instanceof z.ZodError) return describeIssues(error);
  if (error instanceof AggregateError) return error.errors.map(messageOf).join('; ');
  return error instanceof Error ? error.message : String(error);
}

/** Runs `work`, and puts `prefix` before the message of what it throws. */
export function prefixErrors<T>(prefix: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw new Error(`${prefix}: ${messageOf(error)}`, { cause: error });
  }
}
