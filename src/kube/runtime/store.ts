import type * as z from 'zod';
import { reportUncaught } from '../../util/contain.ts';
import { LimitExceeded } from '../../util/errors.ts';
import { isTooDeep, TOO_DEEP } from '../../util/json.ts';
import { describeIssues } from '../../util/schemas.ts';
import { oneLine } from '../../util/text.ts';

export interface StoreOptions<T> {
  /** Keeps the fields in use, and drops the rest. */
  schema: z.ZodType<T>;
  /** Objects that fail this are treated as absent. */
  keep?: (object: T) => boolean;
  limit?: number;
  /** The limit on the total size of the stored objects, as JSON. */
  byteLimit?: number;
  /** Past a limit, old objects are evicted, first those for which this is true. Without it, the store throws. */
  isExpendable?: (object: T) => boolean;
}

/** How many of the oldest objects are looked at for an expendable one. */
const CANDIDATES = 8;

/** The objects of one list and of the events after it, within limits. */
export class Store<T> {
  readonly #objects = new Map<string, T>();
  readonly #unreadable = new Map<string, string>();
  readonly objects: ReadonlyMap<string, T> = this.#objects;
  readonly unreadable: ReadonlyMap<string, string> = this.#unreadable;
  readonly #options: StoreOptions<T>;
  #bytes = 0;
  #overflow: string | undefined;

  constructor(options: StoreOptions<T>) {
    this.#options = options;
  }

  /** The limit that has made the store evict objects, if one has. */
  get overflow(): string | undefined {
    return this.#overflow;
  }

  /** Stores an object, or deletes it if `raw` is undefined. Returns what is now stored. */
  set(key: string, raw: unknown): T | undefined {
    this.#unreadable.delete(key);
    const object = raw === undefined ? undefined : this.#read(key, raw);
    this.#bytes += this.#sizeOf(object) - this.#sizeOf(this.#objects.get(key));
    if (object) this.#objects.set(key, object);
    else this.#objects.delete(key);
    return object;
  }

  /** Evicts objects until the store is within its limits. Throws if it may not evict. */
  enforceLimits(onEvict?: (object: T, key: string) => void): void {
    for (let excess = this.#excess(); excess; excess = this.#excess()) {
      const entry = this.#nextToEvict();
      if (!entry) throw new LimitExceeded(excess);
      const [key, object] = entry;
      this.#overflow ??= excess;
      this.set(key, undefined);
      onEvict?.(object, key);
    }
  }

  #excess(): string | undefined {
    const { limit = Infinity, byteLimit = Infinity } = this.#options;
    if (this.#objects.size + this.#unreadable.size > limit) return `there are more than ${limit}`;
    return this.#bytes > byteLimit ? `together they are larger than ${byteLimit} bytes` : undefined;
  }

  #nextToEvict(): [string, T] | undefined {
    const { isExpendable } = this.#options;
    if (!isExpendable) return undefined;
    let seen = 0;
    for (const [key, object] of this.#objects) {
      seen += 1;
      if (seen === CANDIDATES || isExpendable(object)) return [key, object];
      // It goes to the back, so that the next search does not meet it again.
      this.#objects.delete(key);
      this.#objects.set(key, object);
    }
    return undefined;
  }

  #read(key: string, raw: unknown): T | undefined {
    const { schema, keep } = this.#options;
    try {
      const result = schema.safeParse(raw);
      // Only the depth of the fields that we keep is checked, so that an unused field cannot make a Node seem absent.
      if (result.success && !isTooDeep(result.data))
        return !keep || keep(result.data) ? result.data : undefined;
      const cause = result.error ? oneLine(describeIssues(result.error), 300) : `it is ${TOO_DEEP}`;
      this.#unreadable.set(key, cause);
    } catch (error) {
      // A schema's transform can throw, and that must not fail the whole list or watch.
      reportUncaught('reading an object', error);
      this.#unreadable.set(key, 'reading it failed unexpectedly');
    }
    return undefined;
  }

  #sizeOf(object: T | undefined): number {
    return object && this.#options.byteLimit ? JSON.stringify(object).length : 0;
  }
}
