// Whether fresh tokens are on offer to node classes. An admin is paged for this, so no guest has a say in it. Pure.
import { ShimStalled, type Bootstrap } from '../../contracts/bootstrap.ts';
import type { ConditionError } from '../../contracts/condition-error.ts';
import { timestamp } from '../../util/text.ts';

export type TokenSupply = { stalled: false } | { stalled: true; expiresAt: number };

/** Both platforms replace a token while it has at least this long to live. */
const LEAST_LIFE_MS = 5.5 * 3600_000;

/** `base` is what the platform gave for the base shim. */
export function tokenSupply(
  base: Pick<Bootstrap, 'overdueAt' | 'tokenExpiresAt'> | ConditionError | undefined,
  now: number,
): TokenSupply {
  if (base instanceof ShimStalled) return { stalled: true, expiresAt: base.tokenExpiresAt };
  const hasBase = base !== undefined && !(base instanceof Error);
  if (hasBase && now >= (base.overdueAt ?? Infinity))
    return { stalled: true, expiresAt: base.tokenExpiresAt };
  return hasBase ? { stalled: false } : { stalled: true, expiresAt: now + LEAST_LIFE_MS };
}

/**
 * The next value of `status.stalledTokenExpiresAt`. `supply` is undefined where the pass did not get as far as the
 * platform. A guest can cause that, so it neither begins a stall nor ends one.
 */
export function stalledTokenExpiry(
  supply: TokenSupply | undefined,
  previous: { stalledTokenExpiresAt?: string | undefined; nodeVersion?: string | undefined } = {},
): string | undefined {
  const { stalledTokenExpiresAt: earlier, nodeVersion } = previous;
  if (!supply) return earlier;
  // A cluster whose shim has never given anything has no token to run out.
  if (!supply.stalled || nodeVersion === undefined) return undefined;
  return earlier !== undefined && Date.parse(earlier) <= supply.expiresAt
    ? earlier
    : timestamp(supply.expiresAt);
}
