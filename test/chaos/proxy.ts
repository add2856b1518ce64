// The operator's route to one API server: TLS and HTTP/2 on both sides, with faults in between.
import { once } from 'node:events';
import http2, { type ClientHttp2Session, type IncomingHttpHeaders, type ServerHttp2Stream } from 'node:http2';
import { buffer } from 'node:stream/consumers';
import type { Cluster } from '../../src/sandbox/servers/cluster.ts';
import { freePort } from '../../src/sandbox/servers/processes.ts';
import { startRelay, type Relay } from '../support/relay.ts';

/** What goes wrong for the operator's requests. Others', such as Karpenter's, pass untouched. */
export type Rule =
  /** Every `nth` request is refused. A conflict hits only writes that name a version. */
  | { kind: 'refuse'; code: 401 | 409 | 429 | 500; nth: number }
  /** Every `nth` write is carried out, and then answered with 500. */
  | { kind: 'lose-answer'; nth: number }
  /** The watches of one resource fall behind, and catch up when the rule is lifted. */
  | { kind: 'lag'; resource: string }
  /** The watches of one resource end, and every list and watch of it is answered with 500. */
  | { kind: 'unlistable'; resource: string };

interface Watch {
  path: string;
  near: ServerHttp2Stream;
  held: Buffer[];
  isBetweenEvents: boolean;
}

export class FaultProxy {
  /** Below TLS, so that silence swallows pings too. */
  readonly relay: Relay;
  /** When the operator last sent a request. */
  lastRequestAt = 0;
  /** When it last sent a write, other than to a Lease. */
  lastWriteAt = 0;
  /** The API server's own answers to the operator: 401s and 403s, 410s, and the 422s of admission policies. */
  readonly answers = { denied: 0, gone: 0, invalid: 0 };
  readonly #server: http2.Http2SecureServer;
  readonly #rules = new Map<Rule, { seen: number; hits: number }>();
  readonly #watches = new Set<Watch>();
  #outdatedWatches = 0;
  #isShut = false;

  private constructor(cluster: Cluster, server: http2.Http2SecureServer, relay: Relay) {
    this.#server = server;
    this.relay = relay;
    server.on('session', (near) => {
      if (this.#isShut) {
        near.on('error', ignore).destroy();
        return;
      }
      const far = http2.connect(cluster.server, { ca: cluster.access.ca });
      far.on('error', ignore).on('close', () => near.destroy());
      near.on('error', ignore).on('close', () => far.destroy());
      near.on('stream', (stream, headers) => {
        stream.on('error', ignore);
        this.#serve(stream, headers, far).catch(() => stream.destroy());
      });
    });
  }

  static async start(cluster: Cluster): Promise<FaultProxy> {
    const server = http2.createSecureServer({
      ...(await cluster.authority.issueServer()),
      maxSessionMemory: 100,
    });
    const port = await freePort();
    await once(server.listen(port, '127.0.0.1'), 'listening');
    return new FaultProxy(cluster, server, await startRelay(`https://127.0.0.1:${port}`));
  }

