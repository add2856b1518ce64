import { EventEmitter, once } from 'node:events';
import { Cache, type CacheOptions } from '../../src/kube/cache.ts';
import type { KubeClient } from '../../src/kube/client.ts';
import type { Identified } from '../../src/kube/objects.ts';

const PATIENCE_MS = 120_000;

/** A watch that ends a wait on the very event that meets it, where polling would add its interval. */
export class Observer<T extends Identified> {
  readonly cache: Cache<T>;
  readonly #events = new EventEmitter();

  constructor(client: KubeClient, options: CacheOptions<T>) {
    this.cache = new Cache(client, {
      ...options,
      onChange: (current, previous, key) => {
        options.onChange?.(current, previous, key);
        this.#events.emit('change');
      },
    });
  }

  async until(holds: (cache: Cache<T>) => boolean): Promise<void> {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    while (!holds(this.cache)) await once(this.#events, 'change', { signal });
  }
}
