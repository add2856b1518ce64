import { performance } from 'node:perf_hooks';
import fc from 'fast-check';
import { beforeEach, expect, test, vi } from 'vitest';
import { SteppedClock } from '../../test/support/clock.ts';
import { WorkQueue } from './queue.ts';

let clock;
beforeEach(() => void (clock = new SteppedClock()));

const pass = (ms) => clock.advance(ms);
const delay = (ms) => clock.sleep(ms);

function queueOf(work, concurrency = 2) {
  const spies = { work: vi.fn(work), onError: vi.fn() };
  return { queue: new WorkQueue({ clock, concurrency, ...spies }), ...spies };
}

test('requests for a waiting key merge, and those for a running key give one more run', async () => {
  const { queue, work } = queueOf(() => delay(100));
  for (const key of ['a', 'a', 'a']) queue.add(key);
  expect(queue.depth).toBe(1);
  await pass(50);
  for (const key of ['a', 'a']) queue.add(key);
  await pass(1000);
  expect(work).toHaveBeenCalledTimes(2);
  expect(queue.depth).toBe(0);
});

test('a failing key is retried ever more slowly, and starts afresh after a success', async () => {
  let failing = true;
  const { queue, work, onError } = queueOf(async () => {
    if (failing) throw new Error('no');
  });
  queue.add('a');
  await pass(1500);
  expect(work).toHaveBeenCalledTimes(4);
  expect(onError).toHaveBeenLastCalledWith(new Error('no'), 'a');

  failing = false;
  await pass(60_000);
  expect(work).toHaveBeenCalledTimes(5);
  failing = true;
  queue.add('a');
  await pass(250);
  expect(work).toHaveBeenCalledTimes(7);
});

test('a key runs again when it asked to, and an earlier run replaces that wish', async () => {
  const { queue, work } = queueOf(async () => 1000);
  queue.add('a');
  await pass(500);
  queue.add('a');
  await pass(900);
  expect(work).toHaveBeenCalledTimes(2);
  await pass(200);
  expect(work).toHaveBeenCalledTimes(3);
});

test('a delay that is too long for a timer does not fire at once', async () => {
  const { queue, work } = queueOf(async () => 2 ** 40);
  queue.add('a');
  await pass(60_000);
  expect(work).toHaveBeenCalledOnce();
});

test('nothing runs or is reported after stop', async () => {
  const { queue, work, onError } = queueOf(() => delay(100).then(() => Promise.reject(new Error('late'))), 1);
  queue.add('a');
  queue.add('b');
  await pass(50);
  queue.stop();
  queue.add('c');
  await pass(60_000);
  expect(work.mock.calls).toEqual([['a']]);
  expect(onError).not.toHaveBeenCalled();
});

test('no request is lost, no key overlaps itself, and the concurrency holds', async () => {
  const requests = fc.array(fc.tuple(fc.constantFrom('a', 'b', 'c', 'd'), fc.nat(30)), { maxLength: 30 });
  const property = fc.asyncProperty(requests, async (steps) => {
    const unserved = new Set();
    const running = [];
    const { queue, onError } = queueOf(async (key) => {
      unserved.delete(key);
      expect(running).not.toContain(key);
      expect(running.push(key)).toBeLessThanOrEqual(2);
      await delay(20);
      running.splice(running.indexOf(key), 1);
    });
    for (const [key, gapMs] of steps) {
      unserved.add(key);
      queue.add(key);
      await pass(gapMs);
    }
    await pass(1000);
    expect(unserved.size).toBe(0);
    expect(onError).not.toHaveBeenCalled();
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
});

test('a key that is removed does not run again', async () => {
  const { queue, work } = queueOf(async () => 1000);
  queue.add('a');
  await pass(100);
  queue.remove('a');
  await pass(5000);
  expect(work).toHaveBeenCalledTimes(1);
});

test.each([
  ['gives up its place while the process is idle', 0.1, 1000, 2],
  ['keeps its place while the process is busy, which more work would only slow', 0.9, 1000, 1],
  ['gives it up in the end, even then', 0.9, 6000, 2],
])('slow work %s', async (_what, utilization, afterMs, started) => {
  const load = vi.spyOn(performance, 'eventLoopUtilization').mockReturnValue({ utilization });
  const work = vi.fn(() => delay(10_000));
  const queue = new WorkQueue({ clock, concurrency: 1, slowAfterMs: 250, work, onError: vi.fn() });
  for (const key of ['a', 'b']) queue.add(key);
  await pass(afterMs);
  load.mockRestore();
  expect(work).toHaveBeenCalledTimes(started);
});

test('a key is retried even if the report of its failure throws', async () => {
  const { queue, work, onError } = queueOf(() => Promise.reject(new Error('down')));
  onError.mockImplementation(() => expect.unreachable());
  queue.add('a');
  await pass(5000);
  expect(work.mock.calls.length).toBeGreaterThan(1);
});
