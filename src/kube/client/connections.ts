import http2 from 'node:http2';
import type { ByteBudget } from '../../util/bounded-buffer.ts';
import { systemClock, type Clock, type Timer } from '../../util/clock.ts';
import { dial, type Route, type TlsSettings } from './dial.ts';
import { Http1Connections } from './http1.ts';
import { RequestRefused, type RequestHead, type Stream } from './stream.ts';

export interface Credentials {
  tls: TlsSettings;
  headers: Record<string, string | string[]>;
}

/** An API server, and how to prove who we are to it. */
export interface Endpoint {
  server: string;
  proxy?: URL | undefined;
  /** Asked before each request, since tokens expire. */
  credentials(): Credentials | Promise<Credentials>;
}

// Past a server's limit, streams would queue behind watches. API servers allow this many, and a front end may say less.
const STREAMS_PER_CONNECTION = 100;
const PING_INTERVAL_MS = 15_000;
// etcd stores at most 1.5 MiB an object, and JSON is larger than what is stored.
const MAX_ANSWER_BYTES = 8 * 1024 * 1024;
const RECEIVE_WINDOW_BYTES = 4 * 1024 * 1024;
/** How long an idle bulk connection stays open: long enough for the write that follows a read. */
const BULK_LINGER_MS = 250;

/** Ends the watches of a connection that the server has asked us to leave. Nothing is wrong, and they can resume. */
export class ConnectionRetired extends Error {}

interface Connection {
  session: http2.ClientHttp2Session;
  streams: number;
  cert: string;
  /** Closes an idle connection for large objects, because TLS never frees the buffers that they have grown. */
  linger?: Timer;
}

/** Connections to one server, opened as streams need them and dropped when they go silent. */
export class ConnectionPool {
  readonly budget: ByteBudget = { eachBytes: MAX_ANSWER_BYTES, freeBytes: 2 * MAX_ANSWER_BYTES };
  readonly clock: Clock;
  readonly #endpoint: Endpoint;
  readonly #route: Route;
  readonly #pingIntervalMs: number;
  readonly #connections = new Set<Connection>();
  /** Set once the server has turned out not to speak HTTP/2. */
  #http1: Http1Connections | undefined;
  #closed = false;

  constructor(endpoint: Endpoint, clock = systemClock, pingIntervalMs = PING_INTERVAL_MS) {
    this.clock = clock;
    this.#endpoint = endpoint;
    this.#route = { url: new URL(endpoint.server), proxy: endpoint.proxy };
    if (this.#route.url.protocol === 'http:') this.#http1 = new Http1Connections(this.#route);
    this.#pingIntervalMs = pingIntervalMs;
  }

  async open(method: string, path: string, headers: Record<string, string>, isBulk = false): Promise<Stream> {
    const credentials = await this.#endpoint.credentials();
    if (this.#closed) throw new Error('the client is closed');
    const head = {
      method,
      path: this.#route.url.pathname.replace(/\/$/, '') + path,
      headers: { ...credentials.headers, ...headers },
    };
    return this.#http1?.open(head, credentials.tls) ?? this.#openHttp2(head, credentials.tls, isBulk);
  }

  close(): void {
    this.#closed = true;
    this.#http1?.close();
    for (const { session } of this.#connections) session.destroy();
  }

  #openHttp2({ method, path, headers }: RequestHead, tls: TlsSettings, isBulk: boolean): Stream {
    const connection = this.#reusable(tls, isBulk) ?? this.#connect(tls, isBulk);
    const stream = connection.session.request(
      { ':method': method, ':path': path, ...headers },
      { endStream: method === 'GET' },
    );
    connection.streams += 1;
    stream.once('close', () => {
      connection.streams -= 1;
      connection.linger?.refresh();
    });
    return stream;
  }

  #reusable({ cert = '' }: TlsSettings, isBulk: boolean): Connection | undefined {
    for (const connection of this.#connections) {
      const { session, streams } = connection;
      // The server checks the certificate at each request, and a connection cannot change its own.
      if (connection.cert !== cert) session.close();
      if (isBulk !== (connection.linger !== undefined)) continue;
      if (session.closed || session.destroyed) continue;
      const allowed = session.remoteSettings.maxConcurrentStreams ?? Infinity;
      if (streams === 0 || streams < Math.min(allowed, STREAMS_PER_CONNECTION)) return connection;
    }
    return undefined;
  }

  #connect(tls: TlsSettings, isBulk: boolean): Connection {
    const socket = dial(this.#route, tls, ['h2', 'http/1.1']);
    // This runs before the session sends anything, so the requests that wait for it can safely be sent again.
    socket.once('secureConnect', () => {
      if (socket.alpnProtocol === 'h2') return;
      this.#http1 ??= new Http1Connections(this.#route);
      session.destroy(new RequestRefused('the server does not speak HTTP/2'));
    });
    const session = http2.connect(this.#route.url.origin, {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: RECEIVE_WINDOW_BYTES / 4 },
    });
    const connection: Connection = { session, streams: 0, cert: tls.cert ?? '' };
    const closeIfIdle = (): void => {
      if (connection.streams === 0) session.destroy();
    };
    if (isBulk) connection.linger = this.clock.after(BULK_LINGER_MS, closeIfIdle, { ref: false });
    this.#connections.add(connection);
    const pinging = this.#pingWhileOpen(session);
    session.once('connect', () => {
      if (!session.destroyed) session.setLocalWindowSize(RECEIVE_WINDOW_BYTES);
    });
    // Each open stream gets the same error, and its caller reports it.
    session.on('error', () => undefined);
    session.once('close', () => {
      pinging.cancel();
      this.#connections.delete(connection);
    });
    return connection;
  }

  /** A dead peer or a dropped route closes nothing, and would stall every watch unnoticed. */
  #pingWhileOpen(session: http2.ClientHttp2Session): Timer {
    let answered = true;
    const ping = (): void => {
      if (session.destroyed) return;
      if (!answered) {
        const cause = session.closed
          ? new ConnectionRetired('the server retired the connection')
          : new Error('the connection went silent');
        session.destroy(cause);
        return;
      }
      answered = false;
      // After a GOAWAY no ping can be sent. Its requests get one more interval to finish.
      if (session.closed) return;
      if (!session.connecting) session.ping((error) => (answered = !error));
      else session.once('connect', () => (answered = true));
    };
    return this.clock.every(this.#pingIntervalMs, ping, { ref: false });
  }
}
