import { expect, it } from 'vitest';
import { rises } from './samples.ts';

it.each([
  ['a steady leak', [10, 12, 14, 16, 18, 20], 4],
  ['a warm-up that ends', [10, 14, 15, 15, 15, 15], 0],
  ['one late spike', [10, 10, 10, 10, 10, 30], 0],
])('reads %s', (_, values, rise) => {
  const sample = (value) => ({ heapMiB: value, sockets: value, timers: value, series: value });
  expect(rises(values.map(sample))).toEqual(sample(rise));
});
