import type { Reason } from '../api/reasons.ts';

/** A step cannot go on, for a cause that a condition should name. */
export class ConditionError extends Error {
  readonly reason: Reason;
  /** No watch will tell us when the cause is gone, so try again. */
  readonly retry: boolean;

  constructor(reason: Reason, message: string, { retry = false } = {}) {
    super(message);
    this.name = 'ConditionError';
    this.reason = reason;
    this.retry = retry;
  }
}

/** For `catch`: makes a ConditionError a value, so that one item's problem does not stop the others. */
export function asConditionError(error: unknown): ConditionError {
  if (error instanceof ConditionError) return error;
  throw error;
}

export function orConditionError<T>(work: () => T): T | ConditionError {
  try {
    return work();
  } catch (error) {
    return asConditionError(error);
  }
}