  /** Returns what lifts the rule, and tells whether it met any traffic. */
  impose(rule: Rule): () => boolean {
    const counts = { seen: 0, hits: 0 };
    this.#rules.set(rule, counts);
    for (const { path, near } of this.#watches)
      if (rule.kind === 'unlistable' && isCollection(path, rule.resource)) near.destroy();
    return () => {
      this.#rules.delete(rule);
      for (const watch of this.#watches) this.#flush(watch);
      return counts.hits > 0;
    };
  }

  /** Drops every connection, Karpenter's too, as an API server that is down does. Returns what ends that. */
  shut(): () => void {
    this.#isShut = true;
    this.relay.reset();
    return () => (this.#isShut = false);
  }

  /** Ends the operator's watches, and has each resume from a version so old that the API server answers 410. */
  outdateWatches(): void {
    this.#outdatedWatches = this.#watches.size;
    for (const { near, isBetweenEvents } of this.#watches) {
      if (isBetweenEvents) near.end();
      else near.destroy();
    }
    this.#watches.clear();
  }

  close(): void {
    this.relay.close();
    this.#server.close();
  }

  async #serve(
    near: ServerHttp2Stream,
    headers: IncomingHttpHeaders,
    session: ClientHttp2Session,
  ): Promise<void> {
    const isWrite = headers[':method'] !== 'GET';
    const body = isWrite ? await buffer(near.iterator({ destroyOnReturn: false })) : Buffer.alloc(0);
    const isOperator = headers['user-agent'] === 'autoprovision';
    let path = headers[':path'] ?? '';
    const isWatch = isOperator && path.includes('watch=true');
    if (isOperator) this.#noteRequest(path, isWrite);

    const rule = isOperator ? this.#ruleFor(path, isWrite, body) : undefined;
    if (rule && rule.kind !== 'lose-answer') {
      refuse(near, rule.kind === 'refuse' ? rule.code : 500);
      return;
    }
    if (isWatch && this.#outdatedWatches > 0) {
      this.#outdatedWatches -= 1;
      path = path.replace(/resourceVersion=\d+/, 'resourceVersion=1');
    }

    const far = session.request({ ...headers, ':path': path }, { endStream: !isWrite });
    if (isWrite) far.end(body);
    // A write that has left is carried out, even if its sender has died.
    if (!isWrite) near.on('close', () => far.close(http2.constants.NGHTTP2_CANCEL));
    far.on('error', () => near.destroy());
    const [answer] = (await once(far, 'response')) as [IncomingHttpHeaders];
    const status = Number(answer[':status']);
    // The operator expects its dry runs to be refused: that is how it learns that launches are paused.
    if (isOperator && !path.includes('dryRun=')) this.#noteAnswer(status);
    if (rule || near.destroyed) {
      far.resume();
      refuse(near, 500);
      return;
    }
    near.respond(answer);
    if (isWatch && status === 200) this.#follow({ path, near, held: [], isBetweenEvents: true }, far);
    else far.pipe(near);
  }

  #noteRequest(path: string, isWrite: boolean): void {
    this.lastRequestAt = Date.now();
    if (isWrite && !path.includes('/leases')) this.lastWriteAt = Date.now();
  }

  #noteAnswer(status: number): void {
    if (status === 401 || status === 403) this.answers.denied += 1;
    if (status === 422) this.answers.invalid += 1;
  }

  #ruleFor(path: string, isWrite: boolean, body: Buffer): Rule | undefined {
    for (const [rule, counts] of this.#rules) {
      if (!appliesTo(rule, path, isWrite, body)) continue;
      counts.seen += 1;
      if ('nth' in rule && (counts.seen - 1) % rule.nth !== 0) continue;
      counts.hits += 1;
      return rule;
    }
    return undefined;
  }

  #follow(watch: Watch, far: http2.ClientHttp2Stream): void {
    this.#watches.add(watch);
    watch.near.on('close', () => this.#watches.delete(watch));
    far.on('data', (chunk: Buffer) => {
      if (chunk.includes('"code":410')) this.answers.gone += 1;
      watch.held.push(chunk);
      this.#flush(watch);
    });
    far.on('end', () => watch.near.end());
  }

  #flush(watch: Watch): void {
    if (watch.held.length === 0 || !watch.near.writable) return;
    for (const [rule, counts] of this.#rules) {
      if (rule.kind !== 'lag' || !isCollection(watch.path, rule.resource)) continue;
      counts.hits += 1;
      return;
    }
    const events = Buffer.concat(watch.held.splice(0));
    watch.isBetweenEvents = events.at(-1) === '\n'.charCodeAt(0);
    watch.near.write(events);
  }
}

function appliesTo(rule: Rule, path: string, isWrite: boolean, body: Buffer): boolean {
  if (rule.kind === 'refuse') return rule.code !== 409 || body.includes('"resourceVersion"');
  if (rule.kind === 'unlistable') return !isWrite && isCollection(path, rule.resource);
  return rule.kind === 'lose-answer' && isWrite;
}

function isCollection(path: string, resource: string): boolean {
  return path.includes(`/${resource}?`);
}

function refuse(stream: ServerHttp2Stream, code: number): void {
  if (stream.destroyed) return;
  stream.respond({ ':status': code, 'content-type': 'application/json' });
  stream.end(JSON.stringify({ kind: 'Status', status: 'Failure', code, message: `injected ${code}` }));
}

function ignore(): void {
  // Each failure reaches the client as a closed stream.
}
