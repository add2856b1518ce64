import { expect, test } from 'vitest';
import { claim } from '../../../test/support/claim.ts';
import { ClaimObject } from '../../karpenter/claims.ts';
import { timestamp } from '../../util/text.ts';
import { LaunchHistory } from './launch-history.ts';

const MINUTE = 60_000;

function start(stored = []) {
  const history = new LaunchHistory(stored, 5 * MINUTE);
  const revise = (revision, minute) => history.follow(new Map([['default', revision]]), minute * MINUTE);
  revise('first', 0);
  const launch = (minute) => claim(`at-${minute}`, { createdAt: minute * MINUTE });
  return {
    history,
    revise,
    launch,
    failures: () => history.failuresOf('default'),
    join: (minute) => history.claimChanged({ ...launch(minute), nodeName: 'node' }, launch(minute), 0),
    fail(minute) {
      const timedOut = { ...launch(minute), deleting: true, hasTimedOut: true };
      history.claimChanged(timedOut, launch(minute), (minute + 15) * MINUTE);
      history.claimChanged(timedOut, timedOut, (minute + 16) * MINUTE);
    },
  };
}

test.each([
  ['a machine that never registered', 15, { providerID: 'i' }, true],
  ['a launch that found no capacity', 15, {}, undefined],
  ['a machine that was interrupted or withdrawn while it booted', 12, { providerID: 'i' }, undefined],
  ['a node that booted slowly', 15, { providerID: 'i', nodeName: 'a' }, undefined],
])('%s, deleted after %i minutes', (_what, minutes, status, hasTimedOut) => {
  const times = { creationTimestamp: timestamp(0), deletionTimestamp: timestamp(minutes * MINUTE) };
  const metadata = { name: 'a', resourceVersion: '1', ...times };
  expect(ClaimObject.parse({ metadata, spec: { nodeClassRef: { name: 'a' } }, status }).hasTimedOut).toBe(
    hasTimedOut,
  );
});

test('trials come at growing intervals, up to two hours', () => {
  const { history, fail, launch, failures } = start();
  for (const minute of [1, 16]) fail(minute);
  expect(failures()).toMatchObject({ failedLaunches: 2, nextTrialAt: undefined });
  const waits = [31, 1000, 2000, 3000, 4000, 5000, 6000].map((minute, round) => {
    if (round > 0) history.trialBegan(launch(minute));
    fail(minute);
    return Date.parse(failures().nextTrialAt) / MINUTE - minute - 15;
  });
  expect(waits).toEqual([5, 10, 20, 40, 80, 120, 120]);
});

test('a launch that joins ends the row, and those that failed beside it or before it do not count', () => {
  const { fail, join, failures } = start();
  fail(1);
  join(20);
  for (const minute of [10, 20, 20, 20]) fail(minute);
  expect(failures()).toBeUndefined();
});

test('failures outlive a restart, whatever nodes joined before them', () => {
  const before = start();
  for (const minute of [30, 30, 30]) before.fail(minute);
  const after = start([{ name: 'default', ...before.failures() }]);
  after.join(1);
  expect(after.failures()).toEqual(before.failures());
});

test('a claim that timed out while the operator was away does not count', () => {
  const { history, failures } = start();
  history.claimChanged(claim('a', { createdAt: MINUTE, deleting: true, hasTimedOut: true }), undefined, 0);
  expect(failures()).toBeUndefined();
});

test('a change to the class brings a trial at once, also if older launches fail after it', () => {
  const { fail, revise, failures } = start();
  for (const minute of [1, 1, 1]) fail(minute);
  revise('second', 17);
  expect(failures()).toMatchObject({ failedLaunches: 3, nextTrialAt: undefined });
  fail(10);
  expect(failures()).toMatchObject({ failedLaunches: 4, nextTrialAt: undefined });
});
