import { once } from 'node:events';
import type { Server } from 'node:http';
import { freePort } from './processes.ts';

/** Resolves to `host:port`. */
export async function listenOnLoopback(server: Server): Promise<string> {
  const port = await freePort();
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return `127.0.0.1:${port}`;
}

export function closeServer(server: Server): void {
  server.close();
  server.closeAllConnections();
}

/** Stand-ins follow addresses that they read from objects, and must never leave this machine. */
export function requireLoopback(url: string): string {
  const { hostname } = new URL(url);
  if (!['127.0.0.1', 'localhost'].includes(hostname)) throw new Error(`${hostname} is outside the sandbox`);
  return url;
}
