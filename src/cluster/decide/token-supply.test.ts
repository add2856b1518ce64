import { expect, test } from 'vitest';
import { ConditionError } from '../../contracts/condition-error.ts';
import { timestamp } from '../../util/text.ts';
import { stalledTokenExpiry, tokenSupply } from './token-supply.ts';

const now = Date.UTC(2027, 0, 1);
const hours = (count) => now + count * 3600_000;
const fresh = { tokenExpiresAt: hours(11), overdueAt: hours(6) };
const blocked = new ConditionError('TokenStale', '');
const healthy = { nodeVersion: '4.21.0' };
const stalled = { ...healthy, stalledTokenExpiresAt: timestamp(hours(1)) };

test.each([
  ['a fresh token', tokenSupply(fresh, now), healthy, undefined],
  ['a fresh token after a stall', tokenSupply(fresh, now), stalled, undefined],
  ['an expiry that a guest can write', tokenSupply({ tokenExpiresAt: 1 }, now), healthy, undefined],
  ['a token that the platform has not replaced', tokenSupply(fresh, hours(6)), healthy, 11],
  ['a shim that gives nothing', tokenSupply(blocked, now), healthy, 5.5],
  ['a shim that still gives nothing', tokenSupply(blocked, now), stalled, 1],
  ['a shim that never gave anything', tokenSupply(blocked, now), {}, undefined],
  ['a guest that fails', undefined, healthy, undefined],
  ['a guest that fails during a stall', undefined, stalled, 1],
])('the stalled expiry with %s', (_what, supply, previous, left) => {
  expect(stalledTokenExpiry(supply, previous)).toBe(left && timestamp(hours(left)));
});
