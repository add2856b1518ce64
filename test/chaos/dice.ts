import { createHash } from 'node:crypto';

/** Choices that depend on nothing but a name, such as a seed and the number of a step. */
export class Dice {
  readonly #name: string;
  #throws = 0;

  constructor(...name: (string | number)[]) {
    this.#name = name.join('/');
  }

  /** A whole number from 0 to `limit` - 1. */
  below(limit: number): number {
    this.#throws += 1;
    return createHash('sha256').update(`${this.#name}/${this.#throws}`).digest().readUInt32BE(0) % limit;
  }

  chance(percent: number): boolean {
    return this.below(100) < percent;
  }

  pick<T>(items: readonly T[]): T {
    if (items.length === 0) throw new Error('there is nothing to pick from');
    return items[this.below(items.length)] as T;
  }

  /** Undefined if there is none. */
  pickAny<T>(items: readonly T[]): T | undefined {
    return items[this.below(Math.max(1, items.length))];
  }
}
