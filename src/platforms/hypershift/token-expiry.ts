// How long the ignition server accepts a token. Pure.
import { bearerToken } from '../../bootstrap/token.ts';
import { hypershift, type SecretObject } from './objects.ts';

const ROTATION_PERIOD_MS = 5.5 * 3600_000;
/** A token with less life than this is half an hour past its rotation. */
export const OVERDUE_LIFE_MS = ROTATION_PERIOD_MS - 1800_000;

/** When the token in this userdata stops working; undefined if the ignition server no longer knows it. */
export function tokenExpiry(userData: string, secret: SecretObject, seenAt: number): number | undefined {
  const { metadata, data } = secret;
  const token = bearerToken(userData);
  if (token === undefined || ![data.token, data.old_token].includes(token)) return undefined;
  if (hasOutdatedHash(secret)) return undefined;

  const rotatedAt = timeOf(metadata, 'last-token-generation-time') ?? seenAt;
  const periodsLeft = token === data.token ? 2 : 1;
  return Math.min(rotatedAt + periodsLeft * ROTATION_PERIOD_MS, retiresAt(secret));
}

/** HyperShift sets this time, two hours ahead, when the NodePool's config hash changes. Until then it is Infinity. */
export function retiresAt({ metadata }: SecretObject): number {
  return timeOf(metadata, 'ignition-token-expiration-timestamp') ?? Infinity;
}

/**
 * Whether the payload has been built. One replica's failure to build it again must not stop tokens, and only a payload
 * that is being served has its token rotated.
 */
export function isServed(secret: SecretObject): boolean {
  const { reason, old_token } = secret.data;
  return (reason === 'AsExpected' || old_token !== undefined) && !hasOutdatedHash(secret);
}

/**
 * A token Secret keeps the hashes that the pull secret and the trust bundle had at its creation. If either has since
 * changed in place, a restarted ignition server can never build the payload again.
 */
export function hasOutdatedHash({ data }: SecretObject): boolean {
  return data.reason === 'InvalidConfig' && (data.message?.includes('does not match hash') ?? false);
}

function timeOf({ annotations }: SecretObject['metadata'], name: string): number | undefined {
  return Date.parse(annotations[hypershift(name)] ?? '') || undefined;
}
