import { expect, test } from 'vitest';
import { COUNT_ANNOTATION, LEADER_LEASE, leaseOfShard, shardOf, SOLE_LEASE } from '../election/shards.ts';
import { timestamp } from '../util/text.ts';
import { OperatorLease, presenceBy } from './operator-presence.ts';

const NOW = Date.UTC(2027, 0, 1);
const CLUSTER = 'clusters/demo';
const ownShard = (count) => leaseOfShard(shardOf(CLUSTER, count));
const otherShard = (count) => leaseOfShard((shardOf(CLUSTER, count) + 1) % count);

function lease(name, { shards = 1, holder = 'a', secondsAgo = 5, skewSeconds = 0 } = {}) {
  const time = NOW - secondsAgo * 1000;
  const managedFields = [{ manager: 'autoprovision', time: timestamp(time) }];
  return OperatorLease.parse({
    metadata: { name, resourceVersion: '1', annotations: { [COUNT_ANNOTATION]: `${shards}` }, managedFields },
    spec: {
      holderIdentity: holder,
      leaseDurationSeconds: 15,
      renewTime: timestamp(time + skewSeconds * 1000),
    },
  });
}

test.each([
  ['no Lease', [], 'absent'],
  ['a leader', [lease(LEADER_LEASE)], 'running'],
  ['a leader that has stopped renewing', [lease(LEADER_LEASE, { secondsAgo: 16 })], 'absent'],
  ['a Lease that was given up', [lease(LEADER_LEASE, { holder: '' })], 'absent'],
  ['a leader whose clock is behind', [lease(LEADER_LEASE, { skewSeconds: -600 })], 'running'],
  [
    'a dead leader whose clock was ahead',
    [lease(LEADER_LEASE, { secondsAgo: 60, skewSeconds: 600 })],
    'absent',
  ],
  ['an operator without leader election', [lease(SOLE_LEASE)], 'running'],
  ["somebody else's Lease", [lease('other')], 'absent'],
  ["the cluster's shard", [lease(ownShard(4), { shards: 4 })], 'running'],
  ['only another shard', [lease(otherShard(4), { shards: 4 })], 'absent'],
  [
    'its shard of an older division',
    [lease(ownShard(64), { shards: 64 }), lease(otherShard(2), { shards: 2 })],
    'running',
  ],
])('with %s', (_what, leases, state) => {
  expect(presenceBy(leases, 'system', NOW)(CLUSTER).state).toBe(state);
});
