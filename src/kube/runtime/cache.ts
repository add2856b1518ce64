import { backoffMs } from '../../util/backoff.ts';
import { LimitExceeded, messageOf } from '../../util/errors.ts';
import { log } from '../../util/log.ts';
import type { KubeClient, Selection, WatchEventType } from '../client/client.ts';
import { hasCode } from '../client/errors.ts';
import { Identified } from '../objects/metadata.ts';
import { keyOf, type Ref, type Resource } from '../objects/resources.ts';
import { failingWatches, watchFailures } from './metrics.ts';
import { Store, type StoreOptions } from './store.ts';

export interface CacheOptions<T> extends Selection, StoreOptions<T> {
  resource: Resource;
  /** Read in place of `resource` on a server that does not serve that version. */
  olderVersion?: Resource;
  /** The resource may not be served yet; until it is, the cache is empty. */
  optional?: boolean;
  onChange?: (current: T | undefined, previous: T | undefined, key: string) => void;
  /** Called when `error` or `overflow` changes. */
  onHealth?: () => void;
}

interface Attempt {
  watchedMs: number;
  /** The server ended the watch normally, at a later resourceVersion than it began with. */
  hasAdvanced: boolean;
}
const NO_PROGRESS: Attempt = { watchedMs: 0, hasAdvanced: false };

// A watch that brings nothing and ends sooner than this counts as a failure.
const HEALTHY_WATCH_MS = 1000;
/** The least time between the starts of two watches, so that no server can keep us in a tight loop. */
const WATCH_SPACING_MS = 100;
const NOT_LISTED = new Error('not listed yet');
const STOPPED = new Error('stopped');

const Bookmark = Identified.extend({ metadata: Identified.shape.metadata.pick({ resourceVersion: true }) });

/** A local copy of a set of objects: listed, then watched, and listed again when the watch cannot resume. */
export class Cache<T extends Identified> {
  readonly #client: KubeClient;
  readonly #options: CacheOptions<T>;
  #store: Store<T>;
  /** The version of the resource that the last list was in. */
  #served: Resource;
  #hasListed = false;
  #version: string | undefined;
  #failure: Error | undefined = NOT_LISTED;
  /** Ends the running list, watch or backoff. */
  #interrupt = new AbortController();
  #isBackingOff = false;
  /** The last watch failed to start, so a successful list alone does not make the cache healthy. */
  #cannotWatch = false;
  #markAttempted: () => void = () => undefined;
  #attempted = this.#nextAttempt();

  constructor(client: KubeClient, options: CacheOptions<T>) {
    this.#client = client;
    this.#options = options;
    this.#store = new Store(options);
    this.#served = options.resource;
    void this.#run();
  }

  /** Resolves once the first list has succeeded or failed; `error` tells which. */
  get attempted(): Promise<void> {
    return this.#attempted;
  }

  /** Why the copy may be out of date; undefined while it follows the server. */
  get failure(): Error | undefined {
    return this.#failure;
  }

  /** Whether it has ever had a whole list, however old that is by now. */
  get hasListed(): boolean {
    return this.#hasListed;
  }

