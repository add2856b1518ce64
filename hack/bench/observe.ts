import { EventEmitter, once } from 'node:events';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { WholeObject, type Identified } from '../../src/kube/objects/metadata.ts';
import type { Ref, Resource } from '../../src/kube/objects/resources.ts';
import { Cache, type CacheOptions } from '../../src/kube/runtime/cache.ts';

/** A wait fails once nothing has changed for this long. */
const PATIENCE_MS = 120_000;

/** A watch that ends a wait on the very event that meets it, where polling would add its interval. */
export class Observer<T extends Identified> {
  readonly cache: Cache<T>;
  readonly #kind: string;
  readonly #events = new EventEmitter();

  constructor(client: KubeClient, options: CacheOptions<T>) {
    this.#kind = options.resource.kind;
    this.cache = new Cache(client, {
      ...options,
      onChange: (current, previous, key) => {
        options.onChange?.(current, previous, key);
        this.#events.emit('change');
      },
    });
  }

  async until(holds: (cache: Cache<T>) => boolean): Promise<void> {
    await this.cache.attempted;
    const stalled = new AbortController();
    const timer = setTimeout(() => stalled.abort(), PATIENCE_MS);
    try {
      while (!holds(this.cache)) {
        await once(this.#events, 'change', { signal: stalled.signal });
        timer.refresh();
      }
    } catch (error) {
      const sample = JSON.stringify(this.cache.values().at(-1));
      throw new Error(`waited in vain for a ${this.#kind} to change; one of them is ${sample}`, {
        cause: error,
      });
    } finally {
      clearTimeout(timer);
    }
  }

  /** Waits until exactly `count` objects pass the test. */
  untilCount(count: number, passes: (object: T) => boolean): Promise<void> {
    return this.until((cache) => cache.values().filter(passes).length === count);
  }

  stop(): void {
    this.cache.stop();
  }
}

export async function untilExists(
  client: KubeClient,
  resource: Resource,
  { namespace, name }: Ref,
  passes: (object: WholeObject) => boolean = () => true,
): Promise<void> {
  const fieldSelector = `metadata.name=${name}`;
  const observer = new Observer(client, { resource, schema: WholeObject, namespace, fieldSelector });
  await observer.untilCount(1, passes).finally(() => observer.stop());
}
