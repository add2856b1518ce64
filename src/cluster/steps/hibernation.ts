// Drains all of a hibernating cluster's nodes. The launch gate keeps new ones from coming.
import type { Claim } from '../../contracts/claim.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { inForceAt } from '../../gates/limits.ts';
import { deleteClaims, patchClaims, TERMINATION_DEADLINE } from '../../karpenter/claims.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { timestamp, withinCalendar } from '../../util/text.ts';
import type { Context } from '../context.ts';
import { orderedSettings } from '../decide/drain-orders.ts';
import type { Guest } from '../runtime/guest.ts';
import { confirmAction } from './record.ts';

const RETRY_MS = 1000;

export function hibernating({ until }: { until: number }): ConditionError {
  return new ConditionError(
    'Hibernating',
    `the cluster hibernates${until < Infinity ? ` until ${timestamp(until)}` : ''}`,
  );
}

/** All nodes go at once, since their pods have nowhere to go in any case. */
export async function drainForHibernation(context: Context): Promise<void> {
  if (!context.guest) return;
  await drainAll(context, context.guest).catch((error: unknown) => context.report.fail('Ready', error));
}

async function drainAll(context: Context, guest: Guest): Promise<void> {
  const { services, clock } = context;
  const remaining = guest.claims.values().filter(({ deleting }) => !deleting);
  if (remaining.length > 0) {
    // The stored settings can be older than an order to wake, and a watch can be behind one.
    const { cluster, resolution } = await confirmAction(context);
    const settings = resolution.invalid
      ? context.runtime.record.settings
      : orderedSettings(cluster, resolution);
    if (!inForceAt(settings, clock.now()).hibernation) return;
    await deleteClaims(guest.client, remaining);
  }
  // Only a claim that is being deleted gets a deadline. On any other, it would force some later drain.
  const withDeadline = ({ deletedAt, annotations }: Claim): object | undefined => {
    const deadline = timestamp(withinCalendar((deletedAt ?? 0) + services.hibernationDeadlineMs));
    const isSet = Date.parse(annotations[TERMINATION_DEADLINE] ?? '') <= Date.parse(deadline);
    return deletedAt === undefined || isSet
      ? undefined
      : { annotations: { [TERMINATION_DEADLINE]: deadline } };
  };
  // Karpenter writes to these claims too. After a conflict, the next pass tries again.
  await ignoring([409], patchClaims(guest.client, guest.claims.values(), withDeadline, guest.claims));
  if (guest.claims.values().some(withDeadline)) context.report.againIn(RETRY_MS);
}
