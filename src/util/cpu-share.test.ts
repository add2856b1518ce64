import { expect, test } from 'vitest';
import { CpuShare } from './cpu-share.ts';

function spin(ms) {
  const until = performance.now() + ms;
  while (performance.now() < until);
}

test('other work runs between two slices', async () => {
  const share = new CpuShare([{ burst: 1000, perSecond: 1000 }]);
  const order = [];
  setImmediate(() => order.push('other'));
  await Promise.all(['first', 'second'].map((name) => share.run(() => [spin(2), order.push(name)])));
  expect(order).toEqual(['first', 'other', 'second']);
});

test('past any of its bursts it rests until the time is earned back', async () => {
  const share = new CpuShare([
    { burst: 1000, perSecond: 1000 },
    { burst: 0, perSecond: 100 },
  ]);
  const startedAt = performance.now();
  await share.run(() => spin(10));
  await share.run(() => undefined);
  expect(performance.now() - startedAt).toBeGreaterThan(90);
});
