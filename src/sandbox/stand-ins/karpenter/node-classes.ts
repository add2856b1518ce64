import { findCondition } from '../../../kube/objects/metadata.ts';
import type { Cloud, Tagged } from '../aws/cloud.ts';
import { condition, withConditions } from '../loop.ts';
import {
  ARCH_LABEL,
  claimsOf,
  CURRENT_HASH_VERSION,
  HASH,
  HASH_VERSION,
  NodeClaims,
  NodeClasses,
  type Context,
  type NodeClass,
  type Terms,
} from './api.ts';
import { hashOf } from './hash.ts';

const FINALIZER = 'karpenter.k8s.aws/termination';
const MAX_USER_DATA_BYTES = 16_384;

export function isReady({ metadata, status }: NodeClass): boolean {
  const ready = findCondition(status.conditions, 'Ready');
  return ready?.status === 'True' && ready.observedGeneration === metadata.generation;
}

export async function reconcileClass(context: Context, nodeClass: NodeClass): Promise<void> {
  const { loop } = context;
  const { metadata } = nodeClass;
  const hash = hashOf(nodeClass, context.caBundle);
  if (metadata.deletionTimestamp) {
    if (claimsOf(context, metadata.name).length === 0)
      await loop.removeFinalizer(NodeClasses, metadata, FINALIZER);
  } else if (!metadata.finalizers.includes(FINALIZER)) {
    await loop.addFinalizer(NodeClasses, metadata, FINALIZER);
  } else {
    // Karpenter's status and hash come from separate controllers, so Ready can be ahead of the hash.
    await loop.setStatus(NodeClasses, nodeClass, statusOf(nodeClass, context.cloud));
    const isCurrentVersion = metadata.annotations[HASH_VERSION] === CURRENT_HASH_VERSION;
    if (isCurrentVersion && metadata.annotations[HASH] === hash) return;
    if (!isCurrentVersion) await restampClaims(context, metadata.name, hash);
    const annotations = { [HASH]: hash, [HASH_VERSION]: CURRENT_HASH_VERSION };
    await loop.client.patch(NodeClasses, metadata, { metadata: { annotations } });
  }
}

async function restampClaims(context: Context, className: string, hash: string): Promise<void> {
  for (const { metadata, status } of claimsOf(context, className)) {
    if (metadata.annotations[HASH_VERSION] === CURRENT_HASH_VERSION) continue;
    const drifted = findCondition(status.conditions, 'Drifted');
    const annotations = { [HASH_VERSION]: CURRENT_HASH_VERSION, [HASH]: drifted ? undefined : hash };
    await context.loop.client.patch(NodeClaims, metadata, { metadata: { annotations } });
  }
}

function statusOf({ metadata, spec, status }: NodeClass, cloud: Cloud): Record<string, unknown> {
  const amis = spec.amiSelectorTerms
    // An alias resolves to images of EKS, which launch and never join.
    .flatMap(({ id = '', alias }) =>
      alias ? ['amd64', 'arm64'].map((arch) => cloud.image(alias, arch)) : id,
    )
    .filter((id) => cloud.images.has(id))
    .map((id) => ({
      id,
      requirements: [{ key: ARCH_LABEL, operator: 'In', values: [cloud.images.get(id)] }],
    }));
  const subnets = select(cloud.subnets, spec.subnetSelectorTerms).map(({ id, zone }) => ({ id, zone }));
  const securityGroups = select(cloud.securityGroups, spec.securityGroupSelectorTerms).map(({ id }) => ({
    id,
  }));
  const instanceProfile = spec.instanceProfile ?? spec.role;
  const userDataFits = Buffer.byteLength(spec.userData ?? '') <= MAX_USER_DATA_BYTES;

  const checks: [type: string, holds: boolean, reasonIfNot: string][] = [
    ['AMIsReady', amis.length > 0, 'AMINotFound'],
    ['SubnetsReady', subnets.length > 0, 'SubnetsNotFound'],
    ['SecurityGroupsReady', securityGroups.length > 0, 'SecurityGroupsNotFound'],
    ['InstanceProfileReady', Boolean(instanceProfile), 'InstanceProfileNotFound'],
    ['ValidationSucceeded', userDataFits, 'UserDataSizeLimitExceeded'],
  ];
  const failing = checks.filter(([, holds]) => !holds).map(([type]) => `${type}=False`);
  const ready = failing.length === 0;
  const updates = [
    ...checks.map(([type, holds, reason]) => condition(type, holds, holds ? type : reason)),
    condition('Ready', ready, ready ? 'Ready' : 'UnhealthyDependents', failing.join(', ')),
  ];
  const conditions = withConditions(status.conditions, updates, metadata.generation);
  return { amis, subnets, securityGroups, instanceProfile, conditions };
}

function select<T extends Tagged>(candidates: T[], terms: Terms): T[] {
  const hasTags = (candidate: T, tags: Record<string, string>): boolean =>
    Object.entries(tags).every(
      ([key, value]) => key in candidate.tags && ['*', candidate.tags[key]].includes(value),
    );
  return candidates.filter((candidate) =>
    terms.some(({ id, tags }) => id === candidate.id || (tags && hasTags(candidate, tags))),
  );
}
