import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { LONGEST_PASS_MS, RunningPass } from './running-pass.ts';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

test.each([
  ['nothing', {}, {}, false],
  ['a new label', { labels: { team: 'a' } }, {}, false],
  ['a deletion', { deletedAt: 1 }, {}, true],
  ['a suspension', {}, { suspendedBy: 'a policy' }, true],
])('after %s', (_change, cluster, resolution, isOutdated) => {
  expect(new RunningPass({}, {}, vi.fn()).isOutdatedBy(cluster, resolution)).toBe(isOutdated);
});

test('only a pass that has not ended is overdue', () => {
  const onOverdue = vi.fn();
  const [ended, hanging] = [1, 2].map(() => new RunningPass({}, {}, onOverdue));
  ended.end();
  vi.advanceTimersByTime(LONGEST_PASS_MS);
  expect([ended.cutShortBy, hanging.cutShortBy]).toEqual([undefined, 'deadline']);
  expect(onOverdue).toHaveBeenCalledOnce();
});

test.each([
  ['quick', 100, ['own status']],
  ['slow', 600, ['withdrawal', 'own status']],
])('the status writes of a %s pause', async (_speed, tookMs, expected) => {
  const writes = [];
  const pass = new RunningPass({}, {}, vi.fn());
  pass.withdrawSoon(async () => {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    writes.push('withdrawal');
  });
  await vi.advanceTimersByTimeAsync(tookMs);
  void pass.settleWithdrawal().then(() => writes.push('own status'));
  await vi.advanceTimersByTimeAsync(5000);
  expect(writes).toEqual(expected);
});
