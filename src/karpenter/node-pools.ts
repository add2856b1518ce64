// Karpenter's NodePools, and the mark by which a closed launch gate takes one out of Karpenter's plans.
import * as z from 'zod';
import { ANNOTATIONS, DEFAULT_CLASS } from '../api/names.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';
import { Conditions, findCondition, Identity, WholeObject } from '../kube/objects/metadata.ts';
import { resource } from '../kube/objects/resources.ts';
import { digest } from '../util/digest.ts';
import { shortList } from '../util/schemas.ts';
import { oneLine, timestamp } from '../util/text.ts';
import { Requirements } from './requirements.ts';

export const NodePools = resource('karpenter.sh/v1', 'NodePool');

const CLOSED_REASON = 'LaunchGateClosed';

export const NodePool = z
  .object({
    metadata: Identity.extend({
      uid: z.string(),
      generation: z.number().default(0),
      deletionTimestamp: z.string().optional(),
      annotations: z.object({ [ANNOTATIONS.ceiling]: z.string().optional() }).default({}),
    }),
    spec: z.looseObject({
      template: z.looseObject({
        spec: z.looseObject({ nodeClassRef: z.object({ name: z.string().regex(/^[-.a-z0-9]{1,253}$/) }) }),
      }),
    }),
    status: z.object({ conditions: Conditions }).default({ conditions: [] }),
  })
  .transform(({ metadata: { deletionTimestamp, annotations, ...metadata }, spec, status }) => {
    const ready = findCondition(status.conditions, 'Ready');
    return {
      metadata,
      deleting: deletionTimestamp !== undefined,
      className: spec.template.spec.nodeClassRef.name,
      /** Changes with the kind of machine that the pool launches, and not with its limits. */
      revision: digest([metadata.uid, spec.template], 8),
      hasCeiling: ANNOTATIONS.ceiling in annotations,
      isReady: ready?.status === 'True',
      /** The message with which we made the pool not Ready, if we did. */
      closedMessage: ready?.reason === CLOSED_REASON ? oneLine(ready.message ?? '') : undefined,
    };
  });
export type NodePool = z.infer<typeof NodePool>;

/** The names of the classes that pending pods depend on. Until there is a NodePool, that is the one we provide. */
export function classesInUse(pools: NodePool[]): Set<string> {
  const names = pools.filter(({ deleting }) => !deleting).map(({ className }) => className);
  return new Set(names.length > 0 ? names : [DEFAULT_CLASS]);
}

const WithConditions = z.object({
  metadata: Identity,
  status: z
    .object({ conditions: shortList(z.looseObject({ type: z.string() })).default([]) })
    .default({ conditions: [] }),
});

/**
 * Karpenter keeps choosing a pool whose claims are refused, and skips one that is not Ready. It computes Ready again
 * only when another of the pool's conditions changes, so our value stays. Without a message, the pool is Ready again.
 * Resolves to the pool as written, or to undefined if there was nothing to write.
 */
export async function markNodePool(
  guest: KubeClient,
  pool: NodePool,
  closedMessage: string | undefined,
): Promise<unknown> {
  const message = closedMessage && oneLine(closedMessage);
  // A pool that Karpenter itself finds not Ready keeps Karpenter's reason.
  const isDue = (each: NodePool): boolean =>
    each.closedMessage !== message && (each.isReady || each.closedMessage !== undefined);
  if (!isDue(pool)) return undefined;

  const whole = await guest.get(NodePools, pool.metadata, WholeObject);
  if (!whole || !isDue(NodePool.parse(whole))) return undefined;
  const { metadata, status } = WithConditions.parse(whole);
  const ready = {
    ...(message ? { status: 'False', reason: CLOSED_REASON } : { status: 'True', reason: 'Ready' }),
    message: message ?? '',
    lastTransitionTime: timestamp(guest.clock.now()),
  };
  const conditions = status.conditions.map((old) => (old.type === 'Ready' ? { ...old, ...ready } : old));
  const patch = { metadata: { resourceVersion: metadata.resourceVersion }, status: { conditions } };
  return ignoring([404], guest.patch(NodePools, pool.metadata, patch, 'status'));
}

export const PoolRequirements = z.object({
  metadata: Identity,
  spec: z.object({ template: z.object({ spec: z.object({ requirements: Requirements }) }) }),
});

/** They can be long, so they are read when needed and not kept. */
export async function requirementsOfPool(guest: KubeClient, name: string): Promise<Requirements> {
  return (await guest.get(NodePools, { name }, PoolRequirements))?.spec.template.spec.requirements ?? [];
}
