// Which provider and settings a cluster gets, given its record and its sources. Pure.
import type { ClusterRecord } from '../../api/record.ts';
import { issuerOf, type Settings } from '../../api/settings.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import type { Provider } from '../../contracts/provider.ts';
import { lowerLimits, withLimitsOf } from '../../gates/limits.ts';
import type { Resolution } from '../../gates/resolve.ts';
import { gateWithoutBuiltInCrd } from '../../karpenter/crashes.ts';
import { providerNamed } from '../providers.ts';
import { labelsDigest, orderedSettings } from './drain-orders.ts';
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
  const { gate, invalid, suspendedBy } = resolution;
  const settings = orderedSettings(cluster, resolution);
  const stored = cluster.record?.settings;
  const isRunning = gate.enabled && !suspendedBy && cluster.deletedAt === undefined;
  if (stored && cluster.pausedUntil !== undefined) return stored;
  const crash = gateWithoutBuiltInCrd(settings, provider);
  if (invalid) {
    if (!stored) return new ConditionError('Waiting', `${invalid.source} is invalid`);
    if (invalid.source !== 'override' || !isRunning) return stored;
    // An override cannot set these, so an invalid one must not keep a policy from changing them either.
    const { karpenter, tokenIssuer, nodePools } = crash ? stored : settings;
    return { ...tightened(cluster, stored, resolution, provider), karpenter, tokenIssuer, nodePools };
  }
  if (crash && (isRunning || !stored)) return new ConditionError('InvalidSettings', crash);
  const tokenIssuer = settings.tokenIssuer ?? stored?.tokenIssuer;
  const wanted =
    isRunning || !stored ? settings : { ...provider.withCredentials(stored, settings), tokenIssuer };
  return orConditionError(() => provider.completeSettings(cluster, wanted));
}

/** For a cluster that keeps its stored settings: a mistake in an override must not fend off a limit, rule or order. */
export function tightened(
  cluster: HostedCluster,
  stored: Settings,
  resolution: Resolution,
  provider: Provider,
): Settings {
  const { invalid, origins, enforcedSources } = resolution;
  const asked = orderedSettings(cluster, resolution);
  // What an invalid override says is not known, and the record does not follow the labels meanwhile.
  const isOrdered = (setting: string): boolean =>
    setting in origins &&
    (!invalid ||
      (enforcedSources.includes(origins[setting] ?? '') &&
        cluster.record?.labels === labelsDigest(cluster.labels)));
  const schedules = isOrdered('schedules')
    ? withLimitsOf(stored.schedules, asked.schedules)
    : withLimitsOf(asked.schedules, stored.schedules);
  return {
    ...(provider.withRules?.(cluster, stored, asked) ?? stored),
    limits: lowerLimits(stored.limits, asked.limits),
    hibernate: isOrdered('hibernate') ? asked.hibernate : stored.hibernate,
    schedules: schedules.length > 0 ? schedules : undefined,
  };
}

/** Who the settings sign in to the cloud as, and with whose token. */
export function credentialOf(provider: Provider, settings: Settings): string {
  return `${provider.identity(settings).principal} by ${issuerOf(settings)}`;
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
