import { setTimeout as sleep } from 'node:timers/promises';

export interface Timer {
  cancel(): void;
  /** Starts the wait again from now. */
  refresh(): void;
}

export interface TimerOptions {
  /** False lets the process exit while the timer waits. */
  ref?: boolean;
}

/** The only source of time and of timers, so that a test can step them. */
export interface Clock {
  /** Milliseconds since the epoch. This can jump, so measure durations with `monotonic`. */
  now(): number;
  monotonic(): number;
  after(ms: number, work: () => void, options?: TimerOptions): Timer;
  every(ms: number, work: () => void, options?: TimerOptions): Timer;
  /** Rejects if the signal aborts. */
  sleep(ms: number, options?: TimerOptions & { signal?: AbortSignal | undefined }): Promise<void>;
}

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  after: (ms, work, options) => new SystemTimer(setTimeout(work, ms), options),
  every: (ms, work, options) => new SystemTimer(setInterval(work, ms), options),
  sleep: (ms, options) => sleep(ms, undefined, options),
};

/** A class, because every watch has a timer, and two closures for each would cost more memory. */
class SystemTimer implements Timer {
  readonly #timeout: NodeJS.Timeout;

  constructor(timeout: NodeJS.Timeout, options?: TimerOptions) {
    this.#timeout = options?.ref === false ? timeout.unref() : timeout;
  }

  cancel(): void {
    clearTimeout(this.#timeout);
  }

  refresh(): void {
    this.#timeout.refresh();
  }
}
