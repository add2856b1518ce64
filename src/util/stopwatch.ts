/** Remembers since when something has been true without a break. */
export class Stopwatch {
  #startedAt: number | undefined;

  get startedAt(): number | undefined {
    return this.#startedAt;
  }

  update(isTrue: boolean, now: number): void {
    this.#startedAt = isTrue ? (this.#startedAt ?? now) : undefined;
  }
}
