// What can stand between a client and an API server: a front end that ends TLS, and proxies.
import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import https from 'node:https';
import net, { type AddressInfo } from 'node:net';
import { pipeline, type Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { onTestFinished } from 'vitest';
import type { Cluster } from '../../src/sandbox/servers/cluster.ts';

export interface FrontEndOptions extends http2.SecureServerOptions {
  protocol?: 'h2' | 'http/1.1' | 'plain';
  /** The Authorization header that it wants, in place of a client certificate. */
  authorization?: string;
  /** The path under which it serves the API. */
  prefix?: string;
}

type Request = http.IncomingMessage | http2.Http2ServerRequest;
type Response = http.ServerResponse | http2.Http2ServerResponse;

const FORWARDED = /^(accept|content-type|impersonate-.*)$/;

/** Listens on loopback until the test ends, and resolves to the port. */
async function listen(server: net.Server): Promise<number> {
  const sockets = new Set<net.Socket>();
  server.on('connection', (socket: net.Socket) => sockets.add(socket));
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return (server.address() as AddressInfo).port;
}

/** Lets in the clients that it can verify, and passes their requests on as the cluster's admin. */
export function frontEnd(cluster: Cluster, options: FrontEndOptions): Promise<number> {
  const { protocol = 'h2', authorization, prefix = '', ...tls } = options;
  const { server, ca, cert, key } = cluster.access;
  const forward = (request: Request, response: Response): void => {
    const { method, url = '' } = request;
    const isVerified = authorization
      ? request.headers.authorization === authorization
      : protocol === 'plain' || (request.socket as TLSSocket).authorized;
    if (!isVerified || !url.startsWith(prefix)) {
      response.statusCode = isVerified ? 404 : 401;
      response.end();
      return;
    }
    const headers = Object.fromEntries(
      Object.entries(request.headers).filter(([name]) => FORWARDED.test(name)),
    );
    // Node sends the body of a DELETE only if it is told how.
    if (method !== 'GET') headers['transfer-encoding'] = 'chunked';
    const far = https.request(
      server + url.slice(prefix.length),
      { method, headers, ca, cert, key },
      (answer) => {
        response.statusCode = answer.statusCode ?? 502;
        response.setHeader('content-type', answer.headers['content-type'] ?? '');
        (response as http.ServerResponse).flushHeaders();
        pipeline(answer, response, () => undefined);
      },
    );
    far.on('error', () => response.destroy());
    request.pipe(far);
  };
  if (protocol === 'plain') return listen(http.createServer(forward));
  const secure = { requestCert: true, rejectUnauthorized: false, ...tls };
  return listen(
    protocol === 'h2' ? http2.createSecureServer(secure, forward) : https.createServer(secure, forward),
  );
}

/** Whatever host a client asks a proxy for, it gets this port of loopback. */
function tunnel(client: Duplex, port: number): void {
  pipeline(client, net.connect(port, '127.0.0.1'), client, () => undefined);
}

/** An HTTP proxy that wants this `user:password`, if one is given. With `tls`, it is itself reached over TLS. */
export function connectProxy(port: number, login?: string, tls?: https.ServerOptions): Promise<number> {
  const server = tls ? https.createServer(tls) : http.createServer();
  server.on('connect', ({ headers }: http.IncomingMessage, client: Duplex) => {
    client.on('error', () => undefined);
    if (login && headers['proxy-authorization'] !== `Basic ${btoa(login)}`) {
      client.end('HTTP/1.1 407 Proxy Authentication Required\r\n\r\n');
      return;
    }
    client.write('HTTP/1.1 200 OK\r\n\r\n');
    tunnel(client, port);
  });
  return listen(server);
}

/** A SOCKS5 proxy without authentication, as `ssh -D` gives. */
export function socksProxy(port: number): Promise<number> {
  const serve = async (client: net.Socket): Promise<void> => {
    await once(client, 'data');
    client.write(Buffer.from([5, 0]));
    await once(client, 'data');
    client.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    tunnel(client, port);
  };
  return listen(net.createServer((client) => void serve(client).catch(() => client.destroy())));
}