  /** The server has answered that it does not serve the kind, as when its CRD was deleted. */
  get isNotServed(): boolean {
    return hasCode(this.#failure?.cause, 404);
  }

  get error(): string | undefined {
    return this.#failure?.message;
  }

  /** The limit that has made the cache evict objects since the last list, if one has. */
  get overflow(): string | undefined {
    return this.#store.overflow;
  }

  /** Objects that do not fit the schema, with the cause. They affect no other object. */
  get unreadable(): ReadonlyMap<string, string> {
    return this.#store.unreadable;
  }

  get size(): number {
    return this.#store.objects.size;
  }

  get(ref: Ref | string): T | undefined {
    return this.#store.objects.get(typeof ref === 'string' ? ref : keyOf(ref));
  }

  values(): T[] {
    return [...this.#store.objects.values()];
  }

  /** Waits for the first list, and throws unless the copy follows the server. */
  async current(): Promise<this> {
    await this.attempted;
    if (this.#failure) throw this.#failure;
    return this;
  }

  /** Stores the answer to our own write, so that the next decision need not wait for the watch event. */
  accept(answer: unknown): void {
    const { metadata } = Identified.parse(answer);
    if (this.#version !== undefined && isAfter(metadata.resourceVersion, this.#version)) {
      this.#update(metadata, answer);
    }
  }

  /** Cuts a backoff short, for a caller who knows that the cause is gone. `current()` then waits for the list. */
  retryNow(): void {
    if (!this.#isBackingOff) return;
    this.#isBackingOff = false;
    this.#version = undefined;
    this.#attempted = this.#nextAttempt();
    this.#interrupt.abort();
  }

  /** Lists again, unless a list is under way or due. */
  relist(): void {
    if (this.#version === undefined) return;
    this.#version = undefined;
    this.#interrupt.abort();
  }

  stop(): void {
    this.#countFailing(STOPPED);
    this.#failure = STOPPED;
    this.#isBackingOff = false;
    this.#interrupt.abort();
    this.#markAttempted();
  }

  async #run(): Promise<void> {
    let failures = 0;
    while (this.#failure !== STOPPED) {
      if (this.#interrupt.signal.aborted) this.#interrupt = new AbortController();
      const { signal } = this.#interrupt;
      const { watchedMs, hasAdvanced } = await this.#follow(signal);
      if (signal.aborted) continue;
      // A short watch that made progress is no failure: in a burst, the server ends every watch that lags a little.
      failures = hasAdvanced || watchedMs >= HEALTHY_WATCH_MS ? 0 : failures + 1;
      const waitMs = failures > 0 ? backoffMs(failures) : WATCH_SPACING_MS - watchedMs;
      if (waitMs <= 0) continue;
      this.#isBackingOff = failures > 0;
      await this.#client.clock.sleep(waitMs, { signal }).catch(() => undefined);
      this.#isBackingOff = false;
    }
  }

  /** Lists if needed, then watches. Only the watch is timed, so a slow failure does not reset the backoff. */
  async #follow(signal: AbortSignal): Promise<Attempt> {
    const client = this.#client.until(signal);
    let watchingSince = Infinity;
    try {
      const from = this.#version ?? (await this.#list(client, signal));
      await client.watch(this.#served, this.#options, from, {
        onBegin: () => {
          watchingSince = client.clock.monotonic();
          if (!this.#cannotWatch || signal.aborted) return;
          this.#cannotWatch = false;
          this.#setFailure(undefined);
        },
        onEvent: (type, object) => this.#takeEvent(type, object),
      });
      return { watchedMs: client.clock.monotonic() - watchingSince, hasAdvanced: this.#version !== from };
    } catch (error) {
      if (signal.aborted) return NO_PROGRESS;
      const wasListed = this.#version !== undefined;
      // A watch that is too old to resume is no failure.
      if (hasCode(error, 410) && wasListed) this.#version = undefined;
      else this.#recoverFrom(error, wasListed && watchingSince === Infinity);
      if (error instanceof LimitExceeded) return NO_PROGRESS;
      return { watchedMs: client.clock.monotonic() - watchingSince, hasAdvanced: false };
    }
  }

  #nextAttempt(): Promise<void> {
    return new Promise((resolve) => (this.#markAttempted = resolve));
  }

  #recoverFrom(error: unknown, cannotWatch: boolean): void {
    const { resource, optional } = this.#options;
    // A server restored from a backup reuses versions, so only a fresh list can be trusted after a failure.
    this.#version = undefined;
    if (optional && hasCode(error, 404)) {
      this.#cannotWatch = false;
      this.#replace(new Store(this.#options));
      return;
    }
    this.#cannotWatch = cannotWatch;
    watchFailures.inc({ resource: resource.plural });
    const message = `cannot watch ${resource.plural}: ${messageOf(error)}`;
    const Failure = error instanceof LimitExceeded ? LimitExceeded : Error;
    this.#setFailure(new Failure(message, { cause: error }));
  }

  async #list(client: KubeClient, signal: AbortSignal): Promise<string> {
    const { resource, olderVersion } = this.#options;
    const listed = new Store(this.#options);
    const listAs = (served: Resource): Promise<string> => {
      this.#served = served;
      return client.listEach(served, this.#options, (item) => {
        listed.set(keyOf(Identified.parse(item).metadata), item);
        listed.enforceLimits();
      });
    };
    const version = await listAs(resource).catch((error: unknown) => {
      if (olderVersion && hasCode(error, 404)) return listAs(olderVersion);
      throw error;
    });
    signal.throwIfAborted();
    this.#version = version;
    this.#replace(listed);
    return version;
  }

  #replace(listed: Store<T>): void {
    const previous = this.#store;
    this.#store = listed;
    this.#hasListed = true;
    if (!this.#cannotWatch) this.#setFailure(undefined);
    const stores = [previous, listed];
    const keys = stores.flatMap((store) => [...store.objects.keys(), ...store.unreadable.keys()]);
    for (const key of new Set(keys)) {
      const [before, now] = stores.map((store) => store.objects.get(key));
      const isSame =
        before?.metadata.resourceVersion === now?.metadata.resourceVersion &&
        previous.unreadable.get(key) === listed.unreadable.get(key);
      if (!isSame) this.#notify(now, before, key);
    }
    if (previous.overflow !== listed.overflow) this.#announceHealth();
  }

  #takeEvent(type: WatchEventType, object: unknown): void {
    if (type === 'BOOKMARK') {
      this.#version = Bookmark.parse(object).metadata.resourceVersion;
      return;
    }
    const { metadata } = Identified.parse(object);
    const { overflow } = this;
    this.#version = metadata.resourceVersion;
    this.#update(metadata, type === 'DELETED' ? undefined : object);
    this.#store.enforceLimits((evicted, key) => this.#notify(undefined, evicted, key));
    if (overflow !== this.overflow) this.#announceHealth();
  }

  #update(metadata: Identified['metadata'], raw: unknown): void {
    const key = keyOf(metadata);
    const previous = this.get(key);
    const known = previous?.metadata.resourceVersion;
    if (known !== undefined && isAfter(known, metadata.resourceVersion)) return;
    if (known === metadata.resourceVersion && raw !== undefined) return;

    const wasUnreadable = this.unreadable.has(key);
    const current = this.#store.set(key, raw);
    if (current || previous || wasUnreadable || this.unreadable.has(key)) {
      this.#notify(current, previous, key);
    }
  }

  #notify(current: T | undefined, previous: T | undefined, key: string): void {
    this.#callHandler(() => this.#options.onChange?.(current, previous, key), key);
  }

  #announceHealth(): void {
    this.#callHandler(() => this.#options.onHealth?.());
  }

