// Writes and removes the NodePools of shims, each with the ConfigMap of the same name.
import * as z from 'zod';
import { MANAGED_SELECTOR } from '../../api/names.ts';
import { Identity } from '../../kube/objects/metadata.ts';
import { ConfigMaps, manifest } from '../../kube/objects/resources.ts';
import { ensureShimObject } from '../shared/shims.ts';
import { shimPools } from './cluster.ts';
import type { ClusterContext } from './context.ts';
import { HostedClusters, NodePools, type HostedClusterObject } from './objects.ts';
import { isMinorDowngrade } from './releases.ts';
import { kubeletConfigMap, shimPool, type PoolPlan, type ShimConfig } from './shim-manifests.ts';

const Owned = z.object({
  metadata: Identity.extend({
    ownerReferences: z.array(z.object({ kind: z.string(), name: z.string() })).default([]),
  }),
});

export async function ensurePool(
  { applier, caches }: ClusterContext,
  cluster: HostedClusterObject,
  plan: PoolPlan,
  config: ShimConfig,
): Promise<void> {
  const ref = { namespace: cluster.metadata.namespace, name: plan.name };
  if (isMinorDowngrade(cluster, caches.NodePool.get(ref)?.status?.version, plan.release)) {
    await applier.remove(manifest(NodePools, ref));
  }
  // The ConfigMap comes first, or HyperShift would report the pool as invalid.
  for (const object of [kubeletConfigMap(cluster, plan.name, config), shimPool(cluster, plan)]) {
    await ensureShimObject(applier, object, { exclusive: true });
  }
}

/** The pool goes first, because HyperShift reports an error for a pool whose ConfigMap is gone. */
export async function removePool(context: ClusterContext, name: string): Promise<void> {
  const ref = { namespace: context.objects().ref.namespace, name };
  await context.applier.remove(manifest(NodePools, ref));
  await context.applier.remove(manifest(ConfigMaps, ref));
}

export async function removeAllPools(context: ClusterContext): Promise<void> {
  for (const { metadata } of shimPools(context.objects())) await removePool(context, metadata.name);
  // A ConfigMap is left without a pool if the pool was refused, or if a removal was interrupted.
  const { namespace, name } = context.objects().ref;
  const selection = { namespace, labelSelector: MANAGED_SELECTOR, metadataOnly: true };
  for (const { metadata } of await context.client.list(ConfigMaps, Owned, selection)) {
    const owner = metadata.ownerReferences.find(({ kind }) => kind === HostedClusters.kind);
    if (owner?.name === name) await context.applier.remove({ ...ConfigMaps, metadata });
  }
}
