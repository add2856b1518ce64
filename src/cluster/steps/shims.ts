// The conditions ShimReady, NodeVersionSupported and Arm64Ready. A shim is a pool with no machines, which we create
// so that the platform generates userdata for it.
import { BASE_SHIM, GuestFailure, type Bootstraps, type ShimDemand } from '../../contracts/bootstrap.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Context } from '../context.ts';
import { tokenSupply } from '../decide/token-supply.ts';
import type { Guest } from '../runtime/guest.ts';

const RETRY_MS = 30_000;
/** With one of these, no machine can join for much longer unless the settings change. */
export const NEEDS_NEW_SETTINGS = [
  'MachineConfigMissing',
  'TemplateMissing',
  'UnknownRelease',
  'ShimInvalid',
];

export interface ShimFindings {
  bootstraps: Bootstraps;
  /** False if anything is wrong with the shims, even where earlier userdata is still given. */
  areHealthy: boolean;
  /** Why the admin's settings give no base shim, or none for a profile, if that is so. */
  invalid: string | undefined;
}

/** Keeps the shims that the node classes ask for. Resolves to undefined if they give nothing at all. */
export async function keepShims(
  { cluster, runtime, provider, report, clock }: Context,
  guest: Guest,
  demand: ShimDemand,
): Promise<ShimFindings | undefined> {
  const { settings } = runtime.record;
  let areHealthy = true;
  let invalid: string | undefined;
  const onProblem = (problem: ConditionError): void => {
    areHealthy = false;
    if (NEEDS_NEW_SETTINGS.includes(problem.reason)) invalid ??= problem.message;
    report.fail('ShimReady', problem);
  };
  const bootstraps = await report.step('ShimReady', async () => {
    try {
      const frozen = cluster.pausedUntil !== undefined;
      const given = await runtime.handle.syncShims(demand, { settings, guest, frozen, onProblem });
      return await runtime.payloads.deliver(given, provider.delivery, settings);
    } catch (error) {
      if (error instanceof GuestFailure) throw error.cause;
      report.measure({ tokenSupply: tokenSupply(undefined, clock.now()) });
      throw error;
    }
  });
  if (!bootstraps) return undefined;

  const base = bootstraps.get(BASE_SHIM);
  if (base instanceof ConditionError) onProblem(base);
  else report.measure({ nodeVersion: base?.version });
  report.measure({ tokenSupply: tokenSupply(base, clock.now()) });
  for (const [id, bootstrap] of bootstraps) {
    if (bootstrap instanceof ConditionError) {
      const hasProfile = demand.requests.some(
        (request) => request.id === id && request.profile && !request.version,
      );
      if (hasProfile && NEEDS_NEW_SETTINGS.includes(bootstrap.reason)) invalid ??= bootstrap.message;
      // Its node classes report it. If no NodePool uses them, no failed condition brings another pass.
      if (bootstrap.retry) report.againIn(RETRY_MS);
      continue;
    }
    report.againAt(bootstrap.renewAt ?? bootstrap.overdueAt);
    if (bootstrap.skew)
      report.fail('NodeVersionSupported', new ConditionError('VersionSkew', bootstrap.skew));
    else report.succeed('NodeVersionSupported');
    if (bootstrap.arm64?.problem) report.fail('Arm64Ready', bootstrap.arm64.problem);
    else if (bootstrap.arm64) report.succeed('Arm64Ready');
  }
  return { bootstraps, areHealthy, invalid };
}
