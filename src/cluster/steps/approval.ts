// The conditions ApprovalReady, WithinLimits and NodeNamesKnown.
import type { Cloud } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Context } from '../context.ts';

/** No watch tells when the role has been given a right that it lacked. */
const NAMING_RETRY_MS = 5 * 60_000;

/** Starts the guest's approver if need be. It then works by itself, between passes too. */
export async function approveCertificates({ guest, report }: Context, cloud: Cloud): Promise<void> {
  if (!guest) return;
  await report.step('ApprovalReady', () => guest.approver(cloud).check());
  if (guest.excess) report.fail('WithinLimits', new ConditionError('LimitExceeded', guest.excess));

  const namingProblem = await cloud.namingProblem?.();
  if (!namingProblem) return;
  report.fail('NodeNamesKnown', namingProblem);
  report.againIn(NAMING_RETRY_MS);
}
