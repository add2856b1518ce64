import { setImmediate as nextTurn } from 'node:timers/promises';
import { systemClock, type Clock } from './clock.ts';
import { TokenBucket, type Rate } from './token-bucket.ts';

const SLICE_MS = 1;

/** Keeps one source of work from holding up the process: it runs in short slices, and rests once past its bucket. */
export class CpuShare {
  readonly #buckets: TokenBucket[];
  readonly #clock: Clock;
  #sliceMs = 0;
  #pause: Promise<void> | undefined;

  /** Each rate is in milliseconds of CPU, and all of them hold. */
  constructor(rates: Rate[], clock = systemClock) {
    this.#clock = clock;
    this.#buckets = rates.map((rate) => new TokenBucket(rate, clock));
  }

  /** Set while it is others' turn. */
  get pause(): Promise<void> | undefined {
    return this.#pause;
  }

  /** Waits for its turn. Only the synchronous part of the work is counted. */
  async run<T>(work: () => T): Promise<Awaited<T>> {
    while (this.#pause) await this.#pause;
    return await this.runNow(work);
  }

  /** For work that cannot wait. The caller holds back the next until `pause` is over. */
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
