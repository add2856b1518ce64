const FIRST_DELAY_MS = 200;
const LONGEST_DELAY_MS = 30_000;
const LONGEST_RETRY_AFTER_MS = 5 * 60_000;

/** Doubles with each failure in a row. The jitter keeps a fleet from retrying in step. */
export function backoffMs(failures: number): number {
  const delay = Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS * 2 ** (failures - 1));
  return delay * (0.75 + Math.random() / 4);
}

/** A backoff by how long the work has been failing. For work that events also trigger, a count grows too fast. */
export function backoffAfter(failingMs: number): number {
  const delay = Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS + Math.max(0, failingMs) / 2);
  return delay * (0.75 + Math.random() / 4);
}

/** The wait that a Retry-After header asks for, in seconds or as a date. Capped, so that a wrong one does not last. */
export function retryAfterMs(header: string | undefined, now: number): number | undefined {
  if (!header) return undefined;
  const ms = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - now;
  return ms > 0 ? Math.min(ms, LONGEST_RETRY_AFTER_MS) : undefined;
}
