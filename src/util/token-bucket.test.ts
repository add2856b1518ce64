import { beforeEach, expect, test } from 'vitest';
import { SteppedClock } from '../../test/support/clock.ts';
import { TokenBucket } from './token-bucket.ts';

let clock;
beforeEach(() => void (clock = new SteppedClock()));

test.each([
  { spent: 2, idleMs: 0, waitMs: 0 },
  { spent: 3, idleMs: 0, waitMs: 500 },
  { spent: 3, idleMs: 400, waitMs: 100 },
  { spent: 13, idleMs: 0, waitMs: 5500 },
])('with $spent spent $idleMs ms ago, the next waits $waitMs ms', async ({ spent, idleMs, waitMs }) => {
  const bucket = new TokenBucket({ burst: 3, perSecond: 2 }, clock);
  // A long quiet time earns no more than the burst.
  await clock.advance(60_000);
  bucket.spend(spent);
  await clock.advance(idleMs);
  expect(bucket.waitMs()).toBeCloseTo(waitMs);
});
