import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { inlineEndpoint } from '../../../src/kube/kubeconfig/inline.ts';
import { manifest, Namespaces } from '../../../src/kube/objects/resources.ts';
import { namedClient } from '../../../src/sandbox/servers/clients.ts';
import type { Cluster } from '../../../src/sandbox/servers/cluster.ts';
import { Authority } from '../../../src/sandbox/servers/pki.ts';
import { freePort, Program } from '../../../src/sandbox/servers/processes.ts';
import { Writes, type GuestSpec } from './control.ts';

/** Stand-ins for guests' API servers, for fleets too large for real ones. All live in one other process. */
export class LightGuests {
  readonly #url: string;
  readonly #program: Program;

  private constructor(port: number) {
    const script = fileURLToPath(new URL('server.ts', import.meta.url));
    this.#url = `http://127.0.0.1:${port}`;
    this.#program = new Program(process.execPath, [...process.execArgv, script, String(port)], {
      name: 'light guests',
    });
  }

  static async start(): Promise<LightGuests> {
    const guests = new LightGuests(await freePort());
    await guests.#program.waitUntil(() => guests.writes());
    return guests;
  }

  /** A guest with its own origin, CA and token issuer. It has only the members of a Cluster that are set here. */
  async add(name: string): Promise<Cluster> {
    const authority = await Authority.create(`${name}-ca`);
    const keys = generateKeyPairSync('ec', { namedCurve: 'P-256' });
    const spec: GuestSpec = {
      port: await freePort(),
      tls: { ca: authority.cert, ...(await authority.issueServer()) },
      issuer: `https://oidc.sandbox.invalid/${randomUUID()}`,
      tokenKey: keys.privateKey.export({ type: 'pkcs8', format: 'pem' }).toString(),
    };
    await this.#ask('PUT', name, spec);

    const server = `https://127.0.0.1:${spec.port}`;
    const admin = await authority.issueClient('system:admin', ['system:masters']);
    const access = { server, ca: authority.cert, ...admin };
    const client = namedClient('sandbox', inlineEndpoint(access));
    const guest: Partial<Cluster> = {
      name,
      server,
      authority,
      access,
      client,
      issuer: { url: spec.issuer, key: keys.publicKey },
      accessAs: () => Promise.resolve(access),
      accessAsUser: () => Promise.resolve(access),
      async ensureNamespace(namespace) {
        await client.apply(manifest(Namespaces, { name: namespace }));
      },
      async apply(objects) {
        if (typeof objects === 'string') throw new Error('a light guest takes objects, not YAML');
        for (const object of objects) await client.apply(object);
      },
      close: async () => {
        client.close();
        await this.#ask('DELETE', name);
      },
    };
    return guest as Cluster;
  }

  async writes(): Promise<string[]> {
    return Writes.parse(await this.#ask('GET', 'writes'));
  }

  async close(): Promise<void> {
    await this.#program.kill();
  }

  async #ask(method: string, path: string, body?: object): Promise<unknown> {
    if (!this.#program.running) throw this.#program.failure('exited');
    const response = await fetch(`${this.#url}/${path}`, { method, body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`the light guests refuse ${method} ${path}: ${await response.text()}`);
    return response.json();
  }
}
