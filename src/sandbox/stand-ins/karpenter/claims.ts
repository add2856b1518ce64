import parseDuration from 'parse-duration';
import { findCondition, isTrue, type Condition } from '../../../kube/objects/metadata.ts';
import { Nodes } from '../../../kube/objects/resources.ts';
import { providerIdOf, vcpusOf } from '../aws/instances.ts';
import { condition, ownerReference, withConditions } from '../loop.ts';
import type { Node } from '../pods.ts';
import {
  ARCH_LABEL,
  CLASS_LABEL,
  CURRENT_HASH_VERSION,
  HASH,
  HASH_VERSION,
  imageFor,
  NodeClaims,
  nodeOf,
  POOL_LABEL,
  TERMINATION_FINALIZER,
  TYPE_LABEL,
  type Context,
  type Core,
  type NodeClaim,
  type NodeClass,
} from './api.ts';
import { hashOf } from './hash.ts';
import { isReady } from './node-classes.ts';
import { nodeLabels } from './provisioning.ts';
import { terminate } from './termination.ts';

const REGISTRATION_TIMEOUT_MS = 15 * 60 * 1000;

/** Takes a claim one step further. Resolves to the milliseconds after which to look again. */
export async function reconcileClaim(context: Context, claim: NodeClaim): Promise<number | undefined> {
  const { loop } = context;
  const { metadata, spec, status } = claim;
  if (metadata.deletionTimestamp) return terminate(context, claim);

  const node = nodeOf(context, claim);
  const createdAt = Date.parse(metadata.creationTimestamp);
  const waitingSince =
    Date.parse(findCondition(status.conditions, 'Registered')?.lastTransitionTime ?? '') || createdAt;
  const endsAt = Math.min(
    createdAt + (parseDuration(spec.expireAfter ?? '') ?? Infinity),
    status.nodeName ? Infinity : waitingSince + REGISTRATION_TIMEOUT_MS,
  );
  const leftMs = endsAt - Date.now();
  if (leftMs <= 0 || node?.metadata.deletionTimestamp) {
    await loop.client.delete(NodeClaims, metadata);
  } else if (!metadata.finalizers.includes(TERMINATION_FINALIZER)) {
    await loop.addFinalizer(NodeClaims, metadata, TERMINATION_FINALIZER);
  } else if (!status.providerID) {
    await launch(context, claim);
  } else {
    if (node && !node.metadata.finalizers.includes(TERMINATION_FINALIZER))
      await register(context, claim, node);
    await writeProgress(context, claim, node);
  }
  return Math.max(leftMs, 100);
}

export function milestones(...types: string[]): Condition[] {
  return types.map((type) => condition(type, true, type));
}

async function launch(context: Context, claim: NodeClaim): Promise<void> {
  const { loop, cloud, clusterName } = context;
  const { metadata, spec } = claim;
  const labels = { ...nodeLabels(spec), ...metadata.labels };
  const { [ARCH_LABEL]: arch = '', [TYPE_LABEL]: instanceType = '', [POOL_LABEL]: pool = '' } = labels;

  let launched = context.launched.get(metadata.uid);
  if (!launched) {
    const account = await context.signIn();
    const nodeClass = context.classes.get(spec.nodeClassRef.name);
    const imageId = nodeClass && imageFor(nodeClass, arch);
    const subnet = nodeClass?.status.subnets[0];
    if (!imageId || !subnet || !isReady(nodeClass)) {
      await loop.client.delete(NodeClaims, metadata);
      return;
    }
    const tags = {
      ...nodeClass.spec.tags,
      [`kubernetes.io/cluster/${clusterName}`]: 'owned',
      'eks:eks-cluster-name': clusterName,
      [POOL_LABEL]: pool,
      [CLASS_LABEL]: nodeClass.metadata.name,
    };
    const placement = { account, zone: subnet.zone, subnetId: subnet.id };
    const { userData, associatePublicIPAddress } = nodeClass.spec;
    const publicIp = associatePublicIPAddress ? `203.0.113.${1 + (cloud.instances.size % 250)}` : undefined;
    const instance = cloud.launch({ ...placement, publicIp, arch, instanceType, imageId, tags, userData });
    launched = { instance, hash: hashOf(nodeClass, context.caBundle) };
    context.launched.set(metadata.uid, launched);
  }

  const { instance, hash } = launched;
  const annotations = { [HASH]: hash, [HASH_VERSION]: CURRENT_HASH_VERSION };
  await loop.client.patch(NodeClaims, metadata, { metadata: { labels, annotations } });
  const cpus = vcpusOf(instanceType);
  const capacity = { cpu: String(cpus), memory: `${cpus * 4}Gi` };
  const status = {
    providerID: providerIdOf(instance),
    imageID: instance.imageId,
    capacity,
    allocatable: capacity,
    conditions: withConditions([], milestones('Launched'), metadata.generation),
  };
  context.claims.accept(await loop.client.patch(NodeClaims, metadata, { status }, 'status'));
}

