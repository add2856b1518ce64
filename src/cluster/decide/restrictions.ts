// What a tenant may launch at one time, and which of its machines are within that. Pure. See docs/limits.md.
import type { Limits } from '../../api/limits.ts';
import {
  amountText,
  capacityOfLimits,
  lacking,
  less,
  limitsSize,
  limitText,
  type Capacity,
} from '../../contracts/capacity.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { LaunchRules } from '../../contracts/provider.ts';
import { digest } from '../../util/digest.ts';
import type { SizedMachine } from '../runtime/census.ts';

export interface Restrictions {
  /** Infinity where there is none. */
  limits: Capacity;
  rules: LaunchRules | undefined;
  /** Changes whenever either does. */
  revision: string;
}

/** Undefined if the tenant may launch anything, in any amount. */
export function restrictionsOf(
  limits: Limits = {},
  rules: LaunchRules | undefined,
): Restrictions | undefined {
  if (!rules && Object.keys(limits).length === 0) return undefined;
  return { limits: capacityOfLimits(limits), rules, revision: digest([limits, rules?.revision], 8) };
}

export function dependsOnType({ limits, rules }: Restrictions): boolean {
  return limitsSize(limits) || rules?.allowsType !== undefined;
}

/** Why a machine may not join. */
export interface Excess {
  reason: 'OverLimit' | 'NotAllowed';
  message: string;
}

export interface Candidate {
  machine: SizedMachine;
  claim: Claim | undefined;
  hasJoined: boolean;
}

/**
 * Gives out the room that `used` leaves, one machine at a time. The order depends on nothing that is kept in memory,
 * so that another replica picks the same machines. A machine that cannot be checked yet keeps its place, and waits.
 */
export function decidePlaces(
  candidates: Candidate[],
  used: Capacity,
  limits: Capacity,
): { placed: Set<string>; refused: Map<string, Excess> } {
  const rank = ({ hasJoined, claim }: Candidate): number => (hasJoined ? 0 : claim ? 1 : 2);
  const inOrder = [...candidates].sort(
    (a, b) =>
      rank(a) - rank(b) ||
      a.machine.launchedAt - b.machine.launchedAt ||
      (a.machine.id < b.machine.id ? -1 : 1),
  );
  const placed = new Set<string>();
  const refused = new Map<string, Excess>();
  let room = less(limits, used);
  for (const { machine } of inOrder) {
    const { id, size, violation } = machine;
    const short = lacking(size, room);
    if (violation) {
      refused.set(id, { reason: 'NotAllowed', message: `${id}: ${violation}` });
    } else if (short) {
      refused.set(id, { reason: 'OverLimit', message: `${id} does not fit, as ${limitText(limits, short)}` });
    } else {
      room = less(room, size);
      if (!machine.isUnchecked) placed.add(id);
    }
  }
  return { placed, refused };
}

/** Says which limit the usage is above, if it is above one. */
export function overLimit(used: Capacity, limits: Capacity): string | undefined {
  const over = lacking(used, limits);
  return over && `${limitText(limits, over)}, and the cluster has ${amountText(used, over)}`;
}
