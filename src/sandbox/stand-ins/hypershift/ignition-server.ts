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
import { BOOTSTRAP_KUBECONFIG, dataUrl, KUBELET_CONFIG } from '../ignition.ts';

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
});
export type Grant = z.infer<typeof Grant>;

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

  /** Makes this the pool's current payload. Its others last two more hours. */
  grant(source: PayloadSource): Grant {
    const known = this.grantsOf(source.pool);
    for (const grant of known) grant.expiresAt ??= timestamp(Date.now() + 2 * 60 * 60 * 1000);
    let current = known.find(({ hash }) => hash === source.hash);
    if (!current) {
      const readyAt = Date.now() + this.payloadDelayMs;
      current = { ...source, token: randomUUID(), issuedAt: timestamp(Date.now()), readyAt };
      this.#grants.push(current);
    }
    current.expiresAt = undefined;
    this.#save();
    return current;
  }

  revoke(pool: string): void {
    this.#grants = this.#grants.filter((grant) => grant.pool !== pool);
    this.#save();
  }

  /** Does what 5.5 hours do to a cluster's tokens, and returns the pools affected. */
  rotate(cluster: string): string[] {
    this.#grants = this.#grants.filter((grant) => grant.cluster !== cluster || !grant.expiresAt);
    const rotated = this.#grants.filter((grant) => grant.cluster === cluster);
    for (const grant of rotated) {
      Object.assign(grant, { oldToken: grant.token, token: randomUUID(), issuedAt: timestamp(Date.now()) });
    }
    this.#save();
    return rotated.map(({ pool }) => pool);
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
    if (!grant || grant.readyAt > Date.now()) return [511, 'Token not found'];

    const files = Object.entries({
      [BOOTSTRAP_KUBECONFIG]: this.bootstrapKubeconfigs.get(grant.cluster) ?? '',
      [KUBELET_CONFIG]: JSON.stringify({
        apiVersion: 'kubelet.config.k8s.io/v1beta1',
        kind: 'KubeletConfiguration',
        maxPods: 250,
        ...grant.kubelet,
      }),
    }).map(([path, content]) => ({ path, contents: { source: dataUrl(content) } }));
    return [200, JSON.stringify({ ignition: { version: '3.2.0' }, storage: { files } })];
  }
}
