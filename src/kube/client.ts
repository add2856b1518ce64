import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import { backoffMs } from './backoff.ts';
import { ConnectionPool, ConnectionRetired, type Endpoint } from './connections.ts';
import { ApiError, hasCode, ignoring } from './errors.ts';
import { exchange, lineSplitter, parseAnswer, type Request } from './exchange.ts';
import { pathOf, resourceOf, type Manifest, type Ref, type Resource } from './resources.ts';

export interface ClientOptions {
  fieldManager?: string;
  timeoutMs?: number;
  pingIntervalMs?: number;
  /** Asked before each write: a process that was frozen may have lost its Lease without having noticed yet. */
  mayWrite?: () => boolean;
}

export interface Selection {
  namespace?: string | undefined;
  labelSelector?: string;
  fieldSelector?: string;
  /** Ask the server for metadata alone. */
  metadataOnly?: boolean;
}

export type WatchHandler = (type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK', object: unknown) => void;

const REQUEST_TIMEOUT_MS = 15_000;
const THROTTLED_ATTEMPTS = 4;
const PAGE_SIZE = 500;
const MAX_ANSWER_BYTES = 64 * 1024 * 1024;
// etcd stores at most 1.5 MiB an object, and JSON is larger than what is stored.
const MAX_EVENT_BYTES = 8 * 1024 * 1024;
const WATCH_SECONDS = 300;

const Page = z.object({
  metadata: z.object({ resourceVersion: z.string(), continue: z.string().optional() }),
  items: z.array(z.unknown()).nullable(),
});
const WatchEvent = z.object({
  type: z.enum(['ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK', 'ERROR']),
  object: z.unknown(),
});
const WatchFailure = z.object({ code: z.number(), message: z.string() });

/** Requests to one API server. Reads take a schema; writes return the server's answer unread. */
export class KubeClient {
  readonly fieldManager: string;
  readonly #options: ClientOptions;
  readonly #pool: ConnectionPool;
  readonly #signal: AbortSignal | undefined;

  constructor(target: Endpoint | ConnectionPool, options: ClientOptions = {}, signal?: AbortSignal) {
    this.fieldManager = options.fieldManager ?? 'autoprovision';
    this.#options = options;
    this.#pool =
      target instanceof ConnectionPool ? target : new ConnectionPool(target, options.pingIntervalMs);
    this.#signal = signal;
  }

  /** A client on the same connections that sends nothing once `signal` aborts. */
  until(signal: AbortSignal): KubeClient {
    setMaxListeners(0, signal);
    return new KubeClient(this.#pool, this.#options, signal);
  }

  /** A client on the same connections that writes only while `mayWrite` holds. */
  writingWhile(mayWrite: () => boolean): KubeClient {
    return new KubeClient(this.#pool, { ...this.#options, mayWrite }, this.#signal);
  }

  close(): void {
    this.#pool.close();
  }

  /** Resolves to undefined if the object does not exist. */
  async get<T>(resource: Resource, ref: Ref, schema: z.ZodType<T>): Promise<T | undefined> {
    const object = await ignoring([404], this.request('GET', pathOf(resource, ref)));
    return object === undefined ? undefined : schema.parse(object);
  }

  async list<T>(resource: Resource, schema: z.ZodType<T>, selection: Selection = {}): Promise<T[]> {
    const objects: T[] = [];
    await this.listEach(resource, selection, (item) => objects.push(schema.parse(item)));
    return objects;
  }

  /** Lists page by page, and resolves to the version that a watch continues from. */
  async listEach(resource: Resource, selection: Selection, onItem: (item: unknown) => void): Promise<string> {
    const headers = acceptFor(selection, 'PartialObjectMetadataList');
    let next: string | undefined;
    for (;;) {
      const path = collectionPath(resource, selection, { limit: String(PAGE_SIZE), continue: next });
      const page = Page.parse(await this.request('GET', path, undefined, headers));
      for (const item of page.items ?? []) onItem(item);
      next = page.metadata.continue;
      if (!next) return page.metadata.resourceVersion;
    }
  }

  /** Resolves when the server ends the watch, which it is asked to do every few minutes. */
  async watch(resource: Resource, selection: Selection, from: string, onEvent: WatchHandler): Promise<void> {
    const seconds = Math.round(WATCH_SECONDS * (1 + Math.random()));
    const request: Request = {
      method: 'GET',
      path: collectionPath(resource, selection, {
        watch: 'true',
        resourceVersion: from,
        allowWatchBookmarks: 'true',
        timeoutSeconds: String(seconds),
      }),
      headers: acceptFor(selection, 'PartialObjectMetadata'),
      timeoutMs: (seconds + 5) * 1000,
      signal: this.#signal,
    };
    const onChunk = lineSplitter(MAX_EVENT_BYTES, (line) => {
      const { type, object } = WatchEvent.parse(parseAnswer(line));
      if (type === 'ERROR') {
        const { code, message } = WatchFailure.parse(object);
        throw new ApiError(code, message);
      }
      onEvent(type, object);
    });
    // A server also throttles watches while it rebuilds its own cache of a kind.
    await this.#patiently(() => exchange(this.#pool, request, onChunk)).catch((error: unknown) => {
      if (!(error instanceof ConnectionRetired)) throw error;
    });
  }

  create(object: Manifest): Promise<unknown> {
    const path = pathOf(resourceOf(object), { namespace: object.metadata.namespace });
    return this.request('POST', this.#asManager(path), object);
  }

  /** Server-side apply, taking over fields that others hold. */
  apply(object: Manifest): Promise<unknown> {
    const path = `${this.#asManager(pathOf(resourceOf(object), object.metadata))}&force=true`;
    return this.request('PATCH', path, object, { 'content-type': 'application/apply-patch+yaml' });
  }

  /** A JSON merge patch. With `metadata.resourceVersion` in it, a concurrent change fails with 409. */
  patch(resource: Resource, ref: Ref, patch: object, subresource?: string): Promise<unknown> {
    const path = this.#asManager(pathOf(resource, ref, subresource));
    return this.request('PATCH', path, patch, { 'content-type': 'application/merge-patch+json' });
  }

  /** An object that is already gone counts as deleted. */
  async delete(resource: Resource, ref: Ref, preconditions?: { uid: string }): Promise<void> {
    await ignoring([404], this.request('DELETE', pathOf(resource, ref), { preconditions }));
  }

  async request(
    method: Request['method'],
    path: string,
    body?: unknown,
    headers: Record<string, string> = {},
  ): Promise<unknown> {
    const timeoutMs = this.#options.timeoutMs ?? REQUEST_TIMEOUT_MS;
    return this.#patiently(() =>
      this.#send({ method, path, body, headers, timeoutMs, signal: this.#signal }),
    );
  }

  /** A throttled request was not carried out, so even a write can be sent again. */
  async #patiently<T>(send: () => Promise<T>): Promise<T> {
    for (let attempt = 1; ; attempt += 1) {
      try {
        return await send();
      } catch (error) {
        if (!hasCode(error, 429) || attempt === THROTTLED_ATTEMPTS) throw error;
        await sleep(backoffMs(attempt), undefined, { signal: this.#signal });
      }
    }
  }

  async #send(request: Request): Promise<unknown> {
    if (request.method !== 'GET' && this.#options.mayWrite?.() === false) {
      throw new Error('this replica no longer holds the Lease');
    }
    const chunks: Buffer[] = [];
    let size = 0;
    await exchange(this.#pool, request, (chunk) => {
      size += chunk.length;
      if (size > MAX_ANSWER_BYTES) throw new Error(`the answer is larger than ${MAX_ANSWER_BYTES} bytes`);
      chunks.push(chunk);
    });
    return parseAnswer(Buffer.concat(chunks).toString());
  }

  #asManager(path: string): string {
    return `${path}?fieldManager=${encodeURIComponent(this.fieldManager)}`;
  }
}

function acceptFor(selection: Selection, kind: string): Record<string, string> {
  return selection.metadataOnly ? { accept: `application/json;as=${kind};g=meta.k8s.io;v=v1` } : {};
}

function collectionPath(
  resource: Resource,
  { namespace, labelSelector, fieldSelector }: Selection,
  parameters: Record<string, string | undefined>,
): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries({ labelSelector, fieldSelector, ...parameters })) {
    if (value) query.set(name, value);
  }
  return `${pathOf(resource, { namespace })}?${query.toString()}`;
}
