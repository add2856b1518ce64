// The conditions ApprovalReady and WithinLimits.
import type { Cloud } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Context } from '../context.ts';

/** Starts the guest's approver if need be. It then works by itself, between passes too. */
export async function approveCertificates({ guest, report }: Context, cloud: Cloud): Promise<void> {
  if (!guest) return;
  await report.step('ApprovalReady', () => guest.approver(cloud).check());
  if (guest.excess) report.fail('WithinLimits', new ConditionError('LimitExceeded', guest.excess));
}
