import { asValue, Blocked } from '../../contracts/blocked.ts';
import type { Cloud, Obstacle } from '../../contracts/cloud.ts';
import { digest } from '../../kube/digest.ts';
import type { Pass } from './pass.ts';

/** No watch tells of a change in the cloud. */
const ROUTINE_MS = 60_000;
/** While there is an obstacle, and before a start. */
const URGENT_MS = 2000;

interface Finding {
  /** A Blocked says why the cloud could not be asked. */
  found: Obstacle | Blocked | undefined;
  settings: string;
  at: number;
}

const findings = new WeakMap<Cloud, Finding>();

/**
 * Reports what the cloud's set-up lacks, and stops a Karpenter that would do harm in it.
 * Resolves to why Karpenter may not be deployed for this purpose, if it may not.
 */
export async function findObstacle(
  pass: Pass,
  cloud: Cloud,
  purpose: 'launching' | 'removing',
): Promise<Blocked | undefined> {
  const { karpenter } = pass.installation;
  const found = await look(pass, cloud);
  if (!found) return undefined;
  const problem = found instanceof Blocked ? found : found.problem;
  pass.report.fail('CloudReady', problem);
  if (!(found instanceof Blocked)) {
    if (found.mustStop) await karpenter.stop();
    else if (purpose === 'removing') return undefined;
  }
  return karpenter.isAtZero ? problem : undefined;
}

async function look({ installation, record, report }: Pass, cloud: Cloud): Promise<Finding['found']> {
  if (!cloud.obstacle) return undefined;
  // Proving the credentials has just failed, and does the retrying.
  if (cloud.failure instanceof Blocked) return cloud.failure;
  const settings = digest(record.settings);
  let latest = findings.get(cloud);
  const isUrgent = latest?.found !== undefined || installation.karpenter.isAtZero;
  if (latest?.settings !== settings || Date.now() - latest.at >= (isUrgent ? URGENT_MS : ROUTINE_MS)) {
    latest = { found: await cloud.obstacle().catch(asValue), settings, at: Date.now() };
    findings.set(cloud, latest);
  }
  report.againAt(latest.at + ROUTINE_MS);
  return latest.found;
}
