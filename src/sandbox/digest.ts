import { createHash } from 'node:crypto';

/** The first hex digits of a hash of any JSON value. */
export function digest(value: unknown, digits: number): string {
  return createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, digits);
}
