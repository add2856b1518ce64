import { expect, test } from 'vitest';
import { judgeUpgrade, UPGRADE_DEADLINE_MS } from './upgrade.ts';

const late = { now: UPGRADE_DEADLINE_MS };

test.each([
  ['ready', {}, {}, 'free'],
  ['ready', { failed: true }, {}, 'free'],
  ['starting', {}, {}, 'keep'],
  ['starting', {}, late, 'halt'],
  ['starting', {}, { ...late, isGuestReady: false }, 'free'],
  ['failed', {}, {}, 'halt'],
  ['failed', {}, { isGuestReady: false }, 'free'],
  ['failed', { wasDown: true }, {}, 'free'],
  ['not applied', {}, late, 'free'],
  ['stopped', {}, late, 'free'],
  ['stopped', { failed: true }, {}, 'keep'],
  ['failed', { failed: true }, { isGuestReady: false }, 'keep'],
])('a Karpenter that is %s, in slot %j, with %j: %s', (karpenter, slot, trial, verdict) => {
  const usual = { slot: { since: 0, target: 'new', ...slot }, karpenter, isGuestReady: true, now: 1000 };
  expect(judgeUpgrade({ ...usual, ...trial })).toBe(verdict);
});
