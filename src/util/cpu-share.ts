import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { systemClock } from './clock.ts';
import { TokenBucket, type Rate } from './token-bucket.ts';

const SLICE_MS = 1;

/** Keeps one source of work from holding up the process: it runs in short slices, and rests once past its allowance. */
export class CpuShare {
  readonly #allowances: TokenBucket[];
  #sliceMs = 0;
  #rest: Promise<void> | undefined;

  /** Each rate is in milliseconds of CPU, and all of them hold. */
  constructor(rates: Rate[], clock = systemClock) {
    this.#allowances = rates.map((rate) => new TokenBucket(rate, clock));
  }

  /** Set while it is others' turn. */
  get rest(): Promise<void> | undefined {
    return this.#rest;
  }

  /** Waits for its turn. Only the synchronous part of the work is counted. */
  async run<T>(work: () => T): Promise<Awaited<T>> {
    while (this.#rest) await this.#rest;
    return await this.runNow(work);
  }

  /** For work that cannot wait. The caller holds back the next until `rest` is over. */
  runNow<T>(work: () => T): T {
    const startedAt = performance.now();
    try {
      return work();
    } finally {
      this.#charge(performance.now() - startedAt);
    }
  }

  #charge(ms: number): void {
    for (const allowance of this.#allowances) allowance.spend(ms);
    this.#sliceMs += ms;
    if (this.#rest || this.#sliceMs < SLICE_MS) return;
    const owedMs = Math.max(...this.#allowances.map((allowance) => allowance.waitMs(0)));
    this.#rest = (owedMs > 0 ? sleep(owedMs) : nextTurn()).then(() => {
      this.#sliceMs = 0;
      this.#rest = undefined;
    });
  }
}
