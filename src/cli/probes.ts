import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import { register } from 'prom-client';
import { messageOf } from '../util/errors.ts';
import { oneLine } from '../util/text.ts';

/** Serves /healthz, /readyz and /metrics. */
export async function serveProbes(
  address: { host: string | undefined; port: number },
  whyNotReady: () => string | undefined,
): Promise<void> {
  const server = createServer((request, response) => {
    const [path] = (request.url ?? '').split('?');
    if (path === '/metrics') void sendMetrics(response);
    else if (path === '/healthz') response.end('ok\n');
    else if (path === '/readyz') {
      const problem = whyNotReady();
      response.writeHead(problem ? 503 : 200).end(`${oneLine(problem ?? 'ok')}\n`);
    } else response.writeHead(404).end('not found\n');
  });
  await once(server.listen(address), 'listening');
}

async function sendMetrics(response: ServerResponse): Promise<void> {
  try {
    const text = await register.metrics();
    response.writeHead(200, { 'content-type': register.contentType }).end(text);
  } catch (error) {
    response.writeHead(500).end(`${messageOf(error)}\n`);
  }
}
