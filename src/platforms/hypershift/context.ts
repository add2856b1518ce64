import type { ClusterScope } from '../../contracts/platform.ts';
import type { HyperShiftCaches } from './caches.ts';
import type { ClusterObjects } from './cluster.ts';

/** What the code for one HyperShift cluster reads and writes through. */
export interface ClusterContext extends ClusterScope {
  caches: HyperShiftCaches['byKind'];
  objects(): ClusterObjects;
}
