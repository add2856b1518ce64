import { systemClock } from './clock.ts';

/**
 * Gives `work` a signal that aborts with `stop`, or after `timeoutMs`.
 * Not AbortSignal.any: Node 20 keeps each signal made from a long-lived one.
 */
export async function withDeadline<T>(
  timeoutMs: number,
  stop: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
  clock = systemClock,
): Promise<T> {
  stop?.throwIfAborted();
  const call = new AbortController();
  const abort = (): void => call.abort();
  const timer = clock.after(timeoutMs, abort);
  stop?.addEventListener('abort', abort);
  try {
    return await work(call.signal);
  } catch (error) {
    if (!call.signal.aborted || stop?.aborted) throw error;
    throw new Error(`no answer within ${timeoutMs / 1000} s`, { cause: error });
  } finally {
    timer.cancel();
    stop?.removeEventListener('abort', abort);
  }
}
