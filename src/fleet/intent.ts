// What the sources ask of a cluster. Pure.
import type { ClusterRecord } from '../api/record.ts';
import type { Settings } from '../api/settings.ts';
import { orBlocked, type Blocked } from '../contracts/blocked.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import type { Provider } from '../contracts/provider.ts';
import type { Resolution } from '../gates/resolve.ts';
import { providerNamed } from './providers.ts';

export function providerFor(cluster: HostedCluster, resolution: Resolution): Provider {
  return providerNamed(cluster.record?.provider ?? resolution.settings.provider ?? cluster.cloud);
}

/** Only a running cluster follows its sources. Any other keeps its last settings, but can still be given a role. */
export function proposedSettings(
  cluster: HostedCluster,
  resolution: Resolution,
  provider: Provider,
): Settings | Blocked {
  const { gate, settings, invalid, suspendedBy } = resolution;
  const stored = cluster.record?.settings;
  if (stored && (invalid ?? cluster.pausedUntil !== undefined)) return stored;
  const isRunning = gate.enabled && !suspendedBy && cluster.deletedAt === undefined;
  const roleARN = settings.aws?.roleARN ?? stored?.aws?.roleARN;
  const wanted = isRunning || !stored ? settings : { ...stored, aws: { ...stored.aws, roleARN } };
  return orBlocked(() => provider.completeSettings(cluster, wanted));
}

/** The gate's part of the record. */
export function gateRecord(
  resolution: Resolution,
  stored?: ClusterRecord,
): Pick<ClusterRecord, 'gate' | 'overruled'> {
  const { gate, answers, invalid } = resolution;
  if (stored && invalid) return { gate, overruled: stored.overruled };
  const sayingFalse = answers
    .filter(({ source, enabled }) => enabled === false && source !== 'default')
    .map(({ source }) => source);
  // A source that stops saying false, and later says it again, has then given an order.
  const overruled = gate.enabled
    ? sayingFalse
    : sayingFalse.filter((source) => stored?.overruled.includes(source));
  return { gate, overruled };
}
