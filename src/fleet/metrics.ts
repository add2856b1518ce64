// Gauges that are read from the fleet at each scrape, so that no series outlives its cluster.
import { Counter, Gauge } from 'prom-client';
import type { AutoprovisionerStatus } from '../api/autoprovisioner.ts';
import type { Limits } from '../api/limits.ts';
import type { ClusterReconciler } from '../cluster/reconciler.ts';
import { backupName } from '../cluster/runtime/backups.ts';
import { isOurCondition } from '../cluster/status/conditions.ts';
import { RESOURCES } from '../contracts/capacity.ts';
import type { Ownership } from '../election/ownership.ts';
import type { Gate, GateValues } from '../gates/registry.ts';
import type { UnleashSource } from '../gates/unleash.ts';
import { isTrue } from '../kube/objects/metadata.ts';
import { quantityOf } from '../kube/objects/quantity.ts';
import { someOf } from '../util/text.ts';
import type { Fleet } from './fleet.ts';

export interface Observed {
  fleet: Fleet;
  /** Absent until the management cluster has been read. */
  ownership: Ownership | undefined;
  unleash: UnleashSource | undefined;
  shards: number;
  /** The operator's own values, before any cluster's sources. */
  gates: GateValues;
}

/** An undefined value gives no series. */
type Sample = [value: number | boolean | undefined, labels?: Record<string, string>];

