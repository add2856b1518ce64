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

  const rotatedAt = timeOf(metadata, 'last-token-generation-time') ?? seenAt;
  const periodsLeft = token === data.token ? 2 : 1;
  // HyperShift sets this time, two hours ahead, when the NodePool's config hash changes.
  const retiredAt = timeOf(metadata, 'ignition-token-expiration-timestamp') ?? Infinity;
  return Math.min(rotatedAt + periodsLeft * ROTATION_PERIOD_MS, retiredAt);
}

function timeOf({ annotations }: SecretObject['metadata'], name: string): number | undefined {
  return Date.parse(annotations[hypershift(name)] ?? '') || undefined;
}
