// The conditions WithinLimits and NodesAllowed: counts the machines, and ends those that may not join.
import { sumOf } from '../../contracts/capacity.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { inForceAt, type InForce } from '../../gates/limits.ts';
import { deleteClaims } from '../../karpenter/claims.ts';
import { digest } from '../../util/digest.ts';
import { someOf } from '../../util/text.ts';
import type { Context } from '../context.ts';
import { overLimit, restrictionsOf, type Restrictions } from '../decide/restrictions.ts';
import type { SizedMachine } from '../runtime/census.ts';
import type { Guest } from '../runtime/guest.ts';
import type { Offender } from '../runtime/quota.ts';
import { usageOf } from '../status/usage.ts';
import { acknowledgement } from './start-guard.ts';

/** Settles which limits apply now. Certificates are approved by them from here on. */
export function followLimits({ guest, runtime, provider, report, clock }: Context, cloud: Cloud): InForce {
  const { settings } = runtime.record;
  const inForce = inForceAt(settings, clock.now());
  report.againAt(inForce.changesAt);
  report.measure({ limits: inForce.limits });
  const restrictions = restrictionsOf(inForce.limits, provider.launchRules?.(settings));
  if (guest) runtime.quota.follow({ guest, cloud, settings, restrictions });
  return inForce;
}

/** Resolves to whether Karpenter has had to be stopped. */
export async function enforceLimits(context: Context, cloud: Cloud): Promise<boolean> {
  const { guest, runtime, report, action, cluster } = context;
  const { census, restrictions } = runtime.quota;
  if (!guest) return false;
  if (restrictions) await census.attempted();
  const { machines } = census.latest ?? {};
  if (machines) report.measure({ usage: usageOf(machines) });
  if (!restrictions) return false;
  if (census.failure) report.fail('WithinLimits', census.failure);
  const judgement = runtime.quota.judge();
  if (!judgement || !machines) return false;
  reportExisting(
    context,
    machines.filter(({ id }) => !judgement.refused.has(id)),
    restrictions,
  );

  // A cluster that is suspended or paused is left as it is, and another Karpenter's machines are not ours to end.
  const isStoppedForBypass = action === 'pause' && runtime.record.bypass && !context.resolution.suspendedBy;
  if ((action !== 'run' && !isStoppedForBypass) || cluster.conflict) return false;
  const unseen = runtime.offences.note(judgement.offenders, context.clock.now());
  const [stopping, ending] = await Promise.allSettled([
    action === 'run' && stopIfBypassed(context),
    endOffenders(context, guest, cloud, { all: judgement.offenders, unseen }),
  ]);
  for (const outcome of [stopping, ending])
    if (outcome.status === 'rejected') report.fail('WithinLimits', outcome.reason);
  return stopping.status === 'fulfilled' && stopping.value;
}

/** Nodes that were there before a limit or a rule are only reported. */
function reportExisting(
  { report }: Context,
  machines: SizedMachine[],
  { limits, rules }: Restrictions,
): void {
  const over = overLimit(sumOf(machines.map(({ size }) => size)), limits);
  if (over) report.fail('WithinLimits', new ConditionError('OverLimit', over));
  else report.succeed('WithinLimits');
  if (!rules) return;
  const violations = machines
    .flatMap(({ id, violation }) => (violation ? `${id} (${violation})` : []))
    .sort();
  if (violations.length === 0) report.succeed('NodesAllowed');
  else
    report.fail(
      'NodesAllowed',
      new ConditionError('NodesNotAllowed', `these machines are kept: ${someOf(violations)}`),
    );
}

async function stopIfBypassed({ runtime, cluster, clock, report }: Context): Promise<boolean> {
  const ids = runtime.offences.bypasses();
  if (ids.length === 0) return false;
  const code = digest([ids, clock.now()], 8);
  const cause = `Karpenter is stopped, since machines were launched past the launch gate (${someOf(ids)})`;
  const message = `${cause}. To start it again: ${acknowledgement(cluster, code)}`;
  await runtime.amendRecord({ bypass: { code, message } });
  await runtime.karpenter.stop();
  report.fail('Ready', new ConditionError('GateBypassed', message));
  report.againIn(0);
  return true;
}

async function endOffenders(
  { runtime, events, clock }: Context,
  guest: Guest,
  cloud: Cloud,
  { all, unseen }: { all: Offender[]; unseen: Offender[] },
): Promise<void> {
  if (all.length === 0) return;
  // A class whose machines are all ended must close, as one does whose machines do not join.
  for (const { claim, isNew, isBypass } of unseen)
    if (claim && isNew && !isBypass) runtime.gate.history.launchRefused(claim, clock.now());
  const [first] = unseen;
  if (first) {
    const ids = someOf(unseen.map(({ machine }) => machine.id));
    const message = `Ending ${ids}, which may not join: ${first.excess.message}`;
    await events.record({ type: 'Warning', reason: 'MachinesEnded', message });
  }
  await cloud.terminate(all.map(({ machine }) => machine));
  runtime.quota.census.forget(all.map(({ machine }) => machine.id));
  const claims = all.flatMap(({ claim }) => (claim && !claim.deleting ? claim : []));
  await deleteClaims(guest.client, claims);
}
