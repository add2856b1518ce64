import type { AwsFacts, HostedCluster } from '../../../contracts/cluster.ts';

const RESTRICTED_TAG =
  /^(kubernetes\.io\/cluster|aws:|eks:eks-cluster-name$|karpenter\.sh\/node(pool|claim)$|karpenter\.k8s\.aws\/ec2nodeclass$|$)/;

export function clusterTags(cluster: HostedCluster): AwsFacts['tags'] {
  return (cluster.aws?.tags ?? []).filter(({ key }) => !RESTRICTED_TAG.test(key));
}

export function mergeTags(
  current: Record<string, string>,
  addedBefore: string[],
  cluster: HostedCluster,
): { tags: Record<string, string> | undefined; added: string[] } {
  const fromCluster = clusterTags(cluster);
  const tags = new Map(Object.entries(current));
  const added: string[] = [];
  for (const key of addedBefore) {
    if (!fromCluster.some((tag) => tag.key === key)) tags.delete(key);
  }
  for (const { key, value, enforced } of fromCluster) {
    const isTenants = tags.has(key) && (tags.get(key) !== value || !addedBefore.includes(key));
    if (isTenants && !enforced) continue;
    tags.set(key, value);
    added.push(key);
  }
  return { tags: tags.size > 0 ? Object.fromEntries(tags) : undefined, added };
}
