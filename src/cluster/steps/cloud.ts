// The condition CloudReady: the cluster's role works, and the set-up in the cloud is one that Karpenter can run in.
import { issuerOf, type Settings, type TokenIssuer } from '../../api/settings.ts';
import type { Cloud, PreflightFailure } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Context } from '../context.ts';
import { accountChangeRefusal, credentialOf, tightened } from '../decide/settings.ts';
import type { CloudAccess, PreflightResult } from '../runtime/cloud-access.ts';
import { cloudTokenSource } from './tokens.ts';

/** Settles which settings are in force, and resolves to the cloud as their role sees it. */
export async function connectCloud(context: Context): Promise<Cloud> {
  const { runtime, provider, cluster, guest, report, proposed } = context;
  const access = (): CloudAccess => runtime.cloudAccess(provider, cluster);
  access().cloud.useGuest?.(guest?.client);
  const inUse = (): Settings[] => [
    runtime.record.settings,
    ...(proposed instanceof ConditionError ? [] : [proposed]),
  ];
  const issuers = inUse().map(issuerOf);
  // The management cluster issues tokens whatever has become of the guest.
  if (issuers.includes('Management'))
    await report.step('CloudReady', () => prepareToken(context, 'Management'));
  if (issuers.some((issuer) => runtime.cloudToken(issuer))) {
    await report.step('CloudReady', () => adoptOrTighten(context));
    await report.step('CloudReady', () => access().prove());
  }
  runtime.forgetCredentialsExcept(inUse().map((settings) => credentialOf(provider, settings)));
  return access().cloud;
}

async function prepareToken(context: Context, issuer: TokenIssuer): Promise<void> {
  const { renewAt } = await context.runtime.tokens.prepare(
    cloudTokenSource(context, issuer),
    context.clock.now(),
  );
  context.report.againAt(renewAt);
}

async function adoptOrTighten(context: Context): Promise<void> {
  const { action, cluster, resolution, provider, runtime } = context;
  try {
    await adoptProposedSettings(context);
  } catch (error) {
    if (action === 'run' && !resolution.invalid && error instanceof ConditionError)
      await runtime.amendRecord({
        settings: tightened(cluster, runtime.record.settings, resolution, provider),
      });
    throw error;
  }
}

/** A new role or issuer replaces the old one only after it has worked, so that a typo in a policy stops no Karpenter. */
async function adoptProposedSettings(context: Context): Promise<void> {
  const { proposed, provider, cluster, guest, runtime } = context;
  if (proposed instanceof ConditionError) throw proposed;
  const { record } = runtime;
  const refusal = accountChangeRefusal(provider, record, proposed, guest?.hasClaims ?? 'unknown');
  if (refusal) throw refusal;
  if (issuerOf(proposed) !== issuerOf(record.settings)) await prepareToken(context, issuerOf(proposed));
  const isNewCredential = credentialOf(provider, proposed) !== credentialOf(provider, record.settings);
  if (record.karpenter && isNewCredential) await runtime.cloudAccess(provider, cluster, proposed).prove();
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
