import type { Reason } from '../api/reasons.ts';

/** A step cannot go on, for a cause that a condition should name. */
export class Blocked extends Error {
  readonly reason: Reason;
  /** No watch will tell us when the cause is gone, so try again. */
  readonly retry: boolean;

  constructor(reason: Reason, message: string, { retry = false } = {}) {
    super(message);
    this.name = 'Blocked';
    this.reason = reason;
    this.retry = retry;
  }
}

/** Gives the Blocked that `work` throws as a value, so that one item's problem does not stop the others. */
export async function orBlocked<T>(work: () => T | Promise<T>): Promise<T | Blocked> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof Blocked) return error;
    throw error;
  }
}
