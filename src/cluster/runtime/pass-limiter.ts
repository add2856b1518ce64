import type { Clock, Timer } from '../../util/clock.ts';
import { TokenBucket } from '../../util/token-bucket.ts';

const PASSES = { burst: 100, perSecond: 2 };

/** Limits the passes that a guest's own changes start, since each of them may write to the management cluster. */
export class PassLimiter {
  readonly #clock: Clock;
  readonly #wake: () => void;
  readonly #passes: TokenBucket;
  #hasAsked = false;
  #timer: Timer | undefined;

  constructor(clock: Clock, wake: () => void) {
    this.#clock = clock;
    this.#wake = wake;
    this.#passes = new TokenBucket(PASSES, clock);
  }

  ask(afterMs = 0): void {
    this.#hasAsked = true;
    const waitMs = Math.max(afterMs, this.#passes.waitMs());
    if (waitMs === 0) {
      this.#wake();
      return;
    }
    this.#timer ??= this.#clock.after(waitMs, () => {
      this.#timer = undefined;
      this.#wake();
    });
  }

  /** Counts the pass against the guest if the guest asked for it. */
  beginPass(): void {
    if (this.#hasAsked) this.#passes.spend();
    this.#hasAsked = false;
  }

  stop(): void {
    this.#timer?.cancel();
  }
}
