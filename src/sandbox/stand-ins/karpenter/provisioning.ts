import { randomBytes } from 'node:crypto';
import { findCondition, isTrue } from '../../../kube/objects/metadata.ts';
import { manifest } from '../../../kube/objects/resources.ts';
import { vcpusOf } from '../aws/instances.ts';
import { ReservedCpu } from '../boot.ts';
import { ownerReference } from '../loop.ts';
import { place, roomOn, type Room } from '../pods.ts';
import {
  allowedValues,
  ARCH_LABEL,
  CLASS_LABEL,
  imageFor,
  NodeClaims,
  nodeOf,
  NodePools,
  POOL_LABEL,
  TYPE_LABEL,
  type Context,
  type Core,
  type NodeClaim,
  type NodeClass,
  type NodePool,
} from './api.ts';
import { isReady } from './node-classes.ts';
import { usablePools } from './node-pools.ts';

/** The labels of the node that a claim's spec leads to. It has four vCPUs, unless the spec names a type. */
export function nodeLabels(
  { requirements, nodeClassRef }: NodeClaim['spec'],
  arch?: string,
): Record<string, string> {
  const chosen = arch ?? allowedValues(requirements, ARCH_LABEL)?.[0] ?? 'amd64';
  const usualType = chosen === 'arm64' ? 'm7g.xlarge' : 'm6i.xlarge';
  return {
    [ARCH_LABEL]: chosen,
    [TYPE_LABEL]: allowedValues(requirements, TYPE_LABEL)?.[0] ?? usualType,
    [CLASS_LABEL]: nodeClassRef.name,
    'kubernetes.io/os': 'linux',
    'karpenter.sh/capacity-type': 'on-demand',
  };
}

export type Offer = Room & { pool: NodePool };

export function emptyRoom(labels: Record<string, string>, { taints }: NodeClaim['spec']): Room {
  const vcpus = CLASS_LABEL in labels ? vcpusOf(labels[TYPE_LABEL] ?? '') : 4;
  return { labels, taints, millicores: vcpus * 1000 };
}

export function provision(context: Context): Promise<void> {
  return provisionFrom(context, () => ec2Offers(context));
}

/** Creates a NodeClaim for each unschedulable pod that no claim has room for. */
export async function provisionFrom(context: Core, offers: () => Offer[]): Promise<void> {
  const pods = context.pods.values();
  const pending = pods.filter(
    ({ metadata, status }) =>
      !metadata.deletionTimestamp &&
      findCondition(status.conditions, 'PodScheduled')?.reason === 'Unschedulable',
  );
  // Karpenter plans nothing while any claim waits for its machine.
  const isLaunching = context.claims.values().some(({ status }) => !status.providerID);
  if (pending.length === 0 || isLaunching) return;
  const rooms = context.claims
    .values()
    .filter(({ metadata }) => !metadata.deletionTimestamp)
    .map((claim) => {
      const node = nodeOf(context, claim);
      const initialized = isTrue(claim.status.conditions, 'Initialized');
      return node && initialized ? roomOn(node, pods) : emptyRoom(claim.metadata.labels, claim.spec);
    });

  for (const pod of pending) {
    if (place(pod, rooms)) continue;
    const offer = place(pod, offers());
    if (!offer) continue;
    const { metadata, spec } = offer.pool;
    const name = `${metadata.name}-${randomBytes(3).toString('hex').slice(1)}`;
    const ownerReferences = [{ ...ownerReference(NodePools, metadata), blockOwnerDeletion: true }];
    // Karpenter lists the types that the pods fit on.
    const type = offer.labels[TYPE_LABEL];
    const given = spec.template.spec.requirements;
    const requirements = type
      ? [
          ...given.filter(({ key }) => key !== TYPE_LABEL),
          { key: TYPE_LABEL, operator: 'In', values: [type] },
        ]
      : given;
    const claim = manifest(
      NodeClaims,
      { name, labels: offer.labels, ownerReferences },
      { spec: { ...spec.template.spec, requirements } },
    );
    context.claims.accept(await context.loop.client.create(claim));
    rooms.push(offer);
  }
}

/** The new nodes that the pools could launch now. */
function ec2Offers(context: Context): Offer[] {
  return usablePools(context).flatMap((pool) => {
    const { metadata, spec } = pool.spec.template;
    const nodeClass = context.classes.get(spec.nodeClassRef.name);
    if (!nodeClass || !isReady(nodeClass)) return [];
    return (allowedValues(spec.requirements, ARCH_LABEL) ?? ['amd64', 'arm64'])
      .filter((arch) => imageFor(nodeClass, arch))
      .map((arch) => ({ ...metadata.labels, ...nodeLabels(spec, arch), [POOL_LABEL]: pool.metadata.name }))
      .map((labels) => emptyRoom(labels, spec))
      .map((room) => ({ pool, ...room, millicores: room.millicores - plannedReserve(nodeClass) }));
  });
}

/** Karpenter knows only what the class says, and otherwise assumes what a node of EKS with four vCPUs reserves. */
function plannedReserve({ spec }: NodeClass): number {
  const { systemReserved, kubeReserved } = ReservedCpu.parse(spec.kubelet ?? {});
  return (systemReserved?.cpu ?? 0) + (kubeReserved?.cpu ?? 80);
}
