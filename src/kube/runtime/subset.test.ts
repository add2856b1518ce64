import { expect, test } from 'vitest';
import { hasFields } from './subset.ts';

test.each([
  ['a default', { a: 1, b: 2 }, { a: 1 }, true],
  ['dropped empty values', {}, { a: [], b: {}, c: '', d: false }, true],
  ['another value', { a: 1 }, { a: 2 }, false],
  ['a further item', { a: [1, 2] }, { a: [1] }, false],
  ['a number that only looks like a quantity', { data: { a: '1' } }, { data: { a: '1000m' } }, false],
])('%s', (_what, live, wanted, expected) => {
  expect(hasFields(live, wanted)).toBe(expected);
});

test.each([
  [1, '1', true],
  ['1000m', '1', true],
  ['1.1', '1100m', true],
  ['0.0001', '1m', true],
  ['1024Mi', '1Gi', true],
  ['1.5Gi', '1536Mi', true],
  [2_000_000, '2M', true],
  ['1G', '1Gi', false],
  ['1', '1001m', false],
  ['1', undefined, false],
  ['1', '1e3', false],
])('a wanted limit of %j beside a stored %j', (wanted, live, expected) => {
  expect(hasFields({ limits: { memory: live } }, { limits: { memory: wanted } })).toBe(expected);
});
