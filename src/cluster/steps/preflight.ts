import type { Cloud, PreflightFailure } from '../../contracts/cloud.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import { digest } from '../../util/digest.ts';
import type { Pass } from '../context.ts';

/** No watch tells of a change in the cloud. */
const ROUTINE_MS = 60_000;
/** While there is an obstacle, and before a start. */
const URGENT_MS = 2000;

interface Finding {
  /** A ConditionError says why the cloud could not be asked. */
  found: PreflightFailure | ConditionError | undefined;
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
): Promise<ConditionError | undefined> {
  const { karpenter } = pass.installation;
  const found = await look(pass, cloud);
  if (!found) return undefined;
  const problem = found instanceof ConditionError ? found : found.problem;
  pass.report.fail('CloudReady', problem);
  if (!(found instanceof ConditionError)) {
    if (found.mustStop) await karpenter.stop();
    else if (purpose === 'removing') return undefined;
  }
  return karpenter.isAtZero ? problem : undefined;
}

async function look({ installation, record, report }: Pass, cloud: Cloud): Promise<Finding['found']> {
  if (!cloud.preflight) return undefined;
  // Proving the credentials has just failed, and does the retrying.
  if (cloud.failure instanceof ConditionError) return cloud.failure;
  const settings = digest(record.settings);
  let latest = findings.get(cloud);
  const isUrgent = latest?.found !== undefined || installation.karpenter.isAtZero;
  if (latest?.settings !== settings || Date.now() - latest.at >= (isUrgent ? URGENT_MS : ROUTINE_MS)) {
    latest = { found: await cloud.preflight().catch(asConditionError), settings, at: Date.now() };
    findings.set(cloud, latest);
  }
  report.againAt(latest.at + ROUTINE_MS);
  return latest.found;
}
