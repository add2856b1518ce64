import { beforeEach, expect, test, vi } from 'vitest';
import { SteppedClock } from '../../../test/support/clock.ts';
import { LONGEST_PASS_MS, RunningPass } from './running-pass.ts';

let clock;
beforeEach(() => void (clock = new SteppedClock()));

test.each([
  ['nothing', {}, {}, false],
  ['a new label', { labels: { team: 'a' } }, {}, false],
  ['a deletion', { deletedAt: 1 }, {}, true],
  ['a suspension', {}, { suspendedBy: 'a policy' }, true],
])('after %s', (_change, cluster, resolution, isOutdated) => {
  expect(new RunningPass(clock, {}, {}, vi.fn()).isOutdatedBy(cluster, resolution)).toBe(isOutdated);
});

test('only a pass that has not ended is overdue', async () => {
  const onOverdue = vi.fn();
  const [ended, hanging] = [1, 2].map(() => new RunningPass(clock, {}, {}, onOverdue));
  ended.end();
  await clock.advance(LONGEST_PASS_MS);
  expect([ended.cutShortBy, hanging.cutShortBy]).toEqual([undefined, 'deadline']);
  expect(onOverdue).toHaveBeenCalledOnce();
});

test.each([
  ['quick', 100, ['own status']],
  ['slow', 600, ['withdrawal', 'own status']],
])('the status writes of a %s pause', async (_speed, tookMs, expected) => {
  const writes = [];
  const pass = new RunningPass(clock, {}, {}, vi.fn());
  pass.withdrawSoon(async () => {
    await clock.sleep(1000);
    writes.push('withdrawal');
  });
  await clock.advance(tookMs);
  void pass.settleWithdrawal().then(() => writes.push('own status'));
  await clock.advance(5000);
  expect(writes).toEqual(expected);
});
