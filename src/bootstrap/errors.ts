import type * as z from 'zod';
import { describeIssues } from '../util/schemas.ts';

/** Userdata or an addition cannot be used. The message names the field, and never quotes content. */
export class UserDataError extends Error {
  override name = 'UserDataError';
}

export function checked<T>(what: string, schema: z.ZodType<T>, value: unknown): T {
  const result = schema.safeParse(value);
  if (!result.success) throw new UserDataError(`${what}: ${describeIssues(result.error)}`);
  return result.data;
}

/** Many times a real JoinConfiguration. */
const MAX_YAML_BYTES = 32 * 1024;

/** A cluster's owner writes what we parse, and the parser, which blocks every other cluster, takes seconds a megabyte. */
export function checkYamlSize(what: string, text: string): void {
  if (text.length > MAX_YAML_BYTES) throw new UserDataError(`${what}: larger than ${MAX_YAML_BYTES} bytes`);
}
