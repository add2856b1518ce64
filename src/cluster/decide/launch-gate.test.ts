import { expect, test } from 'vitest';
import { ConditionError } from '../../contracts/condition-error.ts';
import { timestamp } from '../../util/text.ts';
import { BOOT_MS, decideLaunches } from './launch-gate.ts';

const MINUTE = 60_000;
const now = Date.UTC(2027, 0, 1);
const failed = (failedLaunches, more = {}) => ({
  failures: { failedLaunches, trials: 0, lastFailedLaunchAt: timestamp(now - 15 * MINUTE), ...more },
});
const longAgo = { lastFailedLaunchAt: timestamp(0) };
const launchError = new ConditionError('UserDataMissing', '');
const decide = ({ nodeClass = {}, ...facts }) =>
  decideLaunches({ joining: [], isDraining: false, now, ...facts, nodeClass: { name: 'a', ...nodeClass } });

test.each([
  ['needs no token', {}, 'open', undefined, true],
  [
    'has a token that outlives a boot',
    { nodeClass: { tokenExpiresAt: now + BOOT_MS + 1 } },
    'open',
    undefined,
    true,
  ],
  [
    'has a token that dies during a boot',
    { nodeClass: { tokenExpiresAt: now + BOOT_MS } },
    'closed',
    'TokenExpired',
    false,
  ],
  ['has no userdata', { nodeClass: { launchError }, isDraining: true }, 'closed', 'UserDataMissing', false],
  ['has a problem, and good userdata', { nodeClass: { problem: launchError } }, 'open', undefined, true],
  ['is in a draining cluster', { isDraining: true }, 'closed', 'Draining', false],
  ['is getting a new token', { nodeClass: { wantsPause: true } }, 'paused', undefined, true],
  ['has just failed twice', failed(2), 'supervised', undefined, false],
  ['failed long ago', failed(2, longAgo), 'supervised', undefined, true],
  [
    'failed long ago, and launches again',
    { ...failed(1, longAgo), joining: ['x'] },
    'supervised',
    undefined,
    false,
  ],
  [
    'has failed three times',
    failed(3, { nextTrialAt: timestamp(now + MINUTE) }),
    'closed',
    'LaunchesFailing',
    false,
  ],
  [
    'is due for a trial',
    { ...failed(3, { nextTrialAt: timestamp(now) }), joining: ['old'] },
    'trial',
    'LaunchesFailing',
    false,
  ],
  [
    'has a trial under way',
    { ...failed(3, { trialClaim: 'x' }), joining: ['x'] },
    'closed',
    'LaunchesFailing',
    false,
  ],
  ['had its trial withdrawn', failed(3, { trialClaim: 'x' }), 'trial', 'LaunchesFailing', false],
  [
    'is due for a trial and a new token',
    { ...failed(3), nodeClass: { wantsPause: true } },
    'closed',
    'LaunchesFailing',
    false,
  ],
])('a class that %s', (_what, facts, launches, reason, canReplace) => {
  const gate = decide(facts);
  expect([gate.launches, gate.because?.reason, gate.canReplace]).toEqual([launches, reason, canReplace]);
});

test('the gate says when it changes by itself', () => {
  expect(decide({ nodeClass: { tokenExpiresAt: now + 60 * MINUTE } }).until).toBe(now + 40 * MINUTE);
  expect(decide(failed(3, { nextTrialAt: timestamp(now + MINUTE) })).trialAt).toBe(now + MINUTE);
});
