import { randomUUID } from 'node:crypto';
import { delimiter, join } from 'node:path';
import { freePort, Program, run, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { cacheFolder, condaEnvironment, installOnce } from '../../src/sandbox/servers/tools.ts';

const CONDA_PACKAGES = ['nodejs=24.16.0', 'postgresql=18.6'];
const SERVER_VERSION = '8.2.0';
const START_TIMEOUT_MS = 300_000;

/** A real Unleash server on PostgreSQL. It is AGPL, so it lives in the user's cache and is no dependency. */
export class UnleashServer {
  static readonly environment = 'production';
  /** The API root. */
  readonly url: string;
  readonly token = `default:${UnleashServer.environment}.${randomUUID()}`;
  readonly #adminToken = `*:*.${randomUUID()}`;
  readonly #command: [node: string, script: string];
  readonly #database: Database;
  #server: Program | undefined;

  private constructor(command: [string, string], database: Database, port: number) {
    this.#command = command;
    this.#database = database;
    this.url = `http://127.0.0.1:${port}/api`;
  }

  static async create(): Promise<UnleashServer> {
    const bin = await condaEnvironment(CONDA_PACKAGES);
    const script = await installServer(bin);
    const server = new UnleashServer([join(bin, 'node'), script], await startDatabase(bin), await freePort());
    await server.start();
    return server;
  }

  /** Starts again after `stop`, on the same port and with the same flags. */
  async start(): Promise<void> {
    const [node, script] = this.#command;
    const env = {
      NODE_ENV: 'production',
      TZ: 'UTC',
      HTTP_HOST: '127.0.0.1',
      HTTP_PORT: new URL(this.url).port,
      DATABASE_HOST: this.#database.socketFolder,
      DATABASE_NAME: 'postgres',
      DATABASE_USERNAME: 'unleash',
      DATABASE_SSL: 'false',
      CHECK_VERSION: 'false',
      SEND_TELEMETRY: 'false',
      INIT_BACKEND_API_TOKENS: this.token,
      INIT_ADMIN_API_TOKENS: this.#adminToken,
      UNLEASH_DEFAULT_ADMIN_USERNAME: 'admin',
      UNLEASH_DEFAULT_ADMIN_PASSWORD: randomUUID(),
    };
    this.#server = new Program(node, [script], { env, cwd: this.#database.socketFolder });
    await this.#server.waitUntil(() => this.admin('GET', 'projects'), START_TIMEOUT_MS);
  }

  async stop(): Promise<void> {
    await this.#server?.kill();
  }

  async close(): Promise<void> {
    await this.stop();
    await this.#database.program.stop();
  }

  /** Calls the admin API, as its console does. */
  async admin(method: string, path: string, body?: unknown): Promise<unknown> {
    const response = await fetch(`${this.url}/admin/${path}`, {
      method,
      headers: { authorization: this.#adminToken, 'content-type': 'application/json' },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return text ? JSON.parse(text) : undefined;
  }
}

async function installServer(bin: string): Promise<string> {
  const folder = join(cacheFolder(), `unleash-server-${SERVER_VERSION}`);
  await installOnce(folder, async () => {
    const options = ['--prefix', folder, '--ignore-scripts', '--no-audit', '--no-fund'];
    const env = { ...process.env, PATH: [bin, process.env.PATH].join(delimiter) };
    await run(join(bin, 'npm'), ['install', ...options, `unleash-server@${SERVER_VERSION}`], { env });
  });
  return join(folder, 'node_modules', 'unleash-server', 'dist', 'server.js');
}

interface Database {
  program: Program;
  socketFolder: string;
}

/** Listens only on a socket in a private folder, so it needs no password. */
async function startDatabase(bin: string): Promise<Database> {
  const socketFolder = scratchFolder('postgres');
  const data = join(socketFolder, 'data');
  const setup = ['--username=unleash', '--auth=trust', '--encoding=UTF8', '--no-locale', '--no-sync', data];
  await run(...withoutRoot(join(bin, 'initdb'), setup));
  const settings = ['-D', data, '-k', socketFolder, '-p', '5432', '--listen_addresses=', '--fsync=off'];
  const program = new Program(...withoutRoot(join(bin, 'postgres'), settings));
  await program.waitUntil(() => program.logs().includes('ready to accept connections'));
  return { program, socketFolder };
}

/** PostgreSQL refuses root, and another account cannot read root's cache. A user namespace meets both. */
function withoutRoot(command: string, args: string[]): [string, string[]] {
  if (process.getuid?.() !== 0) return [command, args];
  return ['unshare', ['--user', '--map-user=65534', '--map-group=65534', command, ...args]];
}
