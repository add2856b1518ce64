import type { Reason } from '../api/reasons.ts';

/** Thrown when a step cannot continue. Its reason and message are shown in a status condition. */
export class ConditionError extends Error {
  readonly reason: Reason;
  /** True if no watch will report that the cause is gone, so that the step must be retried on a timer. */
  readonly retry: boolean;

  constructor(reason: Reason, message: string, { retry = false } = {}) {
    super(message);
    this.name = 'ConditionError';
    this.reason = reason;
    this.retry = retry;
  }
}

/** For use in `catch`: returns a ConditionError as a value, and rethrows any other error. */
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
