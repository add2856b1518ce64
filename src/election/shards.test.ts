import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LEADER_LEASE, REPLICA_PREFIX, shardOf, shareOf } from './shards.ts';

const lease = (name, holder, live = true) => ({ name, holder, live, deleted: false, annotations: {} });

test('a cluster falls in the shard that every other version computes', () => {
  // The SHA-256 of "abc" begins ba7816bf.
  expect(shardOf('abc', 251)).toBe(0xba7816bf % 251);
});

test('clusters with similar names spread evenly', () => {
  const sizes = [0, 0, 0, 0];
  for (let index = 0; index < 1000; index += 1) sizes[shardOf(`clusters/tenant-${index}`, 4)] += 1;
  expect(Math.min(...sizes)).toBeGreaterThan(200);
});

test('the shares of live replicas add up, differ by at most one, and leave the leader a shard', () => {
  const names = fc.uniqueArray(fc.stringMatching(/^[a-z]{3}$/), { minLength: 1, maxLength: 9 });
  const property = fc.property(names, fc.integer({ min: 1, max: 40 }), (holders, count) => {
    const leases = [
      lease(LEADER_LEASE, holders[0]),
      lease(`${REPLICA_PREFIX}dead`, 'dead', false),
      ...holders.map((holder) => lease(REPLICA_PREFIX + holder, holder)),
    ];
    const shares = holders.map((holder) => shareOf(holder, leases, count));
    expect(shares.reduce((sum, share) => sum + share)).toBe(count);
    expect(Math.max(...shares) - Math.min(...shares)).toBeLessThanOrEqual(1);
    expect(shares[0]).toBeGreaterThan(0);
  });
  fc.assert(property, { seed: 1 });
});