/** Call it once. `observe` is asked at each scrape. */
export function registerFleetMetrics(observe: () => Observed): void {
  function gauge(name: string, help: string, labelNames: string[], read: (now: Observed) => Sample[]): void {
    new Gauge({
      name,
      help,
      labelNames,
      collect() {
        this.reset();
        // Without labels, a reset leaves a zero behind.
        if (labelNames.length === 0) this.remove({});
        for (const [value, labels = {}] of read(observe())) {
          if (value !== undefined) this.set(labels, Number(value));
        }
      },
    });
  }

  /** Only a cluster's owner reports it, so sums over replicas count it once. */
  function clusterGauge(
    name: string,
    help: string,
    labelNames: string[],
    read: (status: AutoprovisionerStatus, reconciler: ClusterReconciler) => Sample[],
  ): void {
    // Prometheus and Thanos set labels called namespace and cluster themselves.
    gauge(`autoprovision_cluster_${name}`, help, ['hosted_cluster', ...labelNames], ({ fleet }) => {
      const clusters = new Set(fleet.view.platform.keys());
      return [...fleet.reconcilers].flatMap(([key, reconciler]) => {
        const status = fleet.view.provisioners.get(key)?.status;
        if (!status || !clusters.has(key)) return [];
        const samples = read(status, reconciler);
        return samples.map(([value, labels]): Sample => [value, { hosted_cluster: key, ...labels }]);
      });
    });
  }

  gauge(
    'autoprovision_cluster_abandoned',
    '1 for a cluster that went without a deletion. Its machines run on until someone releases it or ends them.',
    ['hosted_cluster'],
    ({ fleet }) =>
      [...fleet.reconcilers.keys()].flatMap((key): Sample[] => {
        return fleet.view.readableCluster(key)?.abandoned ? [[1, { hosted_cluster: key }]] : [];
      }),
  );
  gauge(
    'autoprovision_machines_left',
    '1 for a cluster whose machines the operator cannot end, with their ids and the Secret that remembers them.',
    ['hosted_cluster', 'infra_id', 'machines', 'secret'],
    ({ fleet, ownership }) =>
      fleet.backups.all().flatMap((backup): Sample[] => {
        const { cluster, record, left } = backup;
        if (!left || !ownership?.owns(cluster)) return [];
        const machines = someOf(left.machines, 10) || 'unknown';
        const labels = { hosted_cluster: cluster, infra_id: record.infraID ?? '', machines };
        return [[1, { ...labels, secret: backupName(backup) }]];
      }),
  );
  clusterGauge(
    'gate_enabled',
    'Whether the Autoprovision gate is on, with the source that decided it.',
    ['source'],
    ({ gate }) => (gate ? [[gate.enabled, { source: gate.source }]] : []),
  );
  clusterGauge('phase', "1, with the cluster's present phase.", ['phase'], ({ phase }) =>
    phase ? [[1, { phase }]] : [],
  );
  clusterGauge('ready', 'Whether the Ready condition is true.', [], ({ conditions = [] }) => [
    [isTrue(conditions, 'Ready')],
  ]);
  clusterGauge(
    'condition_failing',
    '1 for each false condition of a cluster that is not Disabled.',
    ['condition', 'reason'],
    ({ phase, conditions = [] }) =>
      conditions
        .filter(isOurCondition)
        .filter(({ status }) => status === 'False' && phase !== 'Disabled')
        .map(({ type, reason }) => [1, { condition: type, reason }]),
  );
  clusterGauge('nodes', 'Registered nodes that Karpenter owns.', [], ({ nodes }) => [[nodes]]);
  clusterGauge('node_claims', 'NodeClaims, registered or not.', [], ({ nodeClaims }) => [[nodeClaims]]);
  clusterGauge('vcpus', 'vCPUs of the registered nodes that Karpenter owns.', [], ({ vCPUs }) => [[vCPUs]]);
  clusterGauge(
    'usage',
    "Karpenter's machines by the cloud's record: nodes, cpu, memory in bytes, and gpus.",
    ['resource'],
    ({ usage }) => amountsOf(usage),
  );
  clusterGauge('limit', 'The limits that are in force, in the same units.', ['resource'], ({ limits }) =>
    amountsOf(limits),
  );
  new Counter({
    name: 'autoprovision_cluster_vcpu_seconds_total',
    help: "vCPU-seconds of Karpenter's running machines, by the cloud's record. Divide by 3600 for vCPU-hours.",
    labelNames: ['hosted_cluster', 'capacity_type'],
    collect() {
      this.reset();
      for (const [key, { meter }] of observe().fleet.reconcilers) {
        for (const [type, hours] of meter?.vCPUHours() ?? [])
          this.inc({ hosted_cluster: key, capacity_type: type }, hours * 3600);
      }
    },
  });
  clusterGauge(
    'token_expiry_timestamp_seconds',
    'When the oldest token in any node class stops letting new nodes join.',
    [],
    ({ tokenExpiresAt }) => (tokenExpiresAt ? [[Date.parse(tokenExpiresAt) / 1000]] : []),
  );
  clusterGauge(
    'stalled_token_expiry_timestamp_seconds',
    'While node classes are offered no new token: when the last one may expire. No guest can change it.',
    [],
    ({ stalledTokenExpiresAt }) =>
      stalledTokenExpiresAt ? [[Date.parse(stalledTokenExpiresAt) / 1000]] : [],
  );
  clusterGauge(
    'oldest_pending_csr_seconds',
    "The age of the oldest pending CSR of a machine of Karpenter's, or 0.",
    [],
    (_status, { guest }) => {
      if (!guest) return [];
      const now = guest.client.clock.now();
      return [[Math.max(0, now - (guest.oldestPendingCsrAt ?? now)) / 1000]];
    },
  );
  clusterGauge(
    'oldest_unjoined_machine_seconds',
    "The age, by the cloud's record, of the oldest machine of the last 30 minutes that has not registered, or 0.",
    [],
    (_status, { guest }) => {
      if (!guest) return [];
      const now = guest.client.clock.now();
      return [[Math.max(0, now - (guest.oldestUnjoinedLaunchAt ?? now)) / 1000]];
    },
  );
  clusterGauge(
    'node_classes_failing',
    'Node classes that the launch gate has closed because their machines did not join. Absent if there is none.',
    [],
    ({ nodeClasses = [] }) => {
      const failing = nodeClasses.filter(({ reason }) => reason === 'LaunchesFailing');
      return failing.length > 0 ? [[failing.length]] : [];
    },
  );

  gauge('autoprovision_policy_valid', 'Whether a policy is valid. From the leader.', ['policy'], (now) =>
    now.ownership?.ownsFleetDuties()
      ? now.fleet.view.layers.map(({ name, problem }) => [!problem, { policy: name }])
      : [],
  );
  gauge('autoprovision_queue_depth', 'Clusters that are waiting for a pass.', [], ({ fleet }) => [
    [fleet.queueDepth],
  ]);
  gauge('autoprovision_shards', 'The value of --shards.', [], ({ shards }) => [[shards]]);
  gauge(
    'autoprovision_shards_held',
    'Shards that this replica owns. A standby has 0.',
    [],
    ({ ownership }) => [[ownership?.heldShards().length ?? 0]],
  );
  gauge(
    'autoprovision_unleash_silence_seconds',
    'The time since Unleash last answered, or else since start. Only with --unleash-url.',
    [],
    ({ unleash }) => (unleash ? [[(unleash.ageMs() ?? process.uptime() * 1000) / 1000]] : []),
  );
  gauge(
    'kubernetes_feature_enabled',
    "A gate's value by default, feature set and flag. Other sources can change it for a cluster.",
    ['name', 'stage'],
    ({ fleet, gates }) =>
      fleet.view.registry.gates.map((gate) => [
        gates[gate.name] ?? gate.default,
        { name: gate.name, stage: stageLabel(gate) },
      ]),
  );
  gauge('process_resident_memory_bytes', "The operator's resident memory.", [], () => [
    [process.memoryUsage.rss()],
  ]);
}

function amountsOf(amounts: Limits = {}): Sample[] {
  const given = RESOURCES.filter((resource) => amounts[resource] !== undefined);
  return given.map((resource) => [quantityOf(amounts[resource]), { resource }]);
}

/** As Kubernetes writes it. */
function stageLabel({ stage }: Gate): string {
  return stage === 'GA' ? '' : stage.toUpperCase();
}
