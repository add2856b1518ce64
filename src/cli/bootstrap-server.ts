import { once } from 'node:events';
import { bootstrapServer, type ServerOptions } from '../providers/azure/bootstrap/server.ts';
import { log } from '../util/log.ts';
import { hostAndPort } from './flags.ts';

export async function serveBootstrap(flags: ServerOptions & { listen: string }): Promise<void> {
  const { listen, ...options } = flags;
  const { host, port } = hostAndPort(listen);
  if (host !== '127.0.0.1' && host !== '::1') {
    throw new Error('--listen must be on 127.0.0.1 or [::1]: requests and replies hold tokens in clear text');
  }
  const server = bootstrapServer(options);
  await once(server.listen(port, host), 'listening');
  log.info({ listen }, 'serving the node bootstrapping API');
  await Promise.race([once(process, 'SIGTERM'), once(process, 'SIGINT')]);
  await once(server.close(), 'close');
}
