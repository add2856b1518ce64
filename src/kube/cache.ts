import { setTimeout as sleep } from 'node:timers/promises';
import type * as z from 'zod';
import { backoffMs } from './backoff.ts';
import type { KubeClient, Selection } from './client.ts';
import { hasCode, messageOf } from './errors.ts';
import { log } from './log.ts';
import { failingWatches, watchFailures } from './metrics.ts';
import { describeIssues, Identified } from './objects.ts';
import { keyOf, type Ref, type Resource } from './resources.ts';
import { oneLine } from './text.ts';

export interface CacheOptions<T> extends Selection {
  resource: Resource;
  /** Keeps the fields in use, and drops the rest. */
  schema: z.ZodType<T>;
  /** Objects that fail this are treated as absent. */
  keep?: (object: T) => boolean;
  /** With more objects than this, the cache fails instead of growing. */
  limit?: number;
  /** The same for the size of what is kept, as JSON. */
  byteLimit?: number;
  /** The resource may not be served yet; until it is, the cache is empty. */
  optional?: boolean;
  onChange?: (current: T | undefined, previous: T | undefined, key: string) => void;
  /** Called when `error` appears or clears. */
  onHealth?: () => void;
}

// A watch that ends sooner than this counts as a failure, so that it is not reopened in a tight loop.
const HEALTHY_WATCH_MS = 1000;

/** A local copy of a set of objects: listed, then watched, and listed again when the watch cannot resume. */
export class Cache<T extends Identified> {
  /** Objects that do not fit the schema, with the cause. They affect no other object. */
  readonly unreadable = new Map<string, string>();
  readonly #client: KubeClient;
  readonly #options: CacheOptions<T>;
  readonly #stop = new AbortController();
  #objects = new Map<string, T>();
  #version: string | undefined;
  #error: string | undefined = 'not listed yet';
  #markAttempted: () => void = () => undefined;
  #attempted = this.#nextAttempt();
  #bytes = 0;
  #failing = false;
  #pause: AbortController | undefined;

  constructor(client: KubeClient, options: CacheOptions<T>) {
    this.#client = client.until(this.#stop.signal);
    this.#options = options;
    void this.#run();
  }

  /** Resolves once the first list has succeeded or failed; `error` tells which. */
  get attempted(): Promise<void> {
    return this.#attempted;
  }

  /** Why the copy may be out of date; undefined while it follows the server. */
  get error(): string | undefined {
    return this.#error;
  }

  get size(): number {
    return this.#objects.size;
  }

  get(ref: Ref | string): T | undefined {
    return this.#objects.get(typeof ref === 'string' ? ref : keyOf(ref));
  }

