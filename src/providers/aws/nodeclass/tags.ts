import type { MachineTags } from '../../../contracts/cloud.ts';
import type { AwsFacts, HostedCluster } from '../../../contracts/cluster.ts';
import { fieldOf } from '../../../util/json.ts';
import type { NodeClass } from './node-class.ts';

const RESTRICTED_TAG =
  /^(kubernetes\.io\/cluster|aws:|eks:eks-cluster-name$|karpenter\.sh\/node(pool|claim)$|karpenter\.k8s\.aws\/ec2nodeclass$|$)/;

export function clusterTags(cluster: HostedCluster): AwsFacts['tags'] {
  return (cluster.aws?.tags ?? []).filter(({ key }) => !RESTRICTED_TAG.test(key));
}

/** The cluster's tags that each class has taken. The values are the cluster's, and never come from the guest. */
export function machineTags(cluster: HostedCluster, classes: NodeClass[]): MachineTags {
  const tags = clusterTags(cluster);
  const byClass: MachineTags = new Map();
  for (const { metadata, spec } of classes) {
    const due = tags.filter(({ key, value }) => fieldOf(spec.tags ?? {}, key) === value);
    if (due.length > 0)
      byClass.set(metadata.name, Object.fromEntries(due.map(({ key, value }) => [key, value])));
  }
  return byClass;
}
