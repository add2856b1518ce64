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

/** For `catch`: makes a Blocked a value, so that one item's problem does not stop the others. */
export function asValue(error: unknown): Blocked {
  if (error instanceof Blocked) return error;
  throw error;
}

export function orBlocked<T>(work: () => T): T | Blocked {
  try {
    return work();
  } catch (error) {
    return asValue(error);
  }
}
