import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import type { KubeClient } from '../../kube/client/client.ts';
import { ignoring, isConflict } from '../../kube/client/errors.ts';
import { Condition, findCondition, type Identified, type Metadata } from '../../kube/objects/metadata.ts';
import type { Resource } from '../../kube/objects/resources.ts';
import { Cache, type CacheOptions } from '../../kube/runtime/cache.ts';
import { messageOf } from '../../util/errors.ts';
import { WorkQueue } from '../../util/queue.ts';
import { timestamp } from '../../util/text.ts';

/** Takes a stand-in's errors, which it retries and which would otherwise go unseen. */
export type Report = (message: string) => void;

type Meta = z.infer<typeof Metadata>;

const RETRY_MS = 300;

/** What every stand-in controller is made of: watches that feed one queue. */
export class Loop {
  readonly client: KubeClient;
  readonly #stop = new AbortController();
  readonly #caches: { stop(): void; current(): Promise<unknown> }[] = [];
  readonly #queue: WorkQueue;

  /** `work` may resolve to the milliseconds after which to run again. It waits for every watch. */
  constructor(client: KubeClient, report: Report, work: (key: string) => Promise<unknown>) {
    this.client = client.until(this.#stop.signal);
    const onError = (error: unknown, key: string): void => {
      if (!isConflict(error) && !this.#stop.signal.aborted) report(`${key}: ${messageOf(error)}`);
    };
    this.#queue = new WorkQueue({
      concurrency: 16,
      onError,
      work: async (key) => {
        try {
          await this.synced();
          const againInMs = await work(key);
          return typeof againInMs === 'number' ? againInMs : undefined;
        } catch (error) {
          // The queue's own backoff grows, and would hold up a test after an outage.
          onError(error, key);
          return RETRY_MS;
        }
      },
    });
  }

  /** Each change queues the keys that `keysOf` gives. */
  watch<T extends Identified>(
    options: CacheOptions<T>,
    keysOf: (object: T, deleted: boolean) => (string | undefined)[],
  ): Cache<T> {
    const cache = new Cache(this.client, {
      ...options,
      onChange: (current, previous) => {
        const object = current ?? previous;
        for (const key of object ? keysOf(object, !current) : []) if (key) this.add(key);
      },
    });
    this.#caches.push(cache);
    return cache;
  }

  add(key: string): void {
    this.#queue.add(key);
  }

  async synced(): Promise<void> {
    await Promise.all(this.#caches.map((cache) => cache.current()));
  }

  /** Writes the fields of `status` if any differs, and fails if the object has changed meanwhile. */
  async setStatus(
    resource: Resource,
    object: { metadata: Meta; status: Record<string, unknown> },
    status: Record<string, unknown>,
  ): Promise<void> {
    const wanted = JSON.parse(JSON.stringify(status)) as Record<string, unknown>;
    if (isDeepStrictEqual({ ...object.status, ...wanted }, object.status)) return;
    const patch = { metadata: { resourceVersion: object.metadata.resourceVersion }, status };
    await ignoring([404], this.client.patch(resource, object.metadata, patch, 'status'));
  }

  async addFinalizer(resource: Resource, metadata: Meta, finalizer: string, more = {}): Promise<void> {
    const { resourceVersion, finalizers } = metadata;
    const patch = { metadata: { resourceVersion, finalizers: [...finalizers, finalizer], ...more } };
    await this.client.patch(resource, metadata, patch);
  }

  async removeFinalizer(resource: Resource, metadata: Meta, finalizer: string): Promise<void> {
    if (!metadata.finalizers.includes(finalizer)) return;
    const finalizers = metadata.finalizers.filter((name) => name !== finalizer);
    const patch = { metadata: { resourceVersion: metadata.resourceVersion, finalizers } };
    await ignoring([404], this.client.patch(resource, metadata, patch));
  }

  stop(): void {
    this.#queue.stop();
    this.#stop.abort();
    for (const cache of this.#caches) cache.stop();
  }
}

export const TimedConditions = z.array(Condition.extend({ lastTransitionTime: z.string() })).default([]);
type TimedCondition = z.infer<typeof TimedConditions>[number];

export function condition(type: string, holds: boolean, reason = 'AsExpected', message = ''): Condition {
  return { type, status: holds ? 'True' : 'False', reason, message };
}

/** Conditions that are not updated stay as they were, stale generation included. */
export function withConditions(
  existing: TimedCondition[],
  updates: Condition[],
  observedGeneration?: number,
): TimedCondition[] {
  const merged = new Map(existing.map((old) => [old.type, old]));
  for (const update of updates) {
    const old = findCondition(existing, update.type);
    const lastTransitionTime = old?.status === update.status ? old.lastTransitionTime : timestamp(Date.now());
    merged.set(update.type, { ...update, observedGeneration, lastTransitionTime });
  }
  return [...merged.values()];
}

export function ownerReference({ apiVersion, kind }: Resource, { name, uid }: Meta): object {
  return { apiVersion, kind, name, uid };
}
