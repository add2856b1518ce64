const FIRST_DELAY_MS = 200;
const LONGEST_DELAY_MS = 30_000;

/** Doubles with each failure in a row. The jitter keeps a fleet from retrying in step. */
export function backoffMs(failures: number): number {
  const delay = Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS * 2 ** (failures - 1));
  return delay * (0.75 + Math.random() / 4);
}
