import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import { connect, createServer, type Server } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import * as z from 'zod';
import { requireLoopback } from '../servers/loopback.ts';
import { Program, run, scratchFolder, type ProgramOptions } from '../servers/processes.ts';
import type { Records } from '../state/records.ts';
import { commandFor, CONTROL_SOCKET, imageEnvironment, splice, type Image } from './inside.ts';
import { GATEWAY, SUBNET } from './subnet.ts';

const FIRST_PORT = 6443;
const NEW_NETWORK = ['--user', '--map-root-user', '--net'];
const NEW_MACHINE = [...NEW_NETWORK, '--mount', '--uts', '--ipc', '--pid', '--fork', '--kill-child'];

/** The nodes' network, as the sandbox drives it from outside. */
export class Network {
  /** An HTTP CONNECT proxy to the nodes. */
  readonly proxySocket: string;
  readonly #folder = scratchFolder('net');
  readonly #records: Records;
  readonly #env: NodeJS.ProcessEnv;
  readonly #gateway: Program;
  readonly #relays = new Map<number, { server: Server; url: () => string }>();
  #links = 0;

  private constructor(image: Image, records: Records) {
    this.#records = records;
    this.#env = imageEnvironment(image.debian);
    this.proxySocket = join(this.#folder, CONTROL_SOCKET);
    const options = { name: "the nodes' gateway", env: this.#env, cwd: this.#folder };
    this.#gateway = new Program('unshare', [...NEW_NETWORK, ...commandFor('gateway')], options);
  }

  static async start(image: Image, records: Records): Promise<Network> {
    const network = new Network(image, records);
    await network.#gateway.waitUntil(() => network.#gateway.logs().startsWith('ready'));
    return network;
  }

  async close(): Promise<void> {
    for (const { server } of this.#relays.values()) server.close();
    await this.#gateway.kill();
  }

  /**
   * Lets nodes reach a server on the host's loopback, and resolves to their `host:port` for it. As with a load
   * balancer, that stays the same for a name wherever the server moves, so nothing on a node's disk goes stale.
   */
  async expose(name: string, url: () => string): Promise<string> {
    const ports = this.#records.read('ports', z.array(z.string())) ?? [];
    if (!ports.includes(name)) ports.push(name);
    this.#records.write('ports', ports);
    const port = FIRST_PORT + ports.indexOf(name);
    const known = this.#relays.get(port);
    if (known) known.url = url;
    else await this.#relay(port, url);
    return `${GATEWAY.name}:${port}`;
  }

  /** Starts a node's entrypoint in namespaces of its own, nested in the network's. */
  startNode(options: ProgramOptions): Program {
    const args = [...this.#enter(), 'unshare', ...NEW_MACHINE, ...commandFor('node')];
    return new Program('nsenter', args, { ...options, env: this.#env });
  }

  /** Gives a node its eth0. The link goes when the node's namespace does. */
  async plugIn({ pid, running }: Program): Promise<void> {
    if (!running) return;
    this.#links += 1;
    const link = ['link', 'add', `node${this.#links}`, 'up', 'master', SUBNET.bridge, 'type', 'veth'];
    const peer = ['peer', 'name', 'eth0', 'netns', String(pid)];
    await run('nsenter', [...this.#enter(), 'ip', ...link, ...peer], { env: this.#env });
    // A machine that restarts on its old address has a new MAC address.
    await run('nsenter', [...this.#enter(), 'ip', 'neighbour', 'flush', 'dev', SUBNET.bridge], {
      env: this.#env,
    });
  }

  #enter(): string[] {
    // The id of a process that has ended may be another's by now.
    if (!this.#gateway.running) throw this.#gateway.failure('has ended');
    return [`--target=${this.#gateway.pid ?? ''}`, '--user', '--net', '--preserve-credentials'];
  }

  async #relay(port: number, url: () => string): Promise<void> {
    const relay = { url, server: createServer() };
    relay.server.on('connection', (client) => {
      const target = new URL(requireLoopback(relay.url()));
      splice(client, connect({ host: target.hostname, port: Number(target.port), noDelay: true }));
    });
    this.#relays.set(port, relay);
    await once(relay.server.listen(join(this.#folder, `${port}.sock`)), 'listening');

    const opening = request({ socketPath: this.proxySocket, method: 'PUT', path: `/${port}`, agent: false });
    const [response] = (await once(opening.end(), 'response')) as [IncomingMessage];
    const answer = await text(response);
    if (response.statusCode !== 200)
      throw new Error(`the nodes' gateway cannot open port ${port}: ${answer}`);
  }
}
