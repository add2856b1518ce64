const FIRST_DELAY_MS = 200;
const LONGEST_DELAY_MS = 30_000;

/** Doubles with each failure in a row. The jitter keeps a fleet from retrying in step. */
export function backoffMs(failures: number): number {
  const delay = Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS * 2 ** (failures - 1));
  return delay * (0.75 + Math.random() / 4);
}

/** For work that events also start, where a count of failures would grow with the events and not with time. */
export function backoffSince(firstFailureAt: number): number {
  const delay = Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS + (Date.now() - firstFailureAt) / 2);
  return delay * (0.75 + Math.random() / 4);
}
