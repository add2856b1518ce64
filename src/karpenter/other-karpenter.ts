import * as z from 'zod';
import { Identity } from '../kube/objects/metadata.ts';
import { keyOf } from '../kube/objects/resources.ts';
import { withinCalendar } from '../util/text.ts';

/** A Karpenter that is stopped releases its Lease. One whose Lease merely expired is probably restarting. */
const GRACE_MS = 30 * 60_000;

export const LeaseObject = z.object({
  metadata: Identity,
  spec: z.object({
    holderIdentity: z.string().default('').transform(Boolean),
    renewTime: z.string().max(64).default(''),
    leaseDurationSeconds: z.number().default(0),
  }),
});
export type LeaseObject = z.infer<typeof LeaseObject>;

export interface OtherKarpenter {
  message: string;
  /** When its Lease will have been expired for long enough to be ignored. */
  until: number;
}

/** Another Karpenter that holds one of these Leases. */
export function otherKarpenterAmong(leases: LeaseObject[], now: number): OtherKarpenter | undefined {
  for (const { metadata, spec } of leases) {
    const until = Date.parse(spec.renewTime) + spec.leaseDurationSeconds * 1000 + GRACE_MS;
    if (!spec.holderIdentity || !(until > now)) continue;
    return {
      message: `another Karpenter holds the guest's Lease ${keyOf(metadata)}; stop it, and delete the Lease`,
      until: withinCalendar(until),
    };
  }
  return undefined;
}
