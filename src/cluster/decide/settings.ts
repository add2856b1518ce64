// Which provider and settings a cluster gets, given its record and its sources. Pure.
import type { ClusterRecord } from '../../api/record.ts';
import type { Settings } from '../../api/settings.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import type { Provider } from '../../contracts/provider.ts';
import type { Resolution } from '../../gates/resolve.ts';
import { gateWithoutBuiltInCrd } from '../../karpenter/crashes.ts';
import { providerNamed } from '../providers.ts';
import type { HasClaims } from './phase.ts';

/** The part of a record that says which cluster it is of. A cluster that is gone changes none of it. */
export function identityOf({ uid, infraID, region }: HostedCluster): Partial<ClusterRecord> {
  return { infraID, ...(uid && { uid }), ...(region && { region }) };
}

export function providerFor(cluster: HostedCluster, resolution: Resolution): Provider {
  return providerNamed(cluster.record?.provider ?? resolution.settings.provider ?? cluster.cloud);
}

/** Only a running cluster takes new settings. Any other keeps its last ones, except that it can get a new role. */
export function proposedSettings(
  cluster: HostedCluster,
  resolution: Resolution,
  provider: Provider,
): Settings | ConditionError {
  const { gate, settings, invalid, suspendedBy } = resolution;
  const stored = cluster.record?.settings;
  const isRunning = gate.enabled && !suspendedBy && cluster.deletedAt === undefined;
  if (stored && cluster.pausedUntil !== undefined) return stored;
  const crash = gateWithoutBuiltInCrd(settings, provider);
  if (invalid) {
    if (!stored) return new ConditionError('Waiting', `${invalid.source} is invalid`);
    // An override cannot set `karpenter`, so an invalid one must not keep a policy from changing it either.
    const takesKarpenter = invalid.source === 'override' && isRunning && !crash;
    return takesKarpenter ? { ...stored, karpenter: settings.karpenter } : stored;
  }
  if (crash && (isRunning || !stored)) return new ConditionError('InvalidSettings', crash);
  const wanted = isRunning || !stored ? settings : provider.withCredentials(stored, settings);
  return orConditionError(() => provider.completeSettings(cluster, wanted));
}

/** Refuses settings for another cloud account while there are nodes: from there we could neither see nor end them. */
export function accountChangeRefusal(
  provider: Provider,
  record: ClusterRecord,
  proposed: Settings,
  claims: HasClaims,
): ConditionError | undefined {
  if (!record.karpenter || claims === 'no') return undefined;
  const before = provider.identity(record.settings);
  const after = provider.identity(proposed);
  if (after.account === before.account) return undefined;
  const message = `${after.principal} is not in account ${before.account}, where the cluster's nodes are`;
  return new ConditionError('AccountChangeRefused', message);
}
