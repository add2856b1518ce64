import { createPrivateKey, randomUUID, type KeyObject } from 'node:crypto';
import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2';
import { text } from 'node:stream/consumers';
import { SignJWT } from 'jose';
import * as z from 'zod';
import { ApiError } from '../../../src/kube/client/errors.ts';
import { Crds, Csrs, keyOf } from '../../../src/kube/objects/resources.ts';
import { messageOf } from '../../../src/util/errors.ts';
import { timestamp } from '../../../src/util/text.ts';
import { Collection, filterFor, Stored, type Filter } from './collection.ts';
import type { GuestSpec } from './control.ts';
import * as writes from './writes.ts';

const PATH = /^\/apis?\/(?:([^/]+)\/)?(v\d\w*)(?:\/namespaces\/([^/]+))?\/([^/]+)(?:\/([^/]+))?(?:\/(\w+))?$/;
const BOOKMARK_INTERVAL_MS = 60_000;

const TokenRequest = z.object({
  spec: z.object({ audiences: z.array(z.string()).default([]), expirationSeconds: z.number() }),
});

interface Call {
  request: Http2ServerRequest;
  query: URLSearchParams;
  collection: Collection;
  plural: string;
  namespace: string | undefined;
  name: string | undefined;
  subresource: string | undefined;
  filter: Filter;
}

/** The part of the Kubernetes API that the operator asks of a guest. Every client is an admin. */
export class GuestApi {
  readonly #collections = new Map<string, Collection>();
  readonly #issuer: string;
  readonly #tokenKey: KeyObject;
  readonly #operatorWrites: string[];

  constructor({ issuer, tokenKey }: GuestSpec, operatorWrites: string[]) {
    this.#issuer = issuer;
    this.#tokenKey = createPrivateKey(tokenKey);
    this.#operatorWrites = operatorWrites;
  }

  async serve(request: Http2ServerRequest, response: Http2ServerResponse): Promise<void> {
    response.setHeader('content-type', 'application/json');
    try {
      const call = this.#route(request);
      if (call.query.has('watch')) watch(call, response);
      else response.end(JSON.stringify(request.method === 'GET' ? read(call) : await this.#write(call)));
    } catch (error) {
      const code = error instanceof ApiError ? error.code : 500;
      response.writeHead(code).end(JSON.stringify({ kind: 'Status', code, message: messageOf(error) }));
    }
  }

  #route(request: Http2ServerRequest): Call {
    const { pathname, searchParams: query } = new URL(request.url, 'https://guest');
    const [, group = '', , namespace, plural, name, subresource] =
      PATH.exec(decodeURIComponent(pathname)) ?? [];
    const isBuiltIn = !group.includes('.') || group.endsWith('.k8s.io');
    if (!plural || !(isBuiltIn || this.#collection(Crds.plural).get(`${plural}.${group}`))) {
      throw new ApiError(404, `nothing is served at ${pathname}`);
    }
    const collection = this.#collection(isBuiltIn ? plural : `${plural}.${group}`);
    const filter = filterFor(query, namespace);
    return { request, query, collection, plural, namespace, name, subresource, filter };
  }

  #collection(id: string): Collection {
    const collection = this.#collections.get(id) ?? new Collection();
    this.#collections.set(id, collection);
    return collection;
  }

  async #write(call: Call): Promise<unknown> {
    const { request, collection, plural, name, subresource } = call;
    const body: unknown = JSON.parse((await text(request)) || '{}');
    if (request.headers['user-agent'] === 'autoprovision') {
      this.#operatorWrites.push(subresource ? `${plural}/${subresource}` : plural);
    }
    const isApply = request.headers['content-type'] === 'application/apply-patch+yaml';
    const manager = call.query.get('fieldManager') ?? 'unknown';
    const writer: writes.Writer = { manager, operation: isApply ? 'Apply' : 'Update' };

    if (subresource === 'token') return this.#mint(existing(call), body);
    if (request.method === 'DELETE') {
      const doomed = name ? [existing(call)] : collection.list(call.filter);
      return { items: doomed.map((object) => writes.remove(collection, object)) };
    }
    if (request.method === 'POST' || isApply) {
      const object = Stored.parse(body);
      const live = collection.get(keyOf(object.metadata));
      if (!live) return writes.create(collection, admitted(call, object), writer);
      if (!isApply) throw new ApiError(409, `${object.metadata.name} already exists`);
      return writes.update(collection, live, writes.applied(live, object, writer));
    }
    const live = existing(call);
    const next = request.method === 'PUT' ? Stored.parse(body) : writes.patched(live, body);
    return writes.update(collection, live, next);
  }

