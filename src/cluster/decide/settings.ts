// What the sources ask of a cluster. Pure.
import type { ClusterRecord } from '../../api/record.ts';
import type { Settings } from '../../api/settings.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import type { Provider } from '../../contracts/provider.ts';
import type { Resolution } from '../../gates/resolve.ts';
import { providerNamed } from '../providers.ts';

/** The part of a record that says which cluster it is of. A cluster that is gone changes none of it. */
export function identityOf({ uid, infraID, region }: HostedCluster): Partial<ClusterRecord> {
  return { infraID, ...(uid && { uid }), ...(region && { region }) };
}

export function providerFor(cluster: HostedCluster, resolution: Resolution): Provider {
  return providerNamed(cluster.record?.provider ?? resolution.settings.provider ?? cluster.cloud);
}

/** Only a running cluster follows its sources. Any other keeps its last settings, but can still be given a role. */
export function proposedSettings(
  cluster: HostedCluster,
  resolution: Resolution,
  provider: Provider,
): Settings | ConditionError {
  const { gate, settings, invalid, suspendedBy } = resolution;
  const stored = cluster.record?.settings;
  const isRunning = gate.enabled && !suspendedBy && cluster.deletedAt === undefined;
  if (stored && cluster.pausedUntil !== undefined) return stored;
  if (invalid) {
    if (!stored) return new ConditionError('Waiting', `${invalid.source} is invalid`);
    // What runs on the management cluster is not an override's to say, nor to hold back.
    return invalid.source === 'override' && isRunning ? { ...stored, karpenter: settings.karpenter } : stored;
  }
  const wanted = isRunning || !stored ? settings : provider.withCredentials(stored, settings);
  return orConditionError(() => provider.completeSettings(cluster, wanted));
}
