import { OPERATOR } from '../api/names.ts';

export interface Alert {
  name: string;
  severity: 'critical' | 'warning';
  expr: string;
  for: string;
  summary: string;
}

const CLUSTER = '{{ $labels.hosted_cluster }}';

/** Drops the labels of the pod, so that an alert carries on when another replica takes the cluster. */
const perCluster = (series: string): string => `max by (hosted_cluster) (${series})`;
const inPhase = (phases: string): string => perCluster(`autoprovision_cluster_phase{phase=~"${phases}"}`);
const failsWith = (reason: string): string => `autoprovision_cluster_condition_failing{reason="${reason}"}`;

const NOT_JOINING = 'AutoprovisionMachinesNotJoining';
/** Karpenter replaces a machine that has not joined after 15 minutes, so the range spans the next one's first minutes. */
const machineIsLate = `${perCluster('max_over_time(autoprovision_cluster_oldest_unjoined_machine_seconds[20m])')} > 720`;
/**
 * A closed class launches hardly any machine. It keeps the alert firing but cannot start it, because a guest can fake
 * failed launches. The ranges bridge a restart of the operator or of Prometheus.
 */
const classStaysClosed =
  `${perCluster('max_over_time(autoprovision_cluster_node_classes_failing[10m])')} and ` +
  perCluster(`max_over_time(ALERTS{alertname="${NOT_JOINING}",alertstate="firing"}[1h])`);

/** Each has a section of the same name in docs/operations.md. */
export const ALERTS: Alert[] = [
  {
    name: 'AutoprovisionDown',
    severity: 'critical',
    expr: 'absent(autoprovision_shards_held > 0)',
    for: '5m',
    summary: 'No replica of the operator is at work, so no new node joins any cluster.',
  },
  {
    name: 'AutoprovisionShardUnowned',
    severity: 'critical',
    expr: '0 < sum(autoprovision_shards_held) < max(autoprovision_shards)',
    for: '5m',
    summary: 'A shard has no owner, so no new node joins its clusters.',
  },
  {
    name: 'AutoprovisionTokenExpiring',
    severity: 'critical',
    expr: `${perCluster('autoprovision_cluster_stalled_token_expiry_timestamp_seconds')} - time() < 2 * 3600 and ${inPhase('Pending|Active')}`,
    for: '5m',
    summary: `The token that new nodes of ${CLUSTER} boot with has less than two hours left.`,
  },
  {
    name: 'AutoprovisionCSRPending',
    severity: 'warning',
    expr: `${perCluster('autoprovision_cluster_oldest_pending_csr_seconds')} > 300`,
    for: '5m',
    summary: `A machine of ${CLUSTER} has waited ten minutes for a certificate.`,
  },
  {
    name: NOT_JOINING,
    severity: 'warning',
    expr: `${machineIsLate} or (${classStaysClosed})`,
    for: '1m',
    summary: `Machines of ${CLUSTER} are launched, and do not become nodes.`,
  },
  {
    name: 'AutoprovisionGateBypassed',
    severity: 'critical',
    expr: perCluster(failsWith('GateBypassed')),
    for: '0m',
    summary: `Somebody in ${CLUSTER} launched machines past its limits or rules, so its Karpenter is stopped.`,
  },
  {
    name: 'AutoprovisionOverLimit',
    severity: 'warning',
    expr: perCluster(failsWith('OverLimit')),
    for: '2h',
    summary: `${CLUSTER} has had more machines than its limits allow for two hours.`,
  },
  {
    name: 'AutoprovisionClusterNotReady',
    severity: 'warning',
    expr: `${perCluster('autoprovision_cluster_ready')} == 0 and ${inPhase('Pending|Active')} unless ${perCluster(failsWith('PlatformPaused'))}`,
    for: '30m',
    summary: `${CLUSTER} should have a working Karpenter, and is not Ready.`,
  },
  {
    name: 'AutoprovisionDeletionStuck',
    severity: 'warning',
    expr: inPhase('Deleting'),
    for: '30m',
    summary: `The deletion of ${CLUSTER} is still waiting for its machines.`,
  },
  {
    name: 'AutoprovisionDrainStuck',
    severity: 'warning',
    expr: inPhase('Draining'),
    for: '2h',
    summary: `${CLUSTER} has been draining for two hours.`,
  },
  {
    name: 'AutoprovisionClusterAbandoned',
    severity: 'warning',
    expr: perCluster('autoprovision_cluster_abandoned'),
    for: '1h',
    summary: `${CLUSTER} went without a deletion, and its machines may still be running.`,
  },
  {
    name: 'AutoprovisionMachinesLeft',
    severity: 'warning',
    expr: 'max by (hosted_cluster, infra_id, machines, secret) (autoprovision_machines_left)',
    for: '5m',
    summary: `Machines of ${CLUSTER} may be running, and the operator cannot end them: {{ $labels.machines }}.`,
  },
  {
    name: 'AutoprovisionUpgradeHalted',
    severity: 'warning',
    expr: `count(${failsWith('UpgradeHalted')})`,
    for: '15m',
    summary: 'A Karpenter upgrade failed, and the other clusters are waiting.',
  },
  {
    name: 'AutoprovisionRolloutHalted',
    severity: 'warning',
    expr: perCluster(failsWith('RolloutFailed')),
    for: '5m',
    summary: `A change of what nodes run failed in ${CLUSTER}, and no other cluster takes it.`,
  },
  {
    name: 'AutoprovisionPolicyInvalid',
    severity: 'warning',
    expr: 'max by (policy) (autoprovision_policy_valid) == 0',
    for: '15m',
    summary: 'Policy {{ $labels.policy }} is invalid, so its clusters keep their last settings.',
  },
  {
    name: 'AutoprovisionWatchFailing',
    severity: 'warning',
    expr: 'sum by (resource) (autoprovision_watches_failing) > 0',
    for: '15m',
    summary: 'The operator cannot follow {{ $labels.resource }} on some API server.',
  },
  {
    name: 'AutoprovisionCloudCallsFailing',
    severity: 'warning',
    expr:
      'sum by (action) (rate(autoprovision_cloud_calls_total{result="error"}[10m])) > ' +
      '0.5 * sum by (action) (rate(autoprovision_cloud_calls_total[10m]))',
    for: '15m',
    summary: 'Most {{ $labels.action }} calls to the cloud fail.',
  },
  {
    name: 'AutoprovisionUnleashSilent',
    severity: 'warning',
    expr: 'max(autoprovision_unleash_silence_seconds) > 600',
    for: '5m',
    summary: 'Unleash does not answer, so a change of its flag has no effect.',
  },
];

/** A Prometheus rule file, which is also the spec of a PrometheusRule. */
export function alertRules(): object {
  const rules = ALERTS.map((alert) => ({
    alert: alert.name,
    expr: alert.expr,
    for: alert.for,
    labels: { severity: alert.severity },
    annotations: { summary: alert.summary, runbook: `docs/operations.md#${alert.name.toLowerCase()}` },
  }));
  return { groups: [{ name: OPERATOR, rules }] };
}
