import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../util/errors.ts';

export interface WaitOptions {
  timeoutMs?: number;
  intervalMs?: number;
  signal?: AbortSignal | undefined;
}

type Falsy = false | 0 | '' | null | undefined;

/** Polls until `check` gives something truthy. An error counts as "not yet", and is named on a timeout. */
export async function waitFor<T>(
  what: string,
  check: () => T | Falsy | Promise<T | Falsy>,
  { timeoutMs = 60_000, intervalMs = 50, signal }: WaitOptions = {},
): Promise<T> {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    let cause = '';
    try {
      const result = await check();
      if (result) return result;
    } catch (error) {
      cause = `: ${messageOf(error)}`;
    }
    if (Date.now() > deadline) throw new Error(`waited ${timeoutMs / 1000} s for ${what}${cause}`);
    await sleep(intervalMs, undefined, { signal });
  }
}
