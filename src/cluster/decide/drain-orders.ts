// A forgotten policy that says "gate off, Drain" can start to win by accident, for example when a stronger policy
// is deleted. That must not drain or hibernate a cluster, so the record remembers which sources are leftovers. Pure.
import type { Phase } from '../../api/autoprovisioner.ts';
import type { ClusterRecord } from '../../api/record.ts';
import type { Settings } from '../../api/settings.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { withLimitsOf } from '../../gates/limits.ts';
import type { HibernationOrder, Resolution } from '../../gates/resolve.ts';
import { digest } from '../../util/digest.ts';

export type GateRecord = Pick<
  ClusterRecord,
  'gate' | 'labels' | 'overruled' | 'overruledDrains' | 'hibernationOrders' | 'overruledHibernations'
>;

/**
 * The gate's part of the record. A source is listed as overruled if a stronger one was winning over it, or if it
 * began to apply because the cluster's labels changed. It stays listed only while its value stays the same, so
 * setting it to false again later is a deliberate order to drain.
 */
export function gateRecord(
  { record: stored, labels }: Pick<HostedCluster, 'record' | 'labels'>,
  resolution: Resolution,
  previous: Phase | undefined,
): GateRecord {
  const { gate, answers, drainSources, settings, invalid } = resolution;
  const current = { gate, labels: labelsDigest(labels) };
  if (stored && invalid)
    return {
      gate,
      labels: stored.labels,
      overruled: stored.overruled,
      overruledDrains: stored.overruledDrains,
      hibernationOrders: stored.hibernationOrders,
      overruledHibernations: stored.overruledHibernations,
    };

  const wasRelabelled =
    stored?.labels !== undefined && stored.labels !== current.labels && previous !== 'Draining';
  const cameByLabel = (source: string): boolean => wasRelabelled && source.startsWith('policy/');
  const wasDeciding = (source: string): boolean =>
    stored?.gate.enabled === false && stored.gate.source === source;
  const sayingFalse = answers
    .filter(({ source, enabled }) => enabled === false && source !== 'default')
    .map(({ source }) => source);
  return {
    ...current,
    ...hibernationRecord(stored, resolution, cameByLabel),
    overruled: sayingFalse.filter(
      (source) =>
        gate.enabled || stored?.overruled.includes(source) || (cameByLabel(source) && !wasDeciding(source)),
    ),
    overruledDrains: drainSources.filter(
      (source) =>
        settings.whenDisabled === 'Retain' ||
        (!gate.enabled && (stored?.overruledDrains?.includes(source) || cameByLabel(source))),
    ),
  };
}

export function labelsDigest(labels: HostedCluster['labels']): string {
  return digest(labels, 8);
}

function hibernationRecord(
  stored: ClusterRecord | undefined,
  { hibernationOrders: orders, settings, origins }: Resolution,
  cameByLabel: (source: string) => boolean,
): Pick<GateRecord, 'hibernationOrders' | 'overruledHibernations'> {
  const isOverruled = ({ source, setting, id }: HibernationOrder): boolean => {
    const loses = setting === 'hibernate' ? !settings.hibernate : origins.schedules !== source;
    const isNew = !stored?.hibernationOrders?.includes(id);
    return loses || (isNew && cameByLabel(source)) || (stored?.overruledHibernations ?? []).includes(id);
  };
  const idsOf = (some: HibernationOrder[]): string[] | undefined =>
    some.length > 0 ? some.map(({ id }) => id) : undefined;
  return { hibernationOrders: idsOf(orders), overruledHibernations: idsOf(orders.filter(isOverruled)) };
}

/** The orders to hibernate that win only by accident. */
export function accidentalHibernations(
  cluster: Pick<HostedCluster, 'record' | 'labels'>,
  resolution: Resolution,
): HibernationOrder[] {
  const { hibernationOrders, origins } = resolution;
  if (hibernationOrders.length === 0) return [];
  const { overruledHibernations = [] } = gateRecord(cluster, resolution, undefined);
  return hibernationOrders.filter(
    ({ source, setting, id }) => origins[setting] === source && overruledHibernations.includes(id),
  );
}

/** The settings that the sources give, without those orders. */
export function orderedSettings(
  cluster: Pick<HostedCluster, 'record' | 'labels'>,
  resolution: Resolution,
): Settings {
  const settings = { ...resolution.settings };
  for (const { setting } of accidentalHibernations(cluster, resolution)) {
    if (setting === 'hibernate') delete settings.hibernate;
    else settings.schedules = withLimitsOf(settings.schedules);
  }
  return settings;
}

/** For a record that was lost. Restored policies may be out of date, so none of them may start a drain. */
export function recoveredGateRecord({ labels }: HostedCluster, resolution: Resolution): GateRecord {
  const overruling = { ...resolution, gate: { ...resolution.gate, enabled: true } };
  const record = gateRecord({ labels, record: undefined }, overruling, undefined);
  return { ...record, gate: resolution.gate, overruledHibernations: record.hibernationOrders };
}

/** The source whose "false" or "Drain" wins only by accident, if there is one. */
export function accidentalWinner(
  { gate, overruled, overruledDrains = [] }: GateRecord,
  { origins }: Resolution,
): string | undefined {
  if (overruled.includes(gate.source)) return gate.source;
  return overruledDrains.find((source) => source === origins.whenDisabled);
}