export async function adoptNode(context: Core, claim: NodeClaim, node: Node): Promise<void> {
  const patch = {
    metadata: {
      resourceVersion: node.metadata.resourceVersion,
      labels: {
        ...claim.metadata.labels,
        'karpenter.sh/registered': 'true',
        'karpenter.sh/initialized': 'true',
      },
      annotations: claim.metadata.annotations,
      finalizers: [...node.metadata.finalizers, TERMINATION_FINALIZER],
      ownerReferences: [{ ...ownerReference(NodeClaims, claim.metadata), blockOwnerDeletion: true }],
    },
    spec: {
      taints: [
        ...node.spec.taints.filter(({ key }) => key !== 'karpenter.sh/unregistered'),
        ...(node.metadata.labels['karpenter.sh/do-not-sync-taints'] === 'true' ? [] : claim.spec.taints),
      ],
    },
  };
  context.nodes.accept(await context.loop.client.patch(Nodes, node.metadata, patch));
}

async function register(context: Context, claim: NodeClaim, node: Node): Promise<void> {
  await adoptNode(context, claim, node);
  // These tags come only now, so nothing can rely on them while a machine joins.
  const tags = context.launched.get(claim.metadata.uid)?.instance.tags ?? {};
  Object.assign(tags, { Name: node.metadata.name, 'karpenter.sh/nodeclaim': claim.metadata.name });
}

async function writeProgress(context: Context, claim: NodeClaim, node: Node | undefined): Promise<void> {
  const nodeClass = context.classes.get(claim.spec.nodeClassRef.name);
  const updates = node ? milestones('Registered') : [];
  if (node && isTrue(node.status.conditions, 'Ready')) updates.push(...milestones('Initialized', 'Ready'));

  // A class or a claim without an image leaves the condition as it was.
  const canEvaluate = nodeClass && nodeClass.status.amis.length > 0 && claim.status.imageID !== undefined;
  const drift = nodeClass && (staticDrift(claim, nodeClass) ?? (canEvaluate && imageDrift(claim, nodeClass)));
  if (drift) updates.push(condition('Drifted', true, drift, drift));
  const kept = claim.status.conditions.filter(({ type }) => type !== 'Drifted' || drift || !canEvaluate);
  const conditions = withConditions(kept, updates, claim.metadata.generation);
  await context.loop.setStatus(NodeClaims, claim, { nodeName: node?.metadata.name, conditions });
}

/** Skipped unless all four annotations are there and the versions agree. */
function staticDrift(claim: NodeClaim, nodeClass: NodeClass): string | undefined {
  const ours = claim.metadata.annotations;
  const theirs = nodeClass.metadata.annotations;
  const comparable =
    ours[HASH] && theirs[HASH] && ours[HASH_VERSION] && ours[HASH_VERSION] === theirs[HASH_VERSION];
  return comparable && ours[HASH] !== theirs[HASH] ? 'NodeClassDrift' : undefined;
}

function imageDrift({ metadata, status }: NodeClaim, nodeClass: NodeClass): string | undefined {
  return status.imageID === imageFor(nodeClass, metadata.labels[ARCH_LABEL] ?? 'amd64')
    ? undefined
    : 'AMIDrift';
}
