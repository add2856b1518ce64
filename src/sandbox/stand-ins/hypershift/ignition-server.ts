import { randomUUID } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { createServer, type Server } from 'node:https';
import * as z from 'zod';
import { base64 } from '../../../util/schemas.ts';
import { timestamp } from '../../../util/text.ts';
import { GATEWAY } from '../../nodes/subnet.ts';
import { closeServer, listenOnLoopback } from '../../servers/loopback.ts';
import { scratchFolder } from '../../servers/processes.ts';
import { keptAuthority, keptPort } from '../../state/identity.ts';
import { Records } from '../../state/records.ts';
import { BOOTSTRAP_KUBECONFIG, dataUrl, KUBELET_CONFIG, PAYLOAD_ARCH } from '../ignition.ts';
import { systemReserved } from './node-sizing.ts';
import { payloadArchOf } from './validation.ts';

/** One configuration of one NodePool. */
const PayloadSource = z.object({
  cluster: z.string(),
  pool: z.string(),
  hash: z.string(),
  release: z.string(),
  version: z.string(),
  configs: z.array(z.string()),
  kubelet: z.custom<object>((value) => typeof value === 'object'),
});
export type PayloadSource = z.infer<typeof PayloadSource>;

/** A payload, and the tokens that fetch it. */
const Grant = PayloadSource.extend({
  token: z.string(),
  oldToken: z.string().optional(),
  issuedAt: z.string(),
  /** The payload is served from this time on, in epoch milliseconds. */
  readyAt: z.number(),
  /** Set while the pool has moved on to another hash. */
  expiresAt: z.string().optional(),
  /** Of the pull secret as it was when the token Secret was created. It is never updated. */
  pullSecretHash: z.string().optional(),
  /** Why the server could not build the payload again after its restart. It then answers 511. */
  failure: z.string().optional(),
});
export type Grant = z.infer<typeof Grant>;

const RETIREMENT_MS = 2 * 3600_000;

/** A stand-in for HyperShift's ignition server. One serves every cluster. */
export class IgnitionServer {
  readonly ca: string;
  /** The node bootstrapper's kubeconfig, by hosted cluster. */
  readonly bootstrapKubeconfigs = new Map<string, string>();
  /** How long a new payload takes to generate. */
  payloadDelayMs = 0;
  endpoint = '';
  readonly #server: Server;
  readonly #kept: Records | undefined;
  #grants: Grant[];

  private constructor(ca: string, server: Server, kept: Records | undefined) {
    this.ca = ca;
    this.#kept = kept;
    this.#grants = kept?.read('grants', z.array(Grant)) ?? [];
    this.#server = server.on('request', (request, response) => {
      const [status, body] = this.#answer(request);
      response.writeHead(status).end(body);
    });
  }

  /** `kept` carries the CA, port and tokens over a restart, so that userdata stays as it was. */
  static async start(kept?: Records): Promise<IgnitionServer> {
    const records = kept ?? new Records(scratchFolder('ignition'));
    const authority = await keptAuthority(records, 'ignition-ca');
    const server = createServer(await authority.issueServer([GATEWAY.name]));
    const ignition = new IgnitionServer(authority.cert, server, kept);
    ignition.endpoint = await listenOnLoopback(server, await keptPort(records));
    return ignition;
  }

  close(): void {
    closeServer(this.#server);
  }

  grantsOf(pool: string): Grant[] {
    return this.#grants.filter((grant) => grant.pool === pool);
  }

  /** Makes this the pool's current payload. `pullSecretHash` counts only for a payload that is new. */
  grant(source: PayloadSource, pullSecretHash: string | undefined): Grant {
    let current = this.grantsOf(source.pool).find(({ hash }) => hash === source.hash);
    if (!current) {
      const readyAt = Date.now() + this.payloadDelayMs;
      current = { ...source, token: randomUUID(), issuedAt: timestamp(Date.now()), readyAt, pullSecretHash };
      this.#grants.push(current);
    }
    // The hash has the release's version but not its image, so the image can change under one token.
    current.release = source.release;
    current.expiresAt = undefined;
    this.#save();
    return current;
  }

  /** Gives the pool's payloads with any other hash two more hours. */
  retireExcept(pool: string, hash: string): void {
    for (const grant of this.grantsOf(pool)) {
      if (grant.hash !== hash) grant.expiresAt ??= timestamp(Date.now() + RETIREMENT_MS);
    }
    this.#save();
  }

  /** Ends all of a pool's tokens at once, or those of one hash. */
  revoke(pool: string, hash?: string): void {
    const isRevoked = (grant: Grant): boolean => grant.pool === pool && grant.hash === (hash ?? grant.hash);
    this.#grants = this.#grants.filter((grant) => !isRevoked(grant));
    this.#save();
  }

  /** Does what two hours do to a cluster's retired tokens. */
  expireRetired(cluster: string): void {
    this.#grants = this.#grants.filter((grant) => grant.cluster !== cluster || !grant.expiresAt);
    this.#save();
  }

  /** Does what 5.5 hours do to a cluster's tokens. Only a payload that is being served has its token rotated. */
  rotate(cluster: string): void {
    this.expireRetired(cluster);
    for (const grant of this.#grants.filter((grant) => grant.cluster === cluster && !grant.failure)) {
      Object.assign(grant, { oldToken: grant.token, token: randomUUID(), issuedAt: timestamp(Date.now()) });
    }
    this.#save();
  }

  /** Payloads are kept in memory. After a restart each is built again, which needs the pull secret that it had. */
  restart(cluster: string, pullSecretHash: string | undefined): void {
    for (const grant of this.#grants.filter((grant) => grant.cluster === cluster)) {
      const matches = !grant.pullSecretHash || grant.pullSecretHash === pullSecretHash;
      grant.failure = matches ? undefined : 'Failed to generate payload: pull secret does not match hash';
    }
    this.#save();
  }

  #save(): void {
    this.#kept?.write('grants', this.#grants);
  }

  #answer({ url, headers }: IncomingMessage): [number, string] {
    if (url !== '/ignition') return [404, 'Not found'];
    const bearer = /^Bearer ([A-Za-z0-9+/]+=*)$/.exec(headers.authorization ?? '')?.[1];
    if (!bearer) return [401, 'Unauthorized'];
    const grant = this.#grants.find(({ token, oldToken }) =>
      [token, oldToken].some((valid) => valid && base64(valid) === bearer),
    );
    if (!grant || !isServed(grant)) return [511, 'Token not found'];

    const files = Object.entries({
      [BOOTSTRAP_KUBECONFIG]: this.bootstrapKubeconfigs.get(grant.cluster) ?? '',
      [PAYLOAD_ARCH]: payloadArchOf(grant.release),
      [KUBELET_CONFIG]: JSON.stringify({
        apiVersion: 'kubelet.config.k8s.io/v1beta1',
        kind: 'KubeletConfiguration',
        maxPods: 250,
        ...grant.kubelet,
        systemReserved: systemReserved(grant.version, grant.kubelet),
      }),
    }).map(([path, content]) => ({ path, contents: { source: dataUrl(content) } }));
    return [200, JSON.stringify({ ignition: { version: '3.2.0' }, storage: { files } })];
  }
}

function isServed({ readyAt, expiresAt, failure }: Grant): boolean {
  const hasExpired = expiresAt !== undefined && Date.parse(expiresAt) <= Date.now();
  return readyAt <= Date.now() && !hasExpired && !failure;
}
