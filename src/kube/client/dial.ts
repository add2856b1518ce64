// Opens a TLS connection to an API server, and verifies it as kubectl does.
import { isIP } from 'node:net';
import { Duplex, PassThrough } from 'node:stream';
import tls, { type ConnectionOptions, type TLSSocket } from 'node:tls';
import { messageOf } from '../../util/errors.ts';
import { addressOf, type Address } from './address.ts';
import { openTunnel } from './proxy.ts';

export interface TlsSettings {
  ca?: string | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  /** The name or address that the server's certificate must have, if it is not the one in its URL. */
  servername?: string | undefined;
  rejectUnauthorized?: boolean;
}

export interface Route {
  url: URL;
  proxy: URL | undefined;
}

const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g;
/** HTTP/1.1 has no ping, so there the kernel's probes find a peer that has gone silent. */
export const PROBE_AFTER_MS = 15_000;

export function dial({ url, proxy }: Route, settings: TlsSettings, protocols: string[]): TLSSocket {
  const address = addressOf(url);
  const name = (settings.servername || address.host).replace(/\.$/, '');
  const options: ConnectionOptions = {
    ...settings,
    ...address,
    // Given a whole bundle, Node would ignore all that follows a certificate which it cannot read.
    ca: settings.ca?.match(CERTIFICATE) ?? settings.ca,
    // Every certificate in the bundle is trusted, an intermediate CA or the server's own too.
    allowPartialTrustChain: true,
    // TLS has no way to ask for an address by name.
    servername: isIP(name) ? undefined : name,
    checkServerIdentity: (_host, certificate) => tls.checkServerIdentity(name, certificate),
    ALPNProtocols: protocols,
  };
  return proxy ? dialThrough(proxy, address, options) : tls.connect(options);
}

/** HTTP/2 needs its socket at once, so TLS starts on a pair of pipes that are joined to the tunnel later. */
function dialThrough(proxy: URL, target: Address, options: ConnectionOptions): TLSSocket {
  const [readable, writable] = [new PassThrough(), new PassThrough()];
  const socket = tls.connect({ ...options, socket: Duplex.from({ readable, writable }) });
  // Closing the socket aborts the pipes, which report that as an error when nobody listens any more.
  socket.on('error', () => undefined);
  const closed = new AbortController();
  socket.once('close', () => closed.abort());
  const fail = (error: unknown): void => {
    socket.destroy(new Error(`the proxy at ${proxy.host} failed: ${messageOf(error)}`));
  };
  openTunnel(proxy, target, { ca: options.ca, signal: closed.signal }).then((tunnel) => {
    tunnel.on('error', fail).setKeepAlive(true, PROBE_AFTER_MS).setNoDelay();
    if (closed.signal.aborted) tunnel.destroy();
    socket.once('close', () => tunnel.destroy());
    writable.pipe(tunnel).pipe(readable);
  }, fail);
  return socket;
}