  #callHandler(handler: () => void, key?: string): void {
    try {
      handler();
    } catch (error) {
      const resource = this.#options.resource.plural;
      log.error({ resource, key }, `a watch handler failed: ${messageOf(error)}`);
    }
  }

  #setFailure(failure: Error | undefined): void {
    const changed = failure?.message !== this.error;
    this.#countFailing(failure);
    this.#failure = failure;
    this.#markAttempted();
    if (changed) this.#announceHealth();
  }

  #countFailing(next: Error | undefined): void {
    const count = (failure?: Error): number => (failure && ![NOT_LISTED, STOPPED].includes(failure) ? 1 : 0);
    failingWatches.inc({ resource: this.#options.resource.plural }, count(next) - count(this.#failure));
  }
}

/** A cache of any kind of object. */
export type Watch = Pick<Cache<never>, 'attempted' | 'failure' | 'error' | 'stop'>;

/** Waits for the first lists. Resolves to why one of the caches does not follow its server, if any. */
export async function firstFailure(caches: Watch[]): Promise<Error | undefined> {
  await Promise.all(caches.map((cache) => cache.attempted));
  return caches.find((cache) => cache.failure)?.failure;
}

/** Resource versions of one resource are increasing integers, too long for a number. */
function isAfter(version: string, other: string): boolean {
  return version.length === other.length ? version > other : version.length > other.length;
}
