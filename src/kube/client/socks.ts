// Loaded only for a kubeconfig with a SOCKS proxy.
import type { Socket } from 'node:net';
import { SocksClient } from 'socks';
import { addressOf, type Address } from './address.ts';

const DEFAULT_PORT = 1080;

export async function socksTunnel(proxy: URL, destination: Address): Promise<Socket> {
  const login = { userId: decodeURIComponent(proxy.username), password: decodeURIComponent(proxy.password) };
  const { socket } = await SocksClient.createConnection({
    command: 'connect',
    proxy: { type: 5, ...addressOf(proxy, DEFAULT_PORT), ...login },
    destination,
  });
  return socket;
}
