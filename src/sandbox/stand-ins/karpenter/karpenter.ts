import { readFile } from 'node:fs/promises';
import { parse } from 'yaml';
import * as z from 'zod';
import type { KubeClient } from '../../../kube/client/client.ts';
import type { Endpoint } from '../../../kube/client/connections.ts';
import { Identified, isTrue } from '../../../kube/objects/metadata.ts';
import { Leases, manifest, Nodes, Pods } from '../../../kube/objects/resources.ts';
import { messageOf } from '../../../util/errors.ts';
import { Base64Text } from '../../../util/schemas.ts';
import { namedClient } from '../../servers/clients.ts';
import { requireLoopback } from '../../servers/loopback.ts';
import type { Cloud } from '../aws/cloud.ts';
import { Loop, type Report } from '../loop.ts';
import { Node, Pod } from '../pods.ts';
import type { Launcher } from '../workloads.ts';
import {
  claimsOf,
  NodeClaim,
  NodeClaims,
  NodeClass,
  NodeClasses,
  NodePool,
  NodePools,
  type Context,
} from './api.ts';
import { reconcileClaim } from './claims.ts';
import { reconcileClass } from './node-classes.ts';
import { reconcilePool } from './node-pools.ts';
import { provision } from './provisioning.ts';
import { collectGarbage } from './termination.ts';

const COLLECTION_INTERVAL_MS = 1000;

export const CoreEnvironment = z.object({
  KUBECONFIG: z.string(),
  LOG_LEVEL: z.enum(['', 'debug', 'info', 'error']).optional(),
  DISABLE_LEADER_ELECTION: z.string().optional(),
  LEADER_ELECTION_NAMESPACE: z.string().optional(),
  LEADER_ELECTION_NAME: z.string().default('karpenter-leader-election'),
});
type CoreEnvironment = z.infer<typeof CoreEnvironment>;

/** The settings without which Karpenter exits, or asks EKS or instance metadata. */
const NeedsEks = z
  .string()
  .refine((value) => value !== 'true', 'EKS knows no such cluster')
  .optional();
const Environment = CoreEnvironment.extend({
  CLUSTER_NAME: z.string().min(1),
  CLUSTER_ENDPOINT: z.url(),
  CLUSTER_CA_BUNDLE: z.string().optional(),
  AWS_REGION: z.string().min(1),
  AWS_SHARED_CREDENTIALS_FILE: z.string(),
  EKS_CONTROL_PLANE: NeedsEks,
  ENABLE_ZONAL_SHIFT: NeedsEks,
});

const Kubeconfig = z.object({
  clusters: z.tuple([
    z.object({ cluster: z.object({ server: z.string(), 'certificate-authority-data': Base64Text }) }),
  ]),
  users: z.tuple([z.object({ user: z.object({ tokenFile: z.string() }) })]),
});

/**
 * A stand-in for Karpenter on AWS, which has only what its pod is given. It launches, registers, marks drift
 * and terminates. It does not consolidate, and replaces no drifted node.
 */
export function standInKarpenter(cloud: Cloud, report: Report): Launcher {
  // During a rollout the new one waits for the old, as the Lease would make it.
  const leaders = new Map<string, Promise<unknown>>();

  return async ({ env: given, namespace, signal }) => {
    const env = Environment.parse(given);
    const { endpoint, ca } = await readKubeconfig(env.KUBECONFIG);
    const signIn = (): Promise<string> => assumeRole(cloud, env.AWS_SHARED_CREDENTIALS_FILE);
    await signIn();
    const client = namedClient('karpenter', endpoint);
    try {
      const starting = client.until(signal);
      for (const kind of [NodeClasses, NodePools, NodeClaims, Nodes, Pods])
        await starting.list(kind, Identified);
      if (env.DISABLE_LEADER_ELECTION !== 'true') await touchLease(starting, env, namespace);
    } catch (error) {
      client.close();
      throw new Error(`Karpenter cannot use the guest: ${messageOf(error)}`, { cause: error });
    }

    const settings = { cloud, signIn, clusterName: env.CLUSTER_NAME, caBundle: env.CLUSTER_CA_BUNDLE || ca };
    const predecessor = leaders.get(namespace) ?? Promise.resolve();
    let stop = (): void => undefined;
    const stopped = new Promise<void>((resolve) => (stop = resolve));
    const term = predecessor.then(async () => {
      const loop = startControllers(client, settings, (message) => report(`${namespace}: ${message}`));
      await stopped;
      loop.stop();
      client.close();
    });
    leaders.set(namespace, term);
    return {
      stop() {
        stop();
        return Promise.resolve();
      },
    };
  };
}

