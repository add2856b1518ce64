import { systemClock, type Clock } from './clock.ts';

export interface Rate {
  burst: number;
  perSecond: number;
}

/** A token bucket that may be overdrawn, for work whose cost is known only afterwards. */
export class TokenBucket {
  readonly #burst: number;
  readonly #perMs: number;
  #balance: number;
  #countedAt: number;
  readonly #clock: Clock;

  constructor({ burst, perSecond }: Rate, clock = systemClock) {
    this.#clock = clock;
    this.#countedAt = clock.monotonic();
    this.#burst = burst;
    this.#perMs = perSecond / 1000;
    this.#balance = burst;
  }

  /** The time until there is this much to spend. */
  waitMs(amount = 1): number {
    this.#refill();
    return Math.max(0, (amount - this.#balance) / this.#perMs);
  }

  spend(amount = 1): void {
    this.#refill();
    this.#balance -= amount;
  }

  /** Spends one, unless that would overdraw it. */
  tryTake(): boolean {
    if (this.waitMs() > 0) return false;
    this.spend();
    return true;
  }

  /** Waits for a token and spends it. An abort ends the wait without an error, since it also ends the next call. */
  async take(signal: AbortSignal): Promise<void> {
    this.spend();
    const waitMs = this.waitMs(0);
    if (waitMs > 0) await this.#clock.sleep(waitMs, { signal }).catch(() => undefined);
  }

  #refill(): void {
    const now = this.#clock.monotonic();
    this.#balance = Math.min(this.#burst, this.#balance + (now - this.#countedAt) * this.#perMs);
    this.#countedAt = now;
  }
}
