import { expect, test } from 'vitest';
import { renewalTime } from './tokens.ts';

test.each([
  ['a day', 24 * 3600, 12 * 3600],
  ['an hour', 3600, 1800],
  ['a year', 365 * 24 * 3600, 12 * 3600],
  ['a second', 1, 60],
])('a token granted for %s is renewed in time', (_what, lifetime, renewal) => {
  expect(renewalTime(0, lifetime * 1000)).toBe(renewal * 1000);
});
