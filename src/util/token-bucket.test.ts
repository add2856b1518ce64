import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { TokenBucket } from './token-bucket.ts';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

test.each([
  { spent: 2, idleMs: 0, waitMs: 0 },
  { spent: 3, idleMs: 0, waitMs: 500 },
  { spent: 3, idleMs: 400, waitMs: 100 },
  { spent: 13, idleMs: 0, waitMs: 5500 },
])('with $spent spent $idleMs ms ago, the next waits $waitMs ms', ({ spent, idleMs, waitMs }) => {
  const allowance = new TokenBucket({ burst: 3, perSecond: 2 });
  // A long quiet time earns no more than the burst.
  vi.advanceTimersByTime(60_000);
  allowance.spend(spent);
  vi.advanceTimersByTime(idleMs);
  expect(allowance.waitMs()).toBeCloseTo(waitMs);
});
