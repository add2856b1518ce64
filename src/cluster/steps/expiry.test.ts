import { expect, test } from 'vitest';
import { ClaimEvent } from './expiry.ts';

test("an Event's overlong fields are not kept, and do not fail the list", () => {
  const long = 'x'.repeat(1024 * 1024);
  const ordinary = { reason: 'SpotInterrupted', involvedObject: { name: 'default-abcde' } };
  expect(ClaimEvent.parse(ordinary)).toEqual(ordinary);
  expect(ClaimEvent.parse({ reason: long, involvedObject: { name: long } })).toEqual({
    reason: '',
    involvedObject: { name: '' },
  });
});
