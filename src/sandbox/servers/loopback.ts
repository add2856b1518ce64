import { once } from 'node:events';
import type { Server } from 'node:http';
import { isIPv4 } from 'node:net';
import { freePort } from './processes.ts';

/** Resolves to `host:port`. */
export async function listenOnLoopback(server: Server, port?: number): Promise<string> {
  port ??= await freePort();
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return `127.0.0.1:${port}`;
}

export function closeServer(server: Server): void {
  server.close();
  server.closeAllConnections();
}

export function isLoopback(address: string): boolean {
  return isIPv4(address) && address.startsWith('127.');
}

/** Stand-ins follow addresses that they read from objects, and must never leave this machine. */
export function requireLoopback(url: string): string {
  const { hostname } = new URL(url);
  if (hostname !== 'localhost' && !isLoopback(hostname))
    throw new Error(`${hostname} is outside the sandbox`);
  return url;
}
