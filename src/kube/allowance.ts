/** A token bucket that may be overdrawn, for work whose cost is known only afterwards. */
export class Allowance {
  readonly #burst: number;
  readonly #perMs: number;
  #balance: number;
  #countedAt = performance.now();

  constructor(burst: number, perSecond: number) {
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

  #refill(): void {
    const now = performance.now();
    this.#balance = Math.min(this.#burst, this.#balance + (now - this.#countedAt) * this.#perMs);
    this.#countedAt = now;
  }
}
