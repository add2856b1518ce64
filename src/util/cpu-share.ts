import { setImmediate as nextTurn } from 'node:timers/promises';
import { systemClock, type Clock } from './clock.ts';
import { TokenBucket, type Rate } from './token-bucket.ts';

const SLICE_MS = 1;

/** Keeps one source of work from blocking the process: it runs in short slices, and pauses when over its rate. */
export class CpuShare {
  readonly #buckets: TokenBucket[];
  readonly #clock: Clock;
  #sliceMs = 0;
  #pause: Promise<void> | undefined;

  /** Each rate is in milliseconds of CPU time, and all of them apply at once. */
  constructor(rates: Rate[], clock = systemClock) {
    this.#clock = clock;
    this.#buckets = rates.map((rate) => new TokenBucket(rate, clock));
  }

  /** Set while this source must wait. It resolves when the source may run again. */
  get pause(): Promise<void> | undefined {
    return this.#pause;
  }

  /** Waits until any pause is over. Only the synchronous part of the work is counted. */
  async run<T>(work: () => T): Promise<Awaited<T>> {
    while (this.#pause) await this.#pause;
    return await this.runNow(work);
  }

  /** For work that cannot wait. The caller must delay further work until `pause` resolves. */
  runNow<T>(work: () => T): T {
    const startedAt = this.#clock.monotonic();
    try {
      return work();
    } finally {
      this.#charge(this.#clock.monotonic() - startedAt);
    }
  }

  #charge(ms: number): void {
    for (const bucket of this.#buckets) bucket.spend(ms);
    this.#sliceMs += ms;
    if (this.#pause || this.#sliceMs < SLICE_MS) return;
    const owedMs = Math.max(...this.#buckets.map((bucket) => bucket.waitMs(0)));
    this.#pause = (owedMs > 0 ? this.#clock.sleep(owedMs) : nextTurn()).then(() => {
      this.#sliceMs = 0;
      this.#pause = undefined;
    });
  }
}
