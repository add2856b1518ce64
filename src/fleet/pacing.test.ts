import { expect, test } from 'vitest';
import { orConditionError } from '../contracts/condition-error.ts';
import { rolloutPacing } from './pacing.ts';

/** Thirty clusters wait. Cluster `c<n>` has n nodes. */
const statuses = Array.from({ length: 30 }, (_, nodes) => [
  `c${nodes}`,
  { nodes, rollout: { target: 'new', reason: 'RolloutQueued' } },
]);
const slot = { since: 0, target: 'new' };

test.each([
  ['the smallest that has nodes goes first, alone', '10%', {}, false, ['c1']],
  ['none follows while the first is being tried', '10%', { c1: slot }, false, []],
  ['then a tenth may roll, and one without nodes need not wait', '10%', {}, true, ['c0', 'c1', 'c2', 'c3']],
  ['those that roll count', '3', { c1: slot, c2: slot }, true, ['c0', 'c3']],
  ['a share is never less than one', '1%', {}, true, ['c0', 'c1']],
  ['a failure halts all', '100%', { c1: { ...slot, failed: true } }, true, []],
])('%s', (_what, limit, slots, isProven, expected) => {
  const pacing = rolloutPacing(limit, () => statuses);
  const mayGo = (key) => !orConditionError(() => pacing.checkRoom(slots, { key, target: 'new', isProven }));
  expect(statuses.map(([key]) => key).filter((key) => !slots[key] && mayGo(key))).toEqual(expected);
});
