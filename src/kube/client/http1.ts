// For a server without HTTP/2, such as some load balancers and `kubectl proxy`. Each watch then needs a connection.
import { EventEmitter } from 'node:events';
import http from 'node:http';
import { constants } from 'node:http2';
import https from 'node:https';
import { dial, PROBE_AFTER_MS, type Route, type TlsSettings } from './dial.ts';
import { RequestRefused, type RequestHead, type Stream } from './stream.ts';

/** Idle connections are closed before a front end is likely to, since a request that crosses its close is lost. */
const POOLING = { keepAlive: true, maxFreeSockets: 4, timeout: 4000 };

/** HTTP/1.1 connections to one server. */
export class Http1Connections {
  readonly #url: URL;
  readonly #agent: http.Agent;
  #tls: TlsSettings = {};

  constructor(route: Route) {
    this.#url = route.url;
    const createConnection = (): unknown => dial(route, this.#tls, ['http/1.1']);
    this.#agent = this.#isSecure
      ? Object.assign(new https.Agent(POOLING), { createConnection })
      : new http.Agent(POOLING);
  }

  open(head: RequestHead, tls: TlsSettings): Stream {
    this.#tls = tls;
    // The agent reuses a connection only for the same client certificate.
    const options = { ...head, agent: this.#agent, cert: tls.cert };
    const request = (this.#isSecure ? https : http).request(this.#url.origin, options);
    request.setSocketKeepAlive(true, PROBE_AFTER_MS);
    request.setNoDelay(true);
    const stream = new Http1Stream(request);
    if (head.method === 'GET') request.end();
    return stream;
  }

  close(): void {
    this.#agent.destroy();
  }

  get #isSecure(): boolean {
    return this.#url.protocol === 'https:';
  }
}

/** Gives an HTTP/1.1 request the events of an HTTP/2 stream. */
class Http1Stream extends EventEmitter implements Stream {
  rstCode = 0;
  readonly sentHeaders: http.OutgoingHttpHeaders;
  readonly #request: http.ClientRequest;
  #response: http.IncomingMessage | undefined;

  constructor(request: http.ClientRequest) {
    super();
    this.#request = request;
    this.sentHeaders = request.getHeaders();
    request.on('response', (response) => this.#read(response));
    request.on('error', (error) => {
      // The server may have closed an idle connection just as we used it. A write might have been read all the same.
      const mayRepeat = request.reusedSocket && request.method === 'GET' && !this.#response;
      this.emit('error', mayRepeat ? new RequestRefused(error.message) : error);
    });
    request.on('close', () => {
      if (!this.#response) this.emit('close');
    });
  }

  end(payload = ''): void {
    // Node would send the body of a DELETE without its length, and the server would ignore it.
    this.#request.setHeader('content-length', Buffer.byteLength(payload)).end(payload);
  }

  pause(): void {
    this.#response?.pause();
  }

  resume(): void {
    this.#response?.resume();
  }

  close(): void {
    this.#request.destroy();
  }

  #read(response: http.IncomingMessage): void {
    this.#response = response;
    response.on('close', () => {
      if (!response.readableEnded) this.rstCode = constants.NGHTTP2_CANCEL;
      this.emit('close');
    });
    this.emit('response', { ...response.headers, ':status': response.statusCode });
    response.on('data', (chunk: Buffer) => this.emit('data', chunk));
  }
}
