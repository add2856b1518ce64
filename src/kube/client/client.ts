import { setMaxListeners } from 'node:events';
import * as z from 'zod';
import { backoffMs } from '../../util/backoff.ts';
import { BoundedBuffer } from '../../util/bounded-buffer.ts';
import { systemClock, type Clock } from '../../util/clock.ts';
import type { CpuShare } from '../../util/cpu-share.ts';
import { LimitExceeded, messageOf } from '../../util/errors.ts';
import { parseAnswer, withinDepth } from '../../util/json.ts';
import { redact } from '../../util/redact.ts';
import { pathOf, resourceOf, type Manifest, type Ref, type Resource } from '../objects/resources.ts';
import { ConnectionPool, ConnectionRetired, type Endpoint } from './connections.ts';
import { ApiError, ignoring } from './errors.ts';
import { exchange, type Request } from './exchange.ts';
import { secretsOfRequest } from './secrets.ts';
import { RequestRefused } from './stream.ts';

export interface ClientOptions {
  fieldManager?: string;
  clock?: Clock;
  timeoutMs?: number;
  pingIntervalMs?: number;
  /** Checked before each write, because a process that was frozen may not have noticed that it lost its Lease. */
  mayWrite?: () => boolean;
  /** Limits the CPU time spent on this server's answers. Set it for a server that is not trusted. */
  share?: CpuShare;
  /** A kind whose objects are large and seldom read. They use a separate connection, closed once idle. */
  bulkKind?: Resource;
}

export interface Selection {
  namespace?: string | undefined;
  labelSelector?: string;
  fieldSelector?: string;
  /** Ask the server for metadata alone. */
  metadataOnly?: boolean;
}

export type WatchEventType = 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK';

export interface Watcher {
  onBegin(): void;
  onEvent(type: WatchEventType, object: unknown): void;
}

const REQUEST_TIMEOUT_MS = 15_000;
const ATTEMPTS = 4;
const LONGEST_RETRY_AFTER_MS = 8000;
const PAGE = { firstItems: 250, mostItems: 500, bytes: 2 * 1024 * 1024 };
const MAX_PAGES = 1000;
const MAX_LISTED = 50_000;
const WATCH_SECONDS = 300;
const ADMISSION_REFUSALS = [400, 403, 422];

const Page = z.object({
  metadata: z.object({ resourceVersion: z.string(), continue: z.string().optional() }),
  items: z
    .array(z.unknown())
    .nullable()
    .transform((items) => items ?? []),
});
const WatchEvent = z.object({
  type: z.enum(['ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK', 'ERROR']),
  object: z.unknown(),
});
const WatchFailure = z.object({ code: z.number(), message: z.string() });

/** A client of one API server. Reads validate the answer with a schema; writes return it unvalidated. */
export class KubeClient {
  readonly fieldManager: string;
  /** The caches, Leases and Events that use this client take their time from this clock too. */
  readonly clock: Clock;
  readonly #options: ClientOptions;
  readonly #pool: ConnectionPool;
  readonly #signal: AbortSignal | undefined;

  constructor(target: Endpoint | ConnectionPool, options: ClientOptions = {}, signal?: AbortSignal) {
    this.fieldManager = options.fieldManager ?? 'autoprovision';
    this.clock = options.clock ?? systemClock;
    this.#options = options;
    this.#pool =
      target instanceof ConnectionPool
        ? target
        : new ConnectionPool(target, this.clock, options.pingIntervalMs);
    this.#signal = signal;
  }

