import { expect, test } from 'vitest';
import { endpointSubnets } from './subnets.ts';

/** A subnet's zone is its first letter. */
const subnets = (ids) => ids.split(' ').map((id) => ({ id, zone: id[0] }));
const MANY = 'a0 a1 a2 a3 a4 a5 a6 a7 a8 a9 b0 b1 c0';

test.each([
  ['b0 a0 a0', '', 'a0 b0'],
  ['a0 b0', 'a0 x0', 'a0 b0'],
  [MANY, '', 'a0 a1 a2 a3 a4 a5 a6 a7 b0 c0'],
  [MANY, 'a9 x0 x1 x2 x3 x4 x5 x6', 'a9 b0 c0'],
  [MANY, 'x0 x1 x2 x3 x4 x5 x6 x7 x8 x9', ''],
])('classes with %j beside NodePools with %j publish %j', (ofClasses, ofPools, published) => {
  expect(endpointSubnets(subnets(ofClasses), ofPools.split(' ').filter(Boolean)).join(' ')).toBe(published);
});
