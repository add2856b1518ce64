import { setTimeout as sleep } from 'node:timers/promises';

export interface Rate {
  burst: number;
  /** Past the burst, the time between two calls. */
  refillMs: number;
}

/** One cluster's share of the calls that a cloud allows an account. A guest can start passes at will. */
export class Allowance {
  readonly #rate: Rate;
  readonly #signal: AbortSignal;
  /** When every call made so far will have been earned back. */
  #fullAt = 0;

  constructor(rate: Rate, signal: AbortSignal) {
    this.#rate = rate;
    this.#signal = signal;
  }

  /** Resolves when the next call may be made, or at once when the signal aborts, which also ends that call. */
  async take(): Promise<void> {
    const { burst, refillMs } = this.#rate;
    const now = performance.now();
    this.#fullAt = Math.max(this.#fullAt, now) + refillMs;
    const waitMs = this.#fullAt - burst * refillMs - now;
    if (waitMs > 0) await sleep(waitMs, undefined, { signal: this.#signal }).catch(() => undefined);
  }
}