  /** A client on the same connections that sends nothing once `signal` aborts. */
  until(signal: AbortSignal): KubeClient {
    setMaxListeners(0, signal);
    return new KubeClient(this.#pool, this.#options, signal);
  }

  /** A client on the same connections that writes only while `mayWrite` returns true. */
  writingWhile(mayWrite: () => boolean): KubeClient {
    return new KubeClient(this.#pool, { ...this.#options, mayWrite }, this.#signal);
  }

  /** Runs work that this server causes, such as parsing, within the server's share of CPU time. */
  async paced<T>(work: () => T): Promise<Awaited<T>> {
    const { share } = this.#options;
    return share ? share.run(work) : await work();
  }

  close(): void {
    this.#pool.close();
  }

  /** Resolves to undefined if the object does not exist. */
  async get<T>(resource: Resource, ref: Ref, schema: z.ZodType<T>): Promise<T | undefined> {
    const answer = await ignoring([404], this.#send({ method: 'GET', path: pathOf(resource, ref) }));
    return answer && this.paced(() => read(resource, schema, parseAnswer(answer.toString())));
  }

  async list<T>(resource: Resource, schema: z.ZodType<T>, selection: Selection = {}): Promise<T[]> {
    const objects: T[] = [];
    await this.listEach(resource, selection, (item) => {
      if (objects.push(read(resource, schema, item)) <= MAX_LISTED) return;
      throw new LimitExceeded(`there are more than ${MAX_LISTED} ${resource.plural}`);
    });
    return objects;
  }

  /**
   * Lists page by page, and resolves to the version that a watch continues from. As with a watch, the caller
   * checks each item's shape and depth, so that one bad item need not fail the rest.
   */
  async listEach(resource: Resource, selection: Selection, onItem: (item: unknown) => void): Promise<string> {
    const headers = acceptFor(selection, 'PartialObjectMetadataList');
    let limit = PAGE.firstItems;
    let next: string | undefined;
    for (let page = 0; page < MAX_PAGES; page += 1) {
      const path = collectionPath(resource, selection, { limit: String(limit), continue: next });
      const answer = await this.#send({ method: 'GET', path, headers }).catch((error: unknown) => {
        if (!(error instanceof LimitExceeded) || limit === 1) throw error;
      });
      // A page's limit counts objects, not bytes, so the limit is lowered when the objects are large.
      if (!answer) {
        limit = Math.ceil(limit / 8);
        continue;
      }
      const { metadata, items } = Page.parse(await this.paced(() => parseAnswer(answer.toString())));
      for (const item of items) await this.paced(() => onItem(item));
      next = metadata.continue;
      if (!next) return metadata.resourceVersion;
      const itemBytes = answer.length / Math.max(1, items.length);
      limit = Math.min(PAGE.mostItems, Math.ceil(PAGE.bytes / itemBytes));
    }
    throw new LimitExceeded(`the list has more than ${MAX_PAGES} pages`);
  }

  /** Resolves when the server ends the watch, which it is asked to do every few minutes. */
  async watch(resource: Resource, selection: Selection, from: string, watcher: Watcher): Promise<void> {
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
      timeoutMs: this.#timeoutMs,
      lifetimeMs: (seconds + 5) * 1000,
      onBegin: () => watcher.onBegin(),
      share: this.#options.share,
      signal: this.#signal,
    };
    const lines = new BoundedBuffer('a watch event', this.#pool.budget);
    const onLine = (line: string): void => {
      const { type, object } = WatchEvent.parse(parseAnswer(line));
      if (type === 'ERROR') {
        const { code, message } = WatchFailure.parse(object);
        throw new ApiError(code, message);
      }
      watcher.onEvent(type, object);
    };
    const follow = (): Promise<void> =>
      exchange(this.#pool, request, (chunk) => lines.addLines(chunk, onLine)).finally(() => lines.take());
    // A server also throttles watches while it rebuilds its own cache of a kind.
    await this.#withRetries(follow).catch((error: unknown) => {
      if (!(error instanceof ConnectionRetired)) throw error;
    });
  }

