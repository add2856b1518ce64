// The condition CloudReady: the cluster's role works, and the set-up in the cloud is one that Karpenter can run in.
import type { Cloud, PreflightFailure } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Context } from '../context.ts';
import { accountChangeRefusal } from '../decide/settings.ts';
import type { PreflightResult } from '../runtime/cloud-access.ts';

/** Settles which settings are in force, and resolves to the cloud as their role sees it. */
export async function connectCloud(context: Context): Promise<Cloud> {
  const { runtime, provider, cluster, guest, report, proposed } = context;
  const { clouds } = runtime;
  clouds.cloud(provider, cluster, runtime.record.settings).useGuest?.(guest?.client);
  if (runtime.cloudToken) {
    await report.step('CloudReady', () => adoptProposedSettings(context));
    await report.step('CloudReady', () => clouds.prove(provider, cluster, runtime.record.settings));
  }
  const { settings } = runtime.record;
  clouds.keepOnly(provider, proposed instanceof ConditionError ? [settings] : [settings, proposed]);
  return clouds.cloud(provider, cluster, settings);
}

/** A new role replaces the old one only after it has worked, so that a typo in a policy stops no Karpenter. */
async function adoptProposedSettings({
  proposed,
  provider,
  cluster,
  guest,
  runtime,
}: Context): Promise<void> {
  if (proposed instanceof ConditionError) throw proposed;
  const { record } = runtime;
  const refusal = accountChangeRefusal(provider, record, proposed, guest?.hasClaims ?? 'unknown');
  if (refusal) throw refusal;
  const isNewIdentity =
    provider.identity(proposed).principal !== provider.identity(record.settings).principal;
  if (record.karpenter && isNewIdentity) await runtime.clouds.prove(provider, cluster, proposed);
  await runtime.amendRecord({ settings: proposed });
}

export async function runPreflight({
  runtime,
  provider,
  cluster,
  report,
}: Context): Promise<PreflightResult> {
  const { clouds, record, karpenter } = runtime;
  const { found, againAt } = await clouds.preflight(provider, cluster, record.settings, karpenter.isAtZero);
  report.againAt(againAt);
  if (found) report.fail('CloudReady', problemOf(found));
  return found;
}

export function problemOf(found: PreflightFailure | ConditionError): ConditionError {
  return found instanceof ConditionError ? found : found.problem;
}
