// Leaves a guest's Karpenter objects fit for another Karpenter, or for none.
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { Provider } from '../../contracts/provider.ts';
import { keepCeiling } from '../../karpenter/ceiling.ts';
import { isExpiryDeferred, isReplacementDeferred, isShielded } from '../../karpenter/claims.ts';
import { launchPolicy } from '../../karpenter/launch-policy.ts';
import { markNodePool, NodePool, NodePools } from '../../karpenter/node-pools.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { AdmissionPolicies, AdmissionPolicyBindings } from '../../kube/objects/resources.ts';
import type { Guest } from '../runtime/guest.ts';
import { releaseAllExpiries } from './expiry.ts';

const ReadablePool = NodePool.optional().catch(undefined);

/** Removes our admission policies, which would refuse another Karpenter's writes, and our marks on its objects. */
export async function handOver(guest: Guest, provider: Provider, cluster: HostedCluster): Promise<void> {
  await provider.handOver?.(guest.client);
  const policies = [...provider.admissionPolicies(cluster, {}), ...launchPolicy([])];
  await Promise.all(policies.map((policy) => guest.applier.remove(policy)));
  await releaseAllExpiries(guest);
  for (const pool of (await ignoring([404], guest.client.list(NodePools, ReadablePool))) ?? []) {
    if (pool) await markNodePool(guest.client, pool, undefined);
    if (pool?.hasCeiling) await keepCeiling(guest.client, pool.metadata.name, undefined);
  }
}

/** Whether the watches show anything that `handOver` would undo. */
export function needsHandOver({ claims, nodePools, owned }: Guest): boolean {
  return (
    [AdmissionPolicies, AdmissionPolicyBindings].some(({ kind }) => owned[kind]?.size) ||
    claims
      .values()
      .some((claim) => isShielded(claim) || isExpiryDeferred(claim) || isReplacementDeferred(claim)) ||
    nodePools.values().some(({ closedMessage, hasCeiling }) => closedMessage !== undefined || hasCeiling)
  );
}
