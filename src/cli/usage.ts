import type { Usage } from '../api/limits.ts';
import { withFleet } from '../commands/session.ts';
import { usageReport, type ClusterUsage } from '../commands/usage.ts';
import { RESOURCES } from '../contracts/capacity.ts';
import { quantityOf } from '../kube/objects/quantity.ts';
import type { ReportFlags } from './flags.ts';
import { paragraphs, render, table, type Cell } from './output.ts';

const HEADINGS = ['NODES', 'VCPUS', 'MEMORY', 'GPUS'];

export async function usage(key: string | undefined, flags: ReportFlags): Promise<void> {
  const report = await withFleet(flags, (session) => usageReport(session, key));
  const lines = ({ clusters }: typeof report): string[] =>
    paragraphs(clusterLines(clusters), key ? typeLines(clusters[0]?.usage) : []);
  process.stdout.write(render(report, flags.output, lines));
}

function clusterLines(clusters: ClusterUsage[]): string[] {
  if (clusters.length === 0) return ['No hosted cluster has a Karpenter.'];
  const rows = clusters.map(({ cluster, usage, limits }) => [
    cluster,
    ...RESOURCES.map((resource) => amountCell(usage?.[resource], limits[resource])),
  ]);
  return table(['CLUSTER', ...HEADINGS], rows);
}

function amountCell(used: string | number | undefined, limit: string | number | undefined): Cell {
  if (limit === undefined) return used;
  return {
    text: `${used ?? '-'} of ${limit}`,
    colour: quantityOf(used) > quantityOf(limit) ? 'red' : undefined,
  };
}

function typeLines({ byType = [] }: Partial<Usage> = {}): string[] {
  const rows = byType.map((row) => [
    row.instanceType,
    row.capacityType,
    ...RESOURCES.map((resource) => row[resource]),
  ]);
  return rows.length > 0 ? table(['INSTANCE TYPE', 'CAPACITY TYPE', ...HEADINGS], rows) : [];
}
