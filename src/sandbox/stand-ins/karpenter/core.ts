// A stand-in for Karpenter's core, for providers that only launch and end machines. It marks no drift.
import type { KubeClient } from '../../../kube/client/client.ts';
import { Identified, isTrue } from '../../../kube/objects/metadata.ts';
import { Nodes, Pods, type Resource } from '../../../kube/objects/resources.ts';
import { namedClient } from '../../servers/clients.ts';
import { condition, Loop, withConditions, type Report } from '../loop.ts';
import { Node, Pod } from '../pods.ts';
import type { Launch, Workload } from '../workloads.ts';
import {
  ARCH_LABEL,
  NodeClaim,
  NodeClaims,
  nodeOf,
  NodePool,
  NodePools,
  POOL_LABEL,
  TERMINATION_FINALIZER,
  TYPE_LABEL,
  type Core,
} from './api.ts';
import { adoptNode, milestones } from './claims.ts';
import { CoreEnvironment, readKubeconfig, touchLease } from './karpenter.ts';
import { reconcilePool, usablePools } from './node-pools.ts';
import { emptyRoom, provisionFrom, type Offer } from './provisioning.ts';
import { drain, forget } from './termination.ts';

const POLL_MS = 100;
const RETRY_MS = 500;

/** The part of a Karpenter that is its provider's. */
export interface Driver {
  nodeClasses: Resource;
  instanceType: string;
  /** Resolves to the provider id, or to undefined while the launch is pending. */
  launch(claim: NodeClaim, guest: KubeClient): Promise<string | undefined>;
  /** Resolves to whether the machine is gone. */
  end(claim: NodeClaim, guest: KubeClient): Promise<boolean>;
}

export async function startCore(launch: Launch, driver: Driver, report: Report): Promise<Workload> {
  const env = CoreEnvironment.parse(launch.env);
  const client = namedClient('karpenter', (await readKubeconfig(env.KUBECONFIG)).endpoint);
  try {
    const starting = client.until(launch.signal);
    for (const kind of [driver.nodeClasses, NodePools, NodeClaims]) await starting.list(kind, Identified);
    await touchLease(starting, env, launch.namespace);
  } catch (error) {
    client.close();
    throw error;
  }

  const loop = new Loop(client, report, work);
  const claimKey = ({ metadata }: NodeClaim): string => `claim/${metadata.name}`;
  const classes = loop.watch({ resource: driver.nodeClasses, schema: Identified }, () => ['pools']);
  const core: Core = {
    loop,
    claims: loop.watch({ resource: NodeClaims, schema: NodeClaim }, (claim) => [
      'provision',
      claimKey(claim),
    ]),
    nodes: loop.watch({ resource: Nodes, schema: Node }, () => core.claims.values().map(claimKey)),
    pools: loop.watch({ resource: NodePools, schema: NodePool }, () => ['pools', 'provision']),
    pods: loop.watch({ resource: Pods, schema: Pod }, () => ['provision']),
  };

  function offers(): Offer[] {
    return usablePools(core).map((pool) => {
      const { metadata, spec } = pool.spec.template;
      const own = {
        [POOL_LABEL]: pool.metadata.name,
        [ARCH_LABEL]: 'amd64',
        [TYPE_LABEL]: driver.instanceType,
      };
      return { pool, ...emptyRoom({ ...metadata.labels, ...own }, spec) };
    });
  }

  async function work(key: string): Promise<unknown> {
    if (key === 'provision') return provisionFrom(core, offers);
    if (key === 'pools') {
      const hasClass = ({ spec }: NodePool): boolean =>
        classes.get(spec.template.spec.nodeClassRef.name) !== undefined;
      return Promise.all(core.pools.values().map((pool) => reconcilePool(core, pool, hasClass(pool))));
    }
    const claim = core.claims.get(key.replace('claim/', ''));
    return claim && (claim.metadata.deletionTimestamp ? terminate : advance)(core, driver, claim);
  }

  return {
    stop() {
      loop.stop();
      client.close();
      return Promise.resolve();
    },
  };
}

async function advance(core: Core, driver: Driver, claim: NodeClaim): Promise<number | undefined> {
  const { loop } = core;
  const { metadata, status } = claim;
  const progress = (updates: ReturnType<typeof milestones>, fields = {}): Promise<void> =>
    loop.setStatus(NodeClaims, claim, { ...fields, conditions: withConditions(status.conditions, updates) });

  if (!metadata.finalizers.includes(TERMINATION_FINALIZER)) {
    await loop.addFinalizer(NodeClaims, metadata, TERMINATION_FINALIZER);
  } else if (!status.providerID) {
    const launched = await driver
      .launch(claim, loop.client)
      .catch((error: unknown) => new Error(String(error)));
    if (launched instanceof Error)
      await progress([condition('Launched', false, 'LaunchFailed', launched.message)]);
    if (typeof launched !== 'string') return launched ? RETRY_MS : POLL_MS;
    await progress(milestones('Launched'), { providerID: launched, capacity: { cpu: '4' } });
  } else {
    const node = nodeOf(core, claim);
    if (!node) return undefined;
    if (!node.metadata.finalizers.includes(TERMINATION_FINALIZER)) await adoptNode(core, claim, node);
    const reached = isTrue(node.status.conditions, 'Ready') ? ['Initialized', 'Ready'] : [];
    await progress(milestones('Registered', ...reached), { nodeName: node.metadata.name });
  }
  return undefined;
}

async function terminate(core: Core, driver: Driver, claim: NodeClaim): Promise<number | undefined> {
  if (!claim.metadata.finalizers.includes(TERMINATION_FINALIZER)) return undefined;
  const node = nodeOf(core, claim);
  if (node && !(await drain(core, claim, node))) return POLL_MS;
  if (!(await driver.end(claim, core.loop.client))) return POLL_MS;
  await forget(core, claim, node);
  return undefined;
}
