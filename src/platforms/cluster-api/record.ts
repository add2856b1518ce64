// Stores the record on the namespace where Karpenter runs, and our finalizer on a MachinePool.
import { ANNOTATIONS, FINALIZER, HOME_LABEL, MANAGED } from '../../api/names.ts';
import type { ClusterRecord } from '../../api/record.ts';
import { ShimMachinePools } from '../../api/shim-pool.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { ignoring, isConflict } from '../../kube/client/errors.ts';
import { keyOf, manifest, Namespaces } from '../../kube/objects/resources.ts';
import { canonicalJson } from '../../util/json.ts';
import { hasFinalizer } from '../shared/record.ts';
import { ensureShimObject, poolName } from '../shared/shims.ts';
import { homeNamespace, isPaused, namesakeOf, recordOf } from './cluster.ts';
import type { ClusterContext } from './context.ts';
import { finalizerPool } from './manifests.ts';
import { MachinePools, OurObject } from './objects.ts';

export async function saveRecord(context: ClusterContext, record: ClusterRecord): Promise<void> {
  await storeRecord(context, record);
  const { cluster, pools } = context.objects();
  if (namesakeOf(context.objects())) return;
  // `clusterctl move` takes a paused Cluster's objects away one by one, and a new pool would stay behind.
  if (!cluster || isPaused(cluster) || cluster.metadata.deletionTimestamp || record.removing) return;
  const { pool, infrastructure } = finalizerPool(cluster);
  // Cluster API adds a finalizer of its own, which the applier would take for a difference.
  const live = pools.find(({ metadata }) => metadata.name === pool.metadata.name);
  if (!hasFinalizer(live)) await ensureShimObject(context.applier, pool);
  if (!live?.metadata.deletionTimestamp) await ensureShimObject(context.applier, infrastructure);
}

export async function removeFinalizer(context: ClusterContext): Promise<void> {
  const { client, applier, caches } = context;
  const { ref, home } = context.objects();
  const poolRef = { namespace: ref.namespace, name: poolName(ref.name) };
  await applier.remove(manifest(MachinePools, poolRef));
  await applier.remove(manifest(ShimMachinePools, poolRef));
  const metadata = (await client.get(MachinePools, poolRef, OurObject))?.metadata;
  if (metadata?.finalizers.includes(FINALIZER)) {
    const finalizers = metadata.finalizers.filter((finalizer) => finalizer !== FINALIZER);
    const patch = { metadata: { resourceVersion: metadata.resourceVersion, finalizers } };
    await ignoring([404], client.patch(MachinePools, poolRef, patch));
  }

  if (!home) return;
  await client.delete(Namespaces, home.metadata, { uid: home.metadata.uid });
  const terminating = await client.get(Namespaces, home.metadata, OurObject);
  if (terminating) caches.HomeNamespace.accept(terminating);
}

async function storeRecord(context: ClusterContext, record: ClusterRecord): Promise<void> {
  const { client, caches } = context;
  const { ref, cluster, home } = context.objects();
  const name = homeNamespace(ref);
  const stored = home?.metadata.annotations ?? {};
  const isPresent = cluster !== undefined && !namesakeOf(context.objects());
  const annotations = {
    [ANNOTATIONS.cluster]: keyOf(ref),
    [ANNOTATIONS.record]: canonicalJson(record),
    // Lets a deletion finish even if the Cluster is then removed by force.
    [ANNOTATIONS.deletedAt]: record.deletedAt ?? (isPresent ? '' : (stored[ANNOTATIONS.deletedAt] ?? '')),
  };
  if (Object.entries(annotations).every(([key, value]) => stored[key] === value)) return;

  // The record on a namespace that an admin deleted still counts. If we deleted it, wait until it is gone.
  if (home?.metadata.deletionTimestamp && !record.removing && !recordOf(context.objects())) {
    throw new ConditionError('Reconciling', `Namespace ${name} is still being deleted`);
  }
  if (home) {
    const patch = { metadata: { resourceVersion: home.metadata.resourceVersion, annotations } };
    caches.HomeNamespace.accept(await client.patch(Namespaces, { name }, patch));
    return;
  }
  const labels = { ...MANAGED, [HOME_LABEL]: 'true', 'pod-security.kubernetes.io/enforce': 'restricted' };
  try {
    caches.HomeNamespace.accept(await client.create(manifest(Namespaces, { name, labels, annotations })));
  } catch (error) {
    if (!isConflict(error)) throw error;
    throw new ConditionError('Conflict', `Namespace ${name} exists and is not ours`, { retry: true });
  }
}
