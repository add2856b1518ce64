import { release as releaseClusters, type ClusterRelease } from '../commands/release.ts';
import type { ReportFlags } from './flags.ts';
import { counted, paint, render } from './output.ts';
import { withSession } from '../commands/session.ts';

export interface ReleaseFlags extends ReportFlags {
  all: boolean;
  dryRun: boolean;
}

export async function release(key: string | undefined, flags: ReleaseFlags): Promise<void> {
  if (flags.all === (key !== undefined))
    throw new Error('give either one cluster, as namespace/name, or --all');
  const clusters = await withSession(flags, (session) => releaseClusters(session, key, flags.dryRun));
  process.stdout.write(render({ clusters }, flags.output, releaseLines));
  const failed = clusters.filter(({ result }) => result === 'failed');
  if (failed.length > 0) throw new Error(`${counted(failed.length, 'cluster')} could not be released`);
}

function releaseLines({ clusters }: { clusters: ClusterRelease[] }): string[] {
  return clusters.length > 0 ? clusters.flatMap(clusterLines) : ['Nothing is installed in any cluster.'];
}

function clusterLines(report: ClusterRelease): string[] {
  const { cluster, result, unmanagedNodes, guestError, reinstalledBy, deleting, error } = report;
  if (result === 'not installed') return [`${cluster}: not installed`];
  if (result === 'failed') return [`${cluster}: ${paint('red', 'failed')}: ${error ?? ''}`];
  const nodes = unmanagedNodes === undefined ? 'an unknown number of nodes' : counted(unmanagedNodes, 'node');
  const details = [
    guestError &&
      `The guest cannot be reached (${guestError}). Its ServiceAccount, RBAC, admission policies and status ConfigMap stay.`,
    deleting && 'The hosted cluster is being deleted, and its machines are now yours to end.',
    reinstalledBy && `The gate is on, by ${reinstalledBy}: a running operator will install again.`,
  ];
  return [
    `${cluster}: ${result}, leaving ${nodes} unmanaged`,
    ...details.filter((line) => typeof line === 'string').map((line) => `  ${paint('yellow', line)}`),
  ];
}
