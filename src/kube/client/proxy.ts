// Which proxy leads to an API server, by kubectl's rules, and the tunnel through it.
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import ipaddr from 'ipaddr.js';
import { addressOf, type Address } from './address.ts';

export const PROXY_PROTOCOLS = ['http:', 'https:', 'socks5:'];

/** Not `proxy-from-env`, since a cluster's NO_PROXY lists address ranges and bare domains, which only Go's rules match. */
export function proxyFromEnvironment(server: string, env = process.env): URL | undefined {
  const proxy = env.HTTPS_PROXY || env.https_proxy;
  if (!proxy || !server.startsWith('https:')) return undefined;
  const address = addressOf(new URL(server));
  const exceptions = (env.NO_PROXY || env.no_proxy || '').toLowerCase().split(',');
  if (isLocal(address.host) || exceptions.some((entry) => isExcepted(address, entry.trim())))
    return undefined;
  // Node's own error would quote the URL, which may hold a password.
  const url = proxy.includes('://') ? proxy : `http://${proxy}`;
  if (!URL.canParse(url)) throw new Error('HTTPS_PROXY is not a URL');
  return new URL(url);
}

/** No proxy outside could reach loopback, or a Service of the cluster that we run in. */
function isLocal(host: string): boolean {
  if (ipaddr.isValid(host)) return ipaddr.process(host).range() === 'loopback';
  return host === 'localhost' || host.endsWith('.svc') || host.endsWith('.svc.cluster.local');
}

function isExcepted({ host, port }: Address, entry: string): boolean {
  if (entry === '*') return true;
  if (ipaddr.isValidCIDR(entry)) {
    const [range, bits] = ipaddr.parseCIDR(entry);
    const ip = ipaddr.isValid(host) ? ipaddr.parse(host) : undefined;
    return ip?.kind() === range.kind() && ip.match(range, bits);
  }
  const name = entry.replace(new RegExp(`:${port}$`), '').replace(/^\[|\]$|^\*(?=\.)/g, '');
  if (!name) return false;
  return name.startsWith('.') ? host.endsWith(name) : host === name || host.endsWith(`.${name}`);
}

/** Resolves to a socket that the proxy has connected to the target. `ca` verifies a proxy that itself speaks TLS. */
export async function openTunnel(
  proxy: URL,
  target: Address,
  options: Pick<https.RequestOptions, 'ca' | 'signal'>,
): Promise<Socket> {
  if (proxy.protocol !== 'socks5:') return httpTunnel(proxy, target, options);
  return (await import('./socks.ts')).socksTunnel(proxy, target);
}

async function httpTunnel(
  proxy: URL,
  { host, port }: Address,
  options: https.RequestOptions,
): Promise<Socket> {
  const authority = `${host.includes(':') ? `[${host}]` : host}:${port}`;
  const login = Buffer.from(`${decodeURIComponent(proxy.username)}:${decodeURIComponent(proxy.password)}`);
  const headers = { ...(proxy.username && { 'proxy-authorization': `Basic ${login.toString('base64')}` }) };
  const request = (proxy.protocol === 'https:' ? https : http).request(proxy.origin, {
    ...options,
    method: 'CONNECT',
    path: authority,
    headers,
    agent: false,
  });
  // Set only now, or Node would verify the proxy's certificate against this name.
  request.setHeader('host', authority).end();
  const [{ statusCode }, socket] = (await once(request, 'connect')) as [http.IncomingMessage, Socket];
  if (statusCode === 200) return socket;
  socket.destroy();
  throw new Error(`it answered with HTTP status ${statusCode ?? 0}`);
}
