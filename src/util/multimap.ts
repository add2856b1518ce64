/** Sets of values by key, with no entry left behind for an empty set. */
export class MultiMap {
  readonly #sets = new Map<string, Set<string>>();

  has(key: string): boolean {
    return this.#sets.has(key);
  }

  get(key: string, most = Infinity): string[] {
    const values: string[] = [];
    for (const value of this.#sets.get(key) ?? []) {
      if (values.push(value) === most) break;
    }
    return values;
  }

  add(key: string, value: string): void {
    this.#sets.set(key, (this.#sets.get(key) ?? new Set<string>()).add(value));
  }

  delete(key: string, value: string): void {
    const set = this.#sets.get(key);
    set?.delete(value);
    if (set?.size === 0) this.#sets.delete(key);
  }
}