export async function readKubeconfig(path: string): Promise<{ endpoint: Endpoint; ca: string }> {
  const { clusters, users } = Kubeconfig.parse(parse(await readFile(path, 'utf8')));
  const { server, 'certificate-authority-data': ca } = clusters[0].cluster;
  const endpoint = {
    server: requireLoopback(server),
    async credentials() {
      const token = await readFile(users[0].user.tokenFile, 'utf8');
      return { tls: { ca }, headers: { authorization: `Bearer ${token.trim()}` } };
    },
  };
  return { endpoint, ca };
}

async function assumeRole(cloud: Cloud, credentialsFile: string): Promise<string> {
  const profile = await readFile(credentialsFile, 'utf8');
  const setting = (name: string): string => {
    const value = new RegExp(`^${name} *= *(.+)$`, 'm').exec(profile)?.[1];
    if (!value) throw new Error(`the credentials file lacks ${name}`);
    return value;
  };
  const token = await readFile(setting('web_identity_token_file'), 'utf8');
  return (await cloud.iam.assumeRole(setting('role_arn'), token)).account;
}

/** Needs the rights that leader election needs. By default the Lease is in a namespace that the guest lacks. */
export async function touchLease(
  client: KubeClient,
  env: CoreEnvironment,
  podNamespace: string,
): Promise<void> {
  const ref = { namespace: env.LEADER_ELECTION_NAMESPACE ?? podNamespace, name: env.LEADER_ELECTION_NAME };
  if (!(await client.get(Leases, ref, Identified))) await client.create(manifest(Leases, ref));
  await client.patch(Leases, ref, { spec: { holderIdentity: 'stand-in' } });
}

function startControllers(
  client: KubeClient,
  settings: Pick<Context, 'cloud' | 'signIn' | 'clusterName' | 'caBundle'>,
  report: Report,
): Loop {
  const loop = new Loop(client, report, work);
  const claimKey = ({ metadata }: NodeClaim): string => `claim/${metadata.name}`;
  const poolKey = ({ metadata }: NodePool): string => `pool/${metadata.name}`;
  const context: Context = {
    ...settings,
    loop,
    launched: new Map(),
    classes: loop.watch({ resource: NodeClasses, schema: NodeClass }, ({ metadata }) => [
      'provision',
      `class/${metadata.name}`,
      ...context.pools.values().map(poolKey),
      ...claimsOf(context, metadata.name).map(claimKey),
    ]),
    claims: loop.watch({ resource: NodeClaims, schema: NodeClaim }, (claim, deleted) => [
      'provision',
      deleted ? `class/${claim.spec.nodeClassRef.name}` : claimKey(claim),
    ]),
    nodes: loop.watch({ resource: Nodes, schema: Node }, ({ spec }) =>
      context.claims
        .values()
        .filter(({ status }) => status.providerID === spec.providerID)
        .map(claimKey),
    ),
    pools: loop.watch({ resource: NodePools, schema: NodePool }, (pool) => ['provision', poolKey(pool)]),
    pods: loop.watch({ resource: Pods, schema: Pod }, () => ['provision']),
  };
  loop.add('collect');

  async function work(key: string): Promise<unknown> {
    const [kind, name = ''] = key.split('/');
    if (kind === 'provision') return provision(context);
    if (kind === 'collect') return collectGarbage(context).then(() => COLLECTION_INTERVAL_MS);
    if (kind === 'class') {
      const nodeClass = context.classes.get(name);
      return nodeClass && reconcileClass(context, nodeClass);
    }
    if (kind === 'pool') {
      const pool = context.pools.get(name);
      const nodeClass = context.classes.get(pool?.spec.template.spec.nodeClassRef.name ?? '');
      const isUsable =
        nodeClass && !nodeClass.metadata.deletionTimestamp && isTrue(nodeClass.status.conditions, 'Ready');
      return pool && reconcilePool(context, pool, isUsable === true);
    }
    const claim = context.claims.get(name);
    return claim && reconcileClaim(context, claim);
  }
  return loop;
}
