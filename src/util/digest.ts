import { createHash } from 'node:crypto';
import { canonicalJson } from './json.ts';

/** A short fingerprint of a JSON value. */
export function digest(value: unknown, length = 16): string {
  return createHash('sha256').update(canonicalJson(value)).digest('hex').slice(0, length);
}