  create(object: Manifest): Promise<unknown> {
    const path = pathOf(resourceOf(object), { namespace: object.metadata.namespace });
    return this.request('POST', this.#asManager(path), object);
  }

  /** Creates the object, or replaces it if it has a resourceVersion. An unknown field is refused, and not dropped. */
  writeStrictly(object: Manifest): Promise<unknown> {
    const isNew = object.metadata.resourceVersion === undefined;
    const path = pathOf(
      resourceOf(object),
      isNew ? { namespace: object.metadata.namespace } : object.metadata,
    );
    return this.request(isNew ? 'POST' : 'PUT', `${this.#asManager(path)}&fieldValidation=Strict`, object);
  }

  /** Server-side apply, taking over fields that other managers own. */
  apply(object: Manifest, { dryRun = false } = {}): Promise<unknown> {
    const query = dryRun ? '&force=true&dryRun=All' : '&force=true';
    const path = this.#asManager(pathOf(resourceOf(object), object.metadata)) + query;
    const write = this.request('PATCH', path, object, { 'content-type': 'application/apply-patch+yaml' });
    return this.#redactingRefusal(resourceOf(object), object.metadata, write);
  }

  /** A JSON merge patch. With `metadata.resourceVersion` in it, a concurrent change fails with 409. */
  patch(resource: Resource, ref: Ref, patch: object, subresource?: string): Promise<unknown> {
    const path = this.#asManager(pathOf(resource, ref, subresource));
    const write = this.request('PATCH', path, patch, { 'content-type': 'application/merge-patch+json' });
    return this.#redactingRefusal(resource, ref, write);
  }

  /** An object that is already gone counts as deleted. */
  async delete(
    resource: Resource,
    ref: Ref,
    preconditions?: { uid: string } | { resourceVersion: string },
  ): Promise<void> {
    const write = this.request('DELETE', pathOf(resource, ref), { preconditions });
    await ignoring([404], this.#redactingRefusal(resource, ref, write));
  }

  /** Removes from a message any secrets that it quotes from the stored object. */
  async redactSecretsOf(resource: Resource, ref: Ref, message: string): Promise<string> {
    const path = pathOf(resource, ref);
    try {
      // If we may not read the object, the refusal came from the authorizer, which never sees the object.
      const stored = await ignoring([403, 404], this.request('GET', path));
      return redact(message, secretsOfRequest(path, stored));
    } catch (error) {
      return `the cause is withheld, as it could not be checked for secrets: ${messageOf(error)}`;
    }
  }

  /** How far the server's clock is ahead of ours, to within a second or so. It is 0 if the server does not say. */
  async serverAheadMs(): Promise<number> {
    let aheadMs = 0;
    const onDate = (date = ''): void => {
      aheadMs = Date.parse(date) - this.clock.now() || 0;
    };
    await this.#send({ method: 'GET', path: '/version', onDate });
    return aheadMs;
  }

  async request(
    method: Request['method'],
    path: string,
    body?: unknown,
    headers: Record<string, string> = {},
  ): Promise<unknown> {
    const answer = await this.#send({ method, path, body, headers });
    return this.paced(() => withinDepth('the answer', parseAnswer(answer.toString())));
  }

  get #timeoutMs(): number {
    return this.#options.timeoutMs ?? REQUEST_TIMEOUT_MS;
  }

  /** An admission webhook also sees the stored object, so its refusal can quote secrets that we did not send. */
  async #redactingRefusal(resource: Resource, ref: Ref, write: Promise<unknown>): Promise<unknown> {
    try {
      return await write;
    } catch (error) {
      if (error instanceof ApiError && ADMISSION_REFUSALS.includes(error.code)) {
        error.message = await this.redactSecretsOf(resource, ref, error.message);
      }
      throw error;
    }
  }

  /** A throttled or refused request was not carried out, so even a write can be sent again. */
  async #withRetries<T>(send: () => Promise<T>): Promise<T> {
    for (let attempt = 1; ; attempt += 1) {
      try {
        return await send();
      } catch (error) {
        if (attempt === ATTEMPTS) throw error;
        if (error instanceof RequestRefused) continue;
        if (!(error instanceof ApiError) || error.code !== 429) throw error;
        // A kind that has just been defined is throttled for a moment only, so the first retry is quick.
        const askedMs = attempt === 1 ? 0 : Math.min(error.retryAfterMs, LONGEST_RETRY_AFTER_MS);
        await this.clock.sleep(askedMs + backoffMs(attempt), { signal: this.#signal });
      }
    }
  }

  #send(parts: Pick<Request, 'method' | 'path' | 'body' | 'headers' | 'onDate'>): Promise<Buffer> {
    const { bulkKind } = this.#options;
    const isBulk = bulkKind && parts.path.startsWith(`${pathOf(bulkKind)}/`);
    const request = { ...parts, isBulk, timeoutMs: this.#timeoutMs, signal: this.#signal };
    return this.#withRetries(async () => {
      if (request.method !== 'GET' && this.#options.mayWrite?.() === false) {
        throw new Error('this replica no longer holds the Lease');
      }
      const answer = new BoundedBuffer('an answer', this.#pool.budget);
      try {
        await exchange(this.#pool, request, (chunk) => answer.add(chunk));
        return answer.take();
      } finally {
        answer.take();
      }
    });
  }

  #asManager(path: string): string {
    return `${path}?fieldManager=${encodeURIComponent(this.fieldManager)}`;
  }
}

function read<T>({ kind }: Resource, schema: z.ZodType<T>, object: unknown): T {
  return withinDepth(`the ${kind}`, schema.parse(object));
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
  // Joined, because V8 keeps every piece of a concatenated string alive for as long as the watch runs.
  return [pathOf(resource, { namespace }), query.toString()].join('?');
}
