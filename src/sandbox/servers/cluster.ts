import { createPublicKey, randomUUID, type KeyObject } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import type { KubeClient } from '../../kube/client/client.ts';
import { ConnectionPool, type Endpoint } from '../../kube/client/connections.ts';
import { exchange } from '../../kube/client/exchange.ts';
import { inlineEndpoint, type InlineKubeconfig } from '../../kube/kubeconfig/inline.ts';
import { Conditions, isTrue } from '../../kube/objects/metadata.ts';
import {
  Crds,
  manifest,
  Namespaces,
  pathOf,
  ServiceAccounts,
  type Manifest,
  type Ref,
} from '../../kube/objects/resources.ts';
import { readYamlDocuments } from '../../util/yaml.ts';
import { nodeAccessFiles } from '../nodes/api-server.ts';
import { keptIdentity, keptPort, type ClusterIdentity } from '../state/identity.ts';
import { Records, replaceFile } from '../state/records.ts';
import { apiServerArgs } from './api-server-args.ts';
import { AUDIT_POLICY, readWrites, type Write, type WriteFilter } from './audit.ts';
import { kubeconfigText, namedClient } from './clients.ts';
import { startEtcd, type Etcd } from './etcd.ts';
import { Authority } from './pki.ts';
import { freePort, Program, run, scratchFolder } from './processes.ts';
import { ensureTools, type Tools } from './tools.ts';
import { waitFor } from './wait.ts';

export interface ClusterOptions {
  name?: string;
  /** A store to share. Without one, the cluster runs its own. */
  etcd?: Etcd;
  /** Also run the CSR signer, garbage collector, and namespace and disruption controllers. */
  controllers?: boolean;
  /** Further names for the serving certificate. */
  hosts?: string[];
  apiServerArgs?: string[];
  /** The loopback address to listen on. Default: 127.0.0.1. */
  address?: string | undefined;
  /** Keeps the CA, keys, port and admin kubeconfig. With the same `etcd` data, it is the same cluster again. */
  records?: Records | undefined;
  /** The socket through which container nodes are reached. */
  nodeProxy?: string | undefined;
}

interface Parts {
  tools: Tools;
  etcd: Etcd;
  records: Records;
  identity: ClusterIdentity;
  access: InlineKubeconfig;
}

const CONTROLLERS = ['csrsigning', 'garbagecollector', 'namespace', 'disruption', 'clusterrole-aggregation'];

const Token = z.object({ status: z.object({ token: z.string() }) });
const CrdStatus = z.object({ status: z.object({ conditions: Conditions }) });
const AnyManifest = z.looseObject({
  apiVersion: z.string(),
  kind: z.string(),
  metadata: z.looseObject({ name: z.string() }),
});

export function parseManifests(yaml: string): Manifest[] {
  return z.array(AnyManifest).parse(readYamlDocuments(yaml));
}

async function adminAccess(authority: Authority, host: string, port: number): Promise<InlineKubeconfig> {
  const admin = await authority.issueClient('sandbox-admin', ['system:masters']);
  return { server: `https://${host}:${port}`, ca: authority.cert, ...admin };
}

/** A real control plane on loopback. */
export class Cluster {
  readonly name: string;
  /** Signs the kubelets' certificates, and all others until `move` brings a new CA. */
  readonly authority: Authority;
  /** The address and credentials behind `client` and `kubeconfig`: user `sandbox-admin`. */
  access: InlineKubeconfig;
  readonly client: KubeClient;
  /** The path of an admin's kubeconfig. */
  readonly kubeconfig: string;
  /** The issuer of service account tokens, and the public key that verifies them. */
  readonly issuer: { url: string; key: KeyObject };
  readonly #options: ClusterOptions;
  readonly #parts: Parts;
  readonly #folder: string;
  readonly #endpoint: Endpoint;
  #userAuthority: Authority;
  #apiServer: Program | undefined;
  #controllers: Program | undefined;