  values(): T[] {
    return [...this.#objects.values()];
  }

  /** Waits for the first list, and throws unless the copy follows the server. */
  async current(): Promise<this> {
    await this.attempted;
    if (this.#error) throw new Error(this.#error);
    return this;
  }

  /** Takes in the answer to our own write, so that the next decision does not wait for its event. */
  accept(answer: unknown): void {
    const { metadata } = Identified.parse(answer);
    if (this.#version !== undefined && isAfter(metadata.resourceVersion, this.#version)) {
      this.#update(metadata, answer);
    }
  }

  /** Cuts a backoff short, for a caller who knows that the cause is gone. `current()` then waits for the list. */
  retryNow(): void {
    if (!this.#pause) return;
    this.#version = undefined;
    this.#attempted = this.#nextAttempt();
    this.#pause.abort();
    this.#pause = undefined;
  }

  stop(): void {
    this.#stop.abort();
    this.#pause?.abort();
    this.#pause = undefined;
    this.#error = 'stopped';
    this.#countFailing(false);
    this.#markAttempted();
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    let failures = 0;
    for (;;) {
      const startedAt = Date.now();
      try {
        this.#version ??= await this.#list();
        await this.#watch(this.#version);
      } catch (error) {
        if (signal.aborted) return;
        this.#recoverFrom(error);
      }
      failures = Date.now() - startedAt >= HEALTHY_WATCH_MS ? 0 : failures + 1;
      if (failures > 0 && !signal.aborted) await this.#backOff(failures);
    }
  }

  async #backOff(failures: number): Promise<void> {
    this.#pause = new AbortController();
    await sleep(backoffMs(failures), undefined, { signal: this.#pause.signal }).catch(() => undefined);
    this.#pause = undefined;
  }

  #nextAttempt(): Promise<void> {
    return new Promise((resolve) => (this.#markAttempted = resolve));
  }

  #recoverFrom(error: unknown): void {
    // A server restored from a backup reuses versions, so only a fresh list can be trusted after a failure.
    this.#version = undefined;
    if (hasCode(error, 410)) return;
    if (this.#options.optional && hasCode(error, 404)) {
      this.#replace(new Map());
      return;
    }
    watchFailures.inc({ resource: this.#options.resource.plural });
    this.#setError(`cannot watch ${this.#options.resource.plural}: ${messageOf(error)}`);
  }

  async #list(): Promise<string> {
    const listed = new Map<string, T>();
    let bytes = 0;
    this.unreadable.clear();
    const version = await this.#client.listEach(this.#options.resource, this.#options, (item) => {
      const key = keyOf(Identified.parse(item).metadata);
      const object = this.#read(key, item);
      if (object) listed.set(key, object);
      bytes += this.#sizeOf(object);
      this.#checkLimits(listed.size, bytes);
    });
    this.#replace(listed);
    return version;
  }

  #replace(listed: Map<string, T>): void {
    const previous = this.#objects;
    this.#objects = listed;
    this.#bytes = [...listed.values()].reduce((sum, object) => sum + this.#sizeOf(object), 0);
    this.#setError(undefined);
    for (const [key, object] of previous) {
      if (!listed.has(key)) this.#notify(undefined, object, key);
    }
    for (const [key, object] of listed) {
      const old = previous.get(key);
      if (old?.metadata.resourceVersion !== object.metadata.resourceVersion) this.#notify(object, old, key);
    }
  }

  #watch(from: string): Promise<void> {
    return this.#client.watch(this.#options.resource, this.#options, from, (type, object) => {
      if (type === 'BOOKMARK') {
        this.#version = Bookmark.parse(object).metadata.resourceVersion;
        return;
      }
      const { metadata } = Identified.parse(object);
      this.#version = metadata.resourceVersion;
      this.#update(metadata, type === 'DELETED' ? undefined : object);
      this.#checkLimits(this.#objects.size, this.#bytes);
    });
  }

  #update(metadata: Identified['metadata'], raw: unknown): void {
    const key = keyOf(metadata);
    const previous = this.#objects.get(key);
    const known = previous?.metadata.resourceVersion;
    if (known !== undefined && isAfter(known, metadata.resourceVersion)) return;
    if (known === metadata.resourceVersion && raw !== undefined) return;

    const wasUnreadable = this.unreadable.delete(key);
    const current = raw === undefined ? undefined : this.#read(key, raw);
    this.#bytes += this.#sizeOf(current) - this.#sizeOf(previous);
    if (current) this.#objects.set(key, current);
    else this.#objects.delete(key);
    if (current || previous || wasUnreadable || this.unreadable.has(key))
      this.#notify(current, previous, key);
  }

  #read(key: string, raw: unknown): T | undefined {
    const { schema, keep } = this.#options;
    const result = schema.safeParse(raw);
    if (!result.success) {
      this.unreadable.set(key, oneLine(describeIssues(result.error), 300));
      return undefined;
    }
    return !keep || keep(result.data) ? result.data : undefined;
  }

  #sizeOf(object: T | undefined): number {
    return object && this.#options.byteLimit ? JSON.stringify(object).length : 0;
  }

  #checkLimits(count: number, bytes: number): void {
    const { limit = Infinity, byteLimit = Infinity } = this.#options;
    if (count + this.unreadable.size > limit) throw new Error(`there are more than ${limit}`);
    if (bytes > byteLimit) throw new Error(`together they are larger than ${byteLimit} bytes`);
  }

  #notify(current: T | undefined, previous: T | undefined, key: string): void {
    this.#callHandler(() => this.#options.onChange?.(current, previous, key), key);
  }

  #callHandler(handler: () => void, key?: string): void {
    try {
      handler();
    } catch (error) {
      log.error(
        { resource: this.#options.resource.plural, key },
        `a watch handler failed: ${messageOf(error)}`,
      );
    }
  }

  #setError(error: string | undefined): void {
    const changed = error !== this.#error;
    this.#error = error;
    this.#countFailing(error !== undefined);
    this.#markAttempted();
    if (changed) this.#callHandler(() => this.#options.onHealth?.());
  }

  #countFailing(failing: boolean): void {
    failingWatches.inc({ resource: this.#options.resource.plural }, Number(failing) - Number(this.#failing));
    this.#failing = failing;
  }
}

const Bookmark = Identified.extend({ metadata: Identified.shape.metadata.pick({ resourceVersion: true }) });

/** Resource versions of one resource are increasing integers, too long for a number. */
function isAfter(version: string, other: string): boolean {
  return version.length === other.length ? version > other : version.length > other.length;
}
