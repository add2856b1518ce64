/** Sets of values by key, with no entry left behind for an empty set. */
export class MultiMap {
  readonly #sets = new Map<string, Set<string>>();

  get(key: string): string[] {
    return [...(this.#sets.get(key) ?? [])];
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
