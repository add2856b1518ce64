import { expect, test } from 'vitest';
import { tokenTimes } from './tokens.ts';

test.each([
  ['a day', 24 * 3600, 12 * 3600, 24 * 3600],
  ['an hour', 3600, 1800, 3600],
  ['a year', 365 * 24 * 3600, 12 * 3600, 24 * 3600],
  ['a second', 1, 60, 1],
])('a token granted for %s is renewed in time', (_what, granted, renewal, lapse) => {
  const times = tokenTimes(0, granted * 1000, { ms: 24 * 3600_000, usedShare: 1 / 2 });
  expect(times).toEqual({ renewAt: renewal * 1000, lapsesAt: lapse * 1000 });
});
