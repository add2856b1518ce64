import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { freePort } from '../../src/sandbox/servers/processes.ts';

/** A route to a loopback server that a test can cut. */
export interface Relay {
  url: string;
  /** Holds back all traffic and closes nothing, as a network partition does. */
  cut(): void;
  mend(): void;
  /** Holds back the open connections for good, as a firewall that has forgotten them does. New ones work. */
  strand(): void;
  /** Whether traffic is being held back. */
  isHolding(): boolean;
  /** Closes every connection. */
  reset(): void;
  /** How many have been opened. */
  connections(): number;
  openConnections(): number;
  close(): void;
}

export async function startRelay(target: string): Promise<Relay> {
  const url = new URL(target);
  const targetPort = Number(url.port);
  const sockets = new Set<Socket>();
  const stranded = new WeakSet<Socket>();
  let isCut = false;

  const forward = (from: Socket, to: Socket): void => {
    sockets.add(from.setNoDelay());
    from.on('data', (chunk) => to.write(chunk));
    from.on('error', () => undefined).on('close', () => to.destroy());
    if (isCut) from.pause();
  };
  const server = createServer((near) => {
    const far = connect(targetPort, '127.0.0.1');
    forward(near, far);
    forward(far, near);
  });
  const reset = (): void => {
    for (const socket of sockets) socket.destroy();
  };
  url.port = String(await freePort());
  await once(server.listen(Number(url.port), '127.0.0.1'), 'listening');

  return {
    url: url.origin,
    connections: () => sockets.size / 2,
    openConnections: () => [...sockets].filter((socket) => !socket.destroyed).length / 2,
    cut() {
      isCut = true;
      for (const socket of sockets) socket.pause();
    },
    mend() {
      isCut = false;
      for (const socket of sockets) if (!stranded.has(socket)) socket.resume();
    },
    strand() {
      // Those of an earlier call would pass for traffic that this one holds back.
      for (const socket of sockets) {
        if (stranded.has(socket)) socket.destroy();
        else stranded.add(socket.pause());
      }
    },
    isHolding: () => [...sockets].some((socket) => !socket.destroyed && socket.readableLength > 0),
    reset,
    close() {
      server.close();
      reset();
    },
  };
}