  private constructor(options: ClusterOptions, parts: Parts) {
    this.#options = options;
    this.#parts = parts;
    this.name = options.name ?? 'cluster';
    this.#folder = scratchFolder(this.name);
    const { id, tokenKey, authority } = parts.identity;
    this.authority = this.#userAuthority = authority;
    this.access = parts.access;
    this.#endpoint = inlineEndpoint(this.access);
    this.client = namedClient('sandbox', this.#endpoint);
    this.kubeconfig = join(parts.records.folder, 'kubeconfig');

    this.issuer = { url: `https://oidc.sandbox.invalid/${id}`, key: createPublicKey(tokenKey) };
    this.#write('tokens.key', tokenKey);
    this.#write('ca.crt', this.authority.cert);
    this.#write('ca.key', this.authority.key);
    this.#write('audit-policy.json', JSON.stringify(AUDIT_POLICY));
  }

  /** Resolves once the cluster is ready. */
  static async create(options: ClusterOptions = {}): Promise<Cluster> {
    const tools = await ensureTools();
    const { name = 'cluster', address = '127.0.0.1', records = new Records(scratchFolder(name)) } = options;
    const identity = await keptIdentity(records, name);
    const access = await adminAccess(identity.authority, address, await keptPort(records, address));
    const etcd = options.etcd ?? (await startEtcd());
    const cluster = new Cluster(options, { tools, etcd, records, identity, access });
    try {
      await cluster.#writeCredentials();
      await cluster.start();
    } catch (error) {
      await cluster.close();
      throw error;
    }
    return cluster;
  }

  get server(): string {
    return this.access.server;
  }

  /** The path of the audit log, which has a line of JSON for each write request. */
  get auditLog(): string {
    return join(this.#folder, 'audit.log');
  }

  /** Starts again after `stop`, on the same port and with the same data. */
  async start(): Promise<void> {
    if (this.#apiServer?.running) return;
    this.#apiServer = this.#run('kube-apiserver', this.#apiServerArgs());
    await this.#apiServer.waitUntil(() => this.#isReady());
    if (this.#options.controllers || this.#controllers) await this.restartControllers();
  }

  /** Ends the servers at once, as a crash would. */
  async stop(): Promise<void> {
    await Promise.all([this.#controllers?.kill(), this.#apiServer?.kill()]);
  }

  /** Restarts on another port. A new CA signs for the server and its users, while nodes keep to the first. */
  async move({ newAuthority = false } = {}): Promise<void> {
    await this.stop();
    if (newAuthority) this.#userAuthority = await Authority.create(`${this.name}-ca-${randomUUID()}`);
    const host = new URL(this.server).hostname;
    this.access = await adminAccess(this.#userAuthority, host, await freePort({ host }));
    Object.assign(this.#endpoint, inlineEndpoint(this.access));
    await this.#writeCredentials();
    await this.start();
  }

  async close(): Promise<void> {
    this.client.close();
    await this.stop();
    if (!this.#options.etcd) await this.#parts.etcd.stop();
  }

  /** Starts the controllers afresh. Left alone, the garbage collector takes up to 30 s to see a new CRD. */
  async restartControllers(): Promise<void> {
    await this.#controllers?.kill();
    this.#controllers = this.#run('kube-controller-manager', [
      `--kubeconfig=${this.kubeconfig}`,
      `--controllers=${CONTROLLERS.join(',')}`,
      '--cluster-signing-cert-file=ca.crt',
      '--cluster-signing-key-file=ca.key',
      '--leader-elect=false',
      '--secure-port=0',
      '--kube-api-qps=1000',
      '--kube-api-burst=1000',
    ]);
  }

  logs(): string {
    return `${this.#apiServer?.logs() ?? ''}${this.#controllers?.logs() ?? ''}`;
  }

  /** Resolves to kubectl's output, or rejects with its error. */
  kubectl(args: string[], stdin?: string): Promise<string> {
    const common = [`--kubeconfig=${this.kubeconfig}`, `--cache-dir=${join(this.#folder, 'kubectl')}`];
    return run(this.#parts.tools.kubectl, [...common, ...args], { stdin });
  }

  /** Applies objects, or a YAML stream: first the CRDs, until they are served, then the rest in order. */
  async apply(objects: Manifest[] | string): Promise<void> {
    const all = typeof objects === 'string' ? parseManifests(objects) : objects;
    await Promise.all(all.filter(({ kind }) => kind === Crds.kind).map((crd) => this.#install(crd)));
    for (const object of all.filter(({ kind }) => kind !== Crds.kind)) await this.client.apply(object);
  }

  async ensureNamespace(name: string): Promise<void> {
    await this.client.apply(manifest(Namespaces, { name }));
  }

  /** A token of an existing service account. */
  async token(
    account: Ref,
    spec: { audiences?: string[]; expirationSeconds?: number } = {},
  ): Promise<string> {
    const body = { spec: { expirationSeconds: 30 * 24 * 60 * 60, ...spec } };
    const answer = await this.client.request('POST', pathOf(ServiceAccounts, account, 'token'), body);
    return Token.parse(answer).status.token;
  }

  /** The address and a token of an existing service account. */
  async accessAs(account: Ref): Promise<InlineKubeconfig> {
    return { server: this.server, ca: this.access.ca, token: await this.token(account) };
  }

  /** The address and a certificate of any user. */
  async accessAsUser(user: string, groups: string[] = []): Promise<InlineKubeconfig> {
    return { ...this.access, ...(await this.#userAuthority.issueClient(user, groups)) };
  }

  /** Writes a kubeconfig, and returns its path. */
  kubeconfigFor(access: InlineKubeconfig): string {
    return this.#write(`kubeconfig-${randomUUID()}`, kubeconfigText(access));
  }

  /** The write requests so far, oldest first. The operator's have `userAgent: 'autoprovision'`. */
  writes(filter: WriteFilter = {}): Promise<Write[]> {
    return readWrites(this.auditLog, filter);
  }

  async #writeCredentials(): Promise<void> {
    const { hosts = [], nodeProxy } = this.#options;
    const serving = await this.#userAuthority.issueServer([new URL(this.server).hostname, ...hosts]);
    const files = {
      'serving.crt': serving.cert,
      'serving.key': serving.key,
      'client-cas.crt': [...new Set([this.authority.cert, this.#userAuthority.cert])].join(''),
      ...(nodeProxy && (await nodeAccessFiles(this.authority, nodeProxy))),
    };
    for (const [name, text] of Object.entries(files)) this.#write(name, text);
    replaceFile(this.kubeconfig, kubeconfigText(this.access));
  }

  async #install(crd: Manifest): Promise<void> {
    await this.client.apply(crd);
    await waitFor(`CRD ${crd.metadata.name}`, async () => {
      const current = await this.client.get(Crds, crd.metadata, CrdStatus);
      return current && isTrue(current.status.conditions, 'Established');
    });
  }

  async #isReady(): Promise<boolean> {
    // /readyz answers in plain text, which the client does not read.
    const pool = new ConnectionPool(inlineEndpoint(this.access));
    const request = { method: 'GET', path: '/readyz', timeoutMs: 5000 } as const;
    await exchange(pool, request, () => undefined).finally(() => pool.close());
    return Boolean(await this.client.get(Namespaces, { name: 'default' }, z.unknown()));
  }

  #apiServerArgs(): string[] {
    const usual = apiServerArgs({
      server: this.server,
      etcdUrl: this.#parts.etcd.url,
      id: this.#parts.identity.id,
      issuerUrl: this.issuer.url,
      reachesNodes: Boolean(this.#options.nodeProxy),
    });
    return [...usual, ...(this.#options.apiServerArgs ?? [])];
  }

  #run(tool: keyof Tools, args: string[]): Program {
    // Collecting garbage less often trades memory for a quicker start.
    return new Program(this.#parts.tools[tool], args, { cwd: this.#folder, env: { GOGC: '300' } });
  }

  #write(name: string, text: string): string {
    const path = join(this.#folder, name);
    writeFileSync(path, text, { mode: 0o600 });
    return path;
  }
}
