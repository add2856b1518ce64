import { createHash } from 'node:crypto';
import { canonicalJson } from './json.ts';

/** A short fingerprint of a JSON value. */
export function digest(value: unknown, length = 16): string {
  return createHash('sha256').update(canonicalJson(value)).digest('hex').slice(0, length);
}

/** Maps a key to a number below `count`. This must never change: shards and percentage rollouts depend on it. */
export function hashBucket(key: string, count: number): number {
  return createHash('sha256').update(key).digest().readUInt32BE() % count;
}
