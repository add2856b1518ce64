import { once } from 'node:events';
import { createServer } from 'node:http';

export async function serveProbes(
  address: { host: string | undefined; port: number },
  isReady: () => boolean,
): Promise<void> {
  const server = createServer((request, response) => {
    if (request.url === '/healthz') response.end('ok\n');
    else if (request.url !== '/readyz') response.writeHead(404).end('not found\n');
    else if (isReady()) response.end('ok\n');
    else response.writeHead(503).end('the management cluster has not been read yet\n');
  });
  await once(server.listen(address), 'listening');
}
