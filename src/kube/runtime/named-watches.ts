import * as z from 'zod';
import type { KubeClient } from '../client/client.ts';
import type { Identified } from '../objects/metadata.ts';
import { keyOf, type Ref, type Resource } from '../objects/resources.ts';
import { Cache, type CacheOptions } from './cache.ts';

/** Watches single objects from the time they are first read, for kinds too many or too secret to cache whole. */
export class NamedWatches<T extends Identified> {
  readonly #client: KubeClient;
  readonly #options: CacheOptions<T>;
  readonly #caches = new Map<string, Cache<T>>();
  readonly #readSinceSweep = new Set<string>();
  #stopped = false;

  constructor(client: KubeClient, resource: Resource, schema: z.ZodType<T>, onChange: () => void) {
    this.#client = client;
    this.#options = { resource, schema, onChange, onHealth: onChange };
  }

  async get(ref: Ref): Promise<T | undefined> {
    if (this.#stopped) throw new Error('stopped');
    const key = keyOf(ref);
    this.#readSinceSweep.add(key);
    const selection = { namespace: ref.namespace, fieldSelector: `metadata.name=${ref.name}` };
    const cache = this.#caches.get(key) ?? new Cache(this.#client, { ...this.#options, ...selection });
    this.#caches.set(key, cache);
    await cache.current();
    const problem = cache.unreadable.get(key);
    if (problem) throw new Error(`${this.#options.resource.kind} ${key} cannot be read: ${problem}`);
    return cache.get(key);
  }

  /** Reads the object from the API server, in case its watch is behind. Later calls of `get` see no older version. */
  async refresh(ref: Ref): Promise<T | undefined> {
    await this.get(ref);
    const live = await this.#client.get(this.#options.resource, ref, z.unknown());
    if (live === undefined) return undefined;
    this.#caches.get(keyOf(ref))?.accept(live);
    return this.get(ref);
  }

  /** Ends the watches that nobody has read since the last sweep. */
  sweep(): void {
    for (const [key, cache] of this.#caches) {
      if (this.#readSinceSweep.has(key)) continue;
      cache.stop();
      this.#caches.delete(key);
    }
    this.#readSinceSweep.clear();
  }

  stop(): void {
    this.#stopped = true;
    this.#readSinceSweep.clear();
    this.sweep();
  }
}
