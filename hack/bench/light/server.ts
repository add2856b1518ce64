// The process that serves every light guest, each on a loopback port of its own. Its argument is its control port.
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import { createSecureServer, type Http2Session } from 'node:http2';
import { json } from 'node:stream/consumers';
import { messageOf } from '../../../src/util/errors.ts';
import { GuestApi } from './api.ts';
import { GuestSpec } from './control.ts';

const operatorWrites: string[] = [];
const stops = new Map<string, () => void>();

/** Resolves to the function that ends it. */
async function startGuest(spec: GuestSpec): Promise<() => void> {
  const api = new GuestApi(spec, operatorWrites);
  const sessions = new Set<Http2Session>();
  const server = createSecureServer(
    { ...spec.tls, requestCert: true, rejectUnauthorized: true },
    (request, response) => void api.serve(request, response),
  );
  server.on('session', (session) => {
    sessions.add(session);
    session.once('close', () => sessions.delete(session));
  });
  await once(server.listen(spec.port, '127.0.0.1'), 'listening');
  return () => {
    server.close();
    for (const session of sessions) session.destroy();
  };
}

async function obey(request: IncomingMessage): Promise<unknown> {
  const { method, url = '' } = request;
  if (method === 'GET') return operatorWrites;
  stops.get(url)?.();
  stops.delete(url);
  if (method === 'PUT') stops.set(url, await startGuest(GuestSpec.parse(await json(request))));
  return {};
}

const control = createServer({ keepAliveTimeout: 0 }, (request, response) => {
  obey(request).then(
    (answer) => response.end(JSON.stringify(answer)),
    (error: unknown) => response.writeHead(500).end(messageOf(error)),
  );
});
control.listen(Number(process.argv[2]), '127.0.0.1');
