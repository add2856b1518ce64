import type { ClusterScope } from '../../contracts/platform.ts';
import type { Cache } from '../../kube/runtime/cache.ts';
import type { ClusterObjects } from './cluster.ts';
import type { ClusterObject, OurObject } from './objects.ts';

export type Caches = { Cluster: Cache<ClusterObject> } & Record<
  'MachinePool' | 'KubeadmConfig' | 'ShimMachinePool' | 'HomeNamespace',
  Cache<OurObject>
>;

/** What the code for one Cluster reads and writes through. */
export interface ClusterContext extends ClusterScope {
  caches: Caches;
  objects(): ClusterObjects;
}
