import { createServer as createHttpServer } from 'node:http';
import { connect, createServer } from 'node:net';
import { CONTROL_SOCKET, execute, requireOwnNamespaces, splice } from './inside.ts';
import { GATEWAY, isNodeAddress, SUBNET } from './subnet.ts';

/**
 * Holds the nodes' network namespace and its bridge. That has no route out: all that crosses its edge goes
 * through Unix sockets in the working folder.
 * - `PUT /PORT` on the control socket forwards that port of the gateway to `PORT.sock`.
 * - `CONNECT ADDRESS:PORT` on it reaches a node, as an API server would through Konnectivity.
 */
export function runGateway(): void {
  requireOwnNamespaces({ asInit: false });
  execute('ip', 'link', 'set', 'lo', 'up');
  // Left to itself, a bridge changes its MAC address as nodes come and go.
  execute('ip', 'link', 'add', SUBNET.bridge, 'address', '02:00:00:00:00:01', 'up', 'type', 'bridge');
  execute('ip', 'address', 'add', `${GATEWAY.address}/${SUBNET.prefix}`, 'dev', SUBNET.bridge);

  const control = createHttpServer(({ url = '' }, response) => {
    const port = Number(url.slice(1));
    createServer({ noDelay: true }, (client) => splice(client, connect(`${port}.sock`)))
      .on('error', (error) => response.writeHead(500).end(error.message))
      .listen(port, GATEWAY.address, () => response.end());
  });
  control.on('connect', ({ url = '' }, client) => {
    const [, host = '', port] = /^(.*):(\d{1,5})$/.exec(url) ?? [];
    if (!isNodeAddress(host) || Number(port) > 65_535) {
      client.on('error', () => undefined).end('HTTP/1.1 403 Forbidden\r\n\r\n');
      return;
    }
    const node = connect({ host, port: Number(port), noDelay: true });
    node.once('connect', () => client.write('HTTP/1.1 200 OK\r\n\r\n'));
    splice(client, node);
  });
  control.listen(CONTROL_SOCKET, () => console.log('ready'));
}