  async #mint({ metadata }: Stored, body: unknown): Promise<object> {
    const { spec } = TokenRequest.parse(body);
    const { namespace = '', name, uid } = metadata;
    const expiresAt = Date.now() + spec.expirationSeconds * 1000;
    const token = await new SignJWT({ 'kubernetes.io': { namespace, serviceaccount: { name, uid } } })
      .setProtectedHeader({ alg: 'ES256' })
      .setIssuer(this.#issuer)
      .setSubject(`system:serviceaccount:${namespace}:${name}`)
      .setAudience(spec.audiences.length > 0 ? spec.audiences : this.#issuer)
      .setJti(randomUUID())
      .setIssuedAt()
      .setExpirationTime(new Date(expiresAt))
      .sign(this.#tokenKey);
    return { spec, status: { token, expirationTimestamp: timestamp(expiresAt) } };
  }
}

function existing({ collection, plural, namespace, name = '' }: Call): Stored {
  const object = collection.get(keyOf({ namespace, name }));
  if (!object) throw new ApiError(404, `${plural} "${name}" not found`);
  return object;
}

/** Adds what the server itself writes into a new object. */
function admitted({ plural, request }: Call, object: Stored): Stored {
  if (plural === Crds.plural) {
    const conditions = ['NamesAccepted', 'Established'].map((type) => ({ type, status: 'True' }));
    return { ...object, status: { conditions } };
  }
  if (plural !== Csrs.plural) return object;
  const username = String(request.headers['impersonate-user']);
  const [, namespace] = /^system:serviceaccount:([^:]+):/.exec(username) ?? [];
  const groups = namespace
    ? ['system:serviceaccounts', `system:serviceaccounts:${namespace}`]
    : [String(request.headers['impersonate-group'])];
  return writes.patched(object, { spec: { username, groups: [...groups, 'system:authenticated'] } });
}

function shown({ request }: Call, object: Stored): object {
  if (!request.headers.accept?.includes('as=PartialObjectMetadata')) return object;
  return { kind: 'PartialObjectMetadata', apiVersion: 'meta.k8s.io/v1', metadata: object.metadata };
}

function read(call: Call): object {
  const { collection, query, name, filter } = call;
  if (name) return shown(call, existing(call));
  // Later pages keep the first one's version, so that a watch replays what changed between them.
  const [resourceVersion = String(collection.version), after] = query.get('continue')?.split(' ') ?? [];
  const rest = collection.list(filter, after);
  const page = rest.slice(0, Number(query.get('limit')) || undefined);
  const last = page.length < rest.length ? page.at(-1) : undefined;
  return {
    metadata: { resourceVersion, continue: last && `${resourceVersion} ${keyOf(last.metadata)}` },
    items: page.map((object) => shown(call, object)),
  };
}

function watch(call: Call, response: Http2ServerResponse): void {
  const { collection, query, filter } = call;
  const send = (type: string, object: object): void => {
    if (!response.writableEnded) response.write(`${JSON.stringify({ type, object })}\n`);
  };
  const from = Number(query.get('resourceVersion'));
  const stop = collection.watch(filter, from, (type, object) => send(type, shown(call, object)));
  if (!response.headersSent) response.writeHead(200);
  const bookmarks = setInterval(() => {
    if (!query.has('allowWatchBookmarks')) return;
    send('BOOKMARK', { metadata: { resourceVersion: String(collection.version) } });
  }, BOOKMARK_INTERVAL_MS);
  const timeout = setTimeout(() => response.end(), Number(query.get('timeoutSeconds') ?? 1800) * 1000);
  response.once('close', () => {
    stop();
    clearInterval(bookmarks);
    clearTimeout(timeout);
  });
}
