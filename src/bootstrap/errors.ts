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

/** A real JoinConfiguration is many times smaller than this. */
const MAX_YAML_BYTES = 32 * 1024;

/** A cluster's owner writes this YAML. Parsing takes seconds a megabyte, and blocks every other cluster. */
export function checkYamlSize(what: string, text: string): void {
  if (text.length > MAX_YAML_BYTES) throw new UserDataError(`${what}: larger than ${MAX_YAML_BYTES} bytes`);
}
