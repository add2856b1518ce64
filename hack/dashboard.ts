// The Grafana dashboard.

interface Panel {
  title: string;
  /** By legend. */
  queries: Record<string, string>;
  unit?: string;
}

const DATASOURCE = { type: 'prometheus', uid: '${datasource}' };
const GRID_COLUMNS = 24;
const CLUSTER = '{{hosted_cluster}}';

/** Two replicas can both report a cluster for a moment, while it moves. */
function ofClusters(metric: string, ...labels: string[]): string {
  const by = ['hosted_cluster', ...labels].join(', ');
  return `max by (${by}) (autoprovision_cluster_${metric}{hosted_cluster=~"$cluster"})`;
}

function ofResource(resource: string): string {
  return `max by (hosted_cluster) (autoprovision_cluster_usage{hosted_cluster=~"$cluster",resource="${resource}"})`;
}

function vCPUHoursBy(label: string): string {
  return `sum by (${label}) (increase(autoprovision_cluster_vcpu_seconds_total{hosted_cluster=~"$cluster"}[1d])) / 3600`;
}

function rateBy(labels: string, counter: string): string {
  return `sum by (${labels}) (rate(${counter}[$__rate_interval]))`;
}

function quantiles(histogram: string): Panel['queries'] {
  const quantile = (share: number): string =>
    `histogram_quantile(${share}, ${rateBy('le', `${histogram}_bucket`)})`;
  return { median: quantile(0.5), p99: quantile(0.99) };
}

const TOTALS: Panel[] = [
  { title: 'Clusters with the gate on', queries: { clusters: `sum(${ofClusters('gate_enabled')})` } },
  { title: 'Ready clusters', queries: { clusters: `sum(${ofClusters('ready')})` } },
  { title: 'Nodes', queries: { nodes: `sum(${ofClusters('nodes')})` } },
  { title: 'vCPUs', queries: { vCPUs: `sum(${ofClusters('vcpus')})` } },
];

const GRAPHS: Panel[] = [
  {
    title: 'Clusters by phase',
    queries: { '{{phase}}': `sum by (phase) (${ofClusters('phase', 'phase')})` },
  },
  {
    title: 'Clusters by failing reason',
    queries: { '{{reason}}': `sum by (reason) (${ofClusters('condition_failing', 'reason')})` },
  },
  {
    title: 'Clusters by gate source',
    queries: { '{{source}}': `count by (source) (${ofClusters('gate_enabled', 'source')})` },
  },
  { title: 'Nodes, largest clusters', queries: { [CLUSTER]: `topk(10, ${ofClusters('nodes')})` } },
  {
    title: 'Share of a limit in use, fullest clusters',
    unit: 'percentunit',
    queries: {
      [`${CLUSTER} {{resource}}`]: `topk(10, ${ofClusters('usage', 'resource')} / (${ofClusters('limit', 'resource')} > 0))`,
    },
  },
  {
    title: 'GPUs, largest clusters',
    queries: { [CLUSTER]: `topk(10, ${ofResource('gpus')})` },
  },
  {
    title: 'Memory, largest clusters',
    unit: 'bytes',
    queries: { [CLUSTER]: `topk(10, ${ofResource('memory')})` },
  },
  {
    title: 'vCPU-hours of the last day, by capacity type',
    queries: { '{{capacity_type}}': vCPUHoursBy('capacity_type') },
  },
  {
    title: 'vCPU-hours of the last day, largest clusters',
    queries: { [CLUSTER]: `topk(10, ${vCPUHoursBy('hosted_cluster')})` },
  },
  {
    title: 'Claims without a node',
    queries: { [CLUSTER]: `topk(10, ${ofClusters('node_claims')} - ${ofClusters('nodes')})` },
  },
  {
    title: 'Oldest machine that has not joined',
    unit: 's',
    queries: { [CLUSTER]: `topk(10, ${ofClusters('oldest_unjoined_machine_seconds')})` },
  },
  {
    title: 'Launch to registration, whole fleet',
    unit: 's',
    queries: quantiles('autoprovision_node_registration_seconds'),
  },
  {
    title: 'Token time left, lowest',
    unit: 's',
    queries: { [CLUSTER]: `bottomk(10, ${ofClusters('token_expiry_timestamp_seconds')} - time())` },
  },
  {
    title: 'Oldest pending CSR',
    unit: 's',
    queries: { [CLUSTER]: `topk(10, ${ofClusters('oldest_pending_csr_seconds')})` },
  },
  {
    title: 'CSR verdicts, whole fleet',
    unit: 'ops',
    queries: { '{{verdict}}': rateBy('verdict', 'autoprovision_csr_verdicts_total') },
  },
  {
    title: 'CSR approval time, whole fleet',
    unit: 's',
    queries: quantiles('autoprovision_csr_approval_seconds'),
  },
  {
    title: 'Cloud calls, whole fleet',
    unit: 'ops',
    queries: { '{{action}} {{result}}': rateBy('action, result', 'autoprovision_cloud_calls_total') },
  },
  {
    title: 'Failing watches',
    queries: { '{{resource}}': 'sum by (resource) (autoprovision_watches_failing)' },
  },
  {
    title: 'Unleash silence',
    unit: 's',
    queries: { '{{instance}}': 'autoprovision_unleash_silence_seconds' },
  },
  { title: 'Shards held', queries: { '{{instance}}': 'autoprovision_shards_held' } },
  { title: 'Queue depth', queries: { '{{instance}}': 'autoprovision_queue_depth' } },
  {
    title: 'Operator memory',
    unit: 'bytes',
    queries: { '{{instance}}': 'process_resident_memory_bytes and on (job, instance) autoprovision_shards' },
  },
];

export function dashboard(): object {
  const totalsHeight = 4;
  const cluster = {
    name: 'cluster',
    type: 'query',
    datasource: DATASOURCE,
    query: 'label_values(autoprovision_cluster_phase, hosted_cluster)',
    refresh: 2,
    multi: true,
    includeAll: true,
    allValue: '.*',
    current: { text: 'All', value: '$__all' },
  };
  const panels = [
    ...layOut(TOTALS, 'stat', { top: 0, perRow: 4, height: totalsHeight }),
    ...layOut(GRAPHS, 'timeseries', { top: totalsHeight, perRow: 3, height: 8 }),
  ];
  return {
    uid: 'autoprovision',
    title: 'Autoprovision',
    schemaVersion: 39,
    time: { from: 'now-6h', to: 'now' },
    refresh: '1m',
    templating: { list: [{ name: 'datasource', type: 'datasource', query: 'prometheus' }, cluster] },
    panels: panels.map((panel, index) => ({ id: index + 1, ...panel })),
  };
}

function layOut(
  panels: Panel[],
  type: string,
  grid: { top: number; perRow: number; height: number },
): object[] {
  const { top, perRow, height } = grid;
  const width = GRID_COLUMNS / perRow;
  return panels.map(({ title, queries, unit = 'short' }, index) => ({
    type,
    title,
    datasource: DATASOURCE,
    gridPos: {
      x: (index % perRow) * width,
      y: top + Math.floor(index / perRow) * height,
      w: width,
      h: height,
    },
    fieldConfig: { defaults: { unit, color: { mode: 'palette-classic' } }, overrides: [] },
    targets: Object.entries(queries).map(([legendFormat, expr], query) => ({
      refId: `Q${query}`,
      legendFormat,
      expr,
    })),
  }));
}
