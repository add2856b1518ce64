import type { Limits, Usage } from '../api/limits.ts';
import type { Session } from './session.ts';

export interface ClusterUsage {
  cluster: string;
  /** Undefined until the operator has counted the cluster's machines. */
  usage: Usage | undefined;
  limits: Limits;
}

/** The figures that the operator last stored. Without `key`, they are those of each cluster that has a Karpenter. */
export function usageReport(session: Session, key: string | undefined): { clusters: ClusterUsage[] } {
  const { view } = session;
  const keys = key
    ? [session.cluster(key).key]
    : view.platform.keys().filter((each) => view.readableCluster(each)?.record);
  const clusters = keys.sort().map((cluster) => {
    const { usage, limits = {} } = session.status(cluster);
    return { cluster, usage, limits };
  });
  return { clusters };
}
