// The condition CloudReady: the cluster's role works, and the set-up in the cloud is one that Karpenter can run in.
import type { Cloud, PreflightFailure } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Context } from '../context.ts';
import { accountChangeRefusal } from '../decide/settings.ts';
import type { CloudAccess, PreflightResult } from '../runtime/cloud-access.ts';

/** Settles which settings are in force, and resolves to the cloud as their role sees it. */
export async function connectCloud(context: Context): Promise<Cloud> {
  const { runtime, provider, cluster, guest, report, proposed } = context;
  const access = (): CloudAccess => runtime.cloudAccess(provider, cluster);
  access().cloud.useGuest?.(guest?.client);
  if (runtime.cloudToken) {
    await report.step('CloudReady', () => adoptProposedSettings(context));
    await report.step('CloudReady', () => access().prove());
  }
  const inUse = [runtime.record.settings, ...(proposed instanceof ConditionError ? [] : [proposed])];
  runtime.forgetRolesExcept(inUse.map((settings) => provider.identity(settings).principal));
  return access().cloud;
}

/** A new role replaces the old one only after it has worked, so that a typo in a policy stops no Karpenter. */
async function adoptProposedSettings(context: Context): Promise<void> {
  const { proposed, provider, cluster, guest, runtime } = context;
  if (proposed instanceof ConditionError) throw proposed;
  const { record } = runtime;
  const refusal = accountChangeRefusal(provider, record, proposed, guest?.hasClaims ?? 'unknown');
  if (refusal) throw refusal;
  const isNewIdentity =
    provider.identity(proposed).principal !== provider.identity(record.settings).principal;
  if (record.karpenter && isNewIdentity) await runtime.cloudAccess(provider, cluster, proposed).prove();
  await runtime.amendRecord({ settings: proposed });
}

export async function runPreflight(context: Context): Promise<PreflightResult> {
  const { runtime, provider, cluster, report } = context;
  const access = runtime.cloudAccess(provider, cluster);
  const { found, againAt } = await access.preflight(runtime.record.settings, runtime.karpenter.isAtZero);
  report.againAt(againAt);
  if (found) report.fail('CloudReady', problemOf(found));
  return found;
}

export function problemOf(found: PreflightFailure | ConditionError): ConditionError {
  return found instanceof ConditionError ? found : found.problem;
}
