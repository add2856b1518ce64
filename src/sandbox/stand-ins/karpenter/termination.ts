import parseDuration from 'parse-duration';
import { ignoring } from '../../../kube/client/errors.ts';
import { Nodes, pathOf, Pods } from '../../../kube/objects/resources.ts';
import { providerIdOf } from '../aws/instances.ts';
import type { Node } from '../pods.ts';
import {
  CLASS_LABEL,
  instanceOf,
  NodeClaims,
  nodeOf,
  POOL_LABEL,
  TERMINATION_FINALIZER,
  type Context,
  type Core,
  type NodeClaim,
} from './api.ts';

const DISRUPTED = { key: 'karpenter.sh/disrupted', effect: 'NoSchedule' };
const DEADLINE = 'karpenter.sh/nodeclaim-termination-timestamp';
const POLL_MS = 100;
const ORPHAN_AGE_MS = 30_000;

/** Drains, terminates, and lets go once the cloud confirms. Resolves to when to look again. */
export async function terminate(context: Context, claim: NodeClaim): Promise<number | undefined> {
  const { cloud } = context;
  if (!claim.metadata.finalizers.includes(TERMINATION_FINALIZER)) return undefined;
  const node = nodeOf(context, claim);
  const instance = instanceOf(context, claim) ?? context.launched.get(claim.metadata.uid)?.instance;
  if (node && instance?.state === 'running' && !(await drain(context, claim, node))) return POLL_MS;

  // An instance in another account looks like one that is gone, and is leaked.
  if (instance?.account === (await context.signIn()) && instance.state !== 'terminated') {
    cloud.terminate(instance.id);
    return POLL_MS;
  }
  await forget(context, claim, node);
  return undefined;
}

/** Once the machine is gone. */
export async function forget({ loop }: Core, claim: NodeClaim, node: Node | undefined): Promise<void> {
  if (node) {
    await loop.removeFinalizer(Nodes, node.metadata, TERMINATION_FINALIZER);
    await loop.client.delete(Nodes, node.metadata);
  }
  await loop.removeFinalizer(NodeClaims, claim.metadata, TERMINATION_FINALIZER);
}

function deadlineOf({ metadata, spec }: NodeClaim): number {
  const annotated = metadata.annotations[DEADLINE];
  if (annotated) return Date.parse(annotated);
  const graceMs = parseDuration(spec.terminationGracePeriod ?? '') ?? Infinity;
  return Date.parse(metadata.deletionTimestamp ?? '') + graceMs;
}

/** Resolves to whether the node is empty. */
export async function drain({ loop, pods }: Core, claim: NodeClaim, node: Node): Promise<boolean> {
  const { name, resourceVersion } = node.metadata;
  if (!node.spec.taints.some(({ key }) => key === DISRUPTED.key)) {
    const taints = [...node.spec.taints, DISRUPTED];
    await loop.client.patch(Nodes, node.metadata, { metadata: { resourceVersion }, spec: { taints } });
    return false;
  }
  const forced = deadlineOf(claim) <= Date.now();
  const remaining = pods.values().filter(({ spec }) => spec.nodeName === name);
  const leaving = remaining.map(async ({ metadata }) => {
    if (metadata.deletionTimestamp) return;
    if (forced) {
      await loop.client.delete(Pods, metadata);
    } else if (metadata.annotations['karpenter.sh/do-not-disrupt'] !== 'true') {
      const eviction = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name: metadata.name } };
      // 429 is a disruption budget's refusal.
      await ignoring([404, 429], loop.client.request('POST', pathOf(Pods, metadata, 'eviction'), eviction));
    }
  });
  await Promise.all(leaving);
  return forced || remaining.length === 0;
}

/** Terminates this cluster's instances that have no claim, and deletes the claims that have no instance. */
export async function collectGarbage(context: Context): Promise<void> {
  const claims = context.claims.values();
  const claimed = new Set(claims.map(({ status }) => status.providerID));
  const orphans = context.cloud
    .instancesOf(context.clusterName)
    .filter(({ tags }) => POOL_LABEL in tags && CLASS_LABEL in tags)
    .filter((instance) => !claimed.has(providerIdOf(instance)))
    .filter(({ launchTime }) => Date.now() - launchTime.getTime() > ORPHAN_AGE_MS);
  for (const { id, account } of orphans) {
    if (account === (await context.signIn())) context.cloud.terminate(id);
  }
  for (const claim of claims) {
    const lost = claim.status.nodeName && instanceOf(context, claim)?.state === 'terminated';
    if (lost && !claim.metadata.deletionTimestamp)
      await context.loop.client.delete(NodeClaims, claim.metadata);
  }
}
