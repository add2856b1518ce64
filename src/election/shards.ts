import * as z from 'zod';
import { hashBucket } from '../util/digest.ts';
import type { LeaseState } from './lease.ts';

export const MAX_SHARDS = 256;
export const ShardCount = z.coerce.number().int().min(1).max(MAX_SHARDS);
/** On a shard's Lease: the number of shards that its holder divides the fleet into. */
export const COUNT_ANNOTATION = 'autoprovision.dev/shards';
export const LEADER_LEASE = 'autoprovision';
/** A ConfigMap that names the shards' Leases, so that a replica can tell a deleted one from one that never was. */
export const LEASE_LEDGER = 'autoprovision-leases';
/** Renewed by an operator that runs without leader election. It guards nothing. */
export const SOLE_LEASE = 'autoprovision-sole';
export const REPLICA_PREFIX = 'autoprovision-replica-';
const SHARD_PREFIX = 'autoprovision-shard-';

/** Replicas of different versions run side by side, so this must never change. */
export function shardOf(clusterKey: string, count: number): number {
  return hashBucket(clusterKey, count);
}

/** Shard 0 is the leader's Lease, so that one shard is plain leader election. */
export function leaseOfShard(shard: number): string {
  return shard === 0 ? LEADER_LEASE : `${SHARD_PREFIX}${shard}`;
}

export function isShardLease({ name }: LeaseState): boolean {
  return name === LEADER_LEASE || name.startsWith(SHARD_PREFIX);
}

export function isReplicaLease({ name, deleted }: LeaseState): boolean {
  return name.startsWith(REPLICA_PREFIX) && !deleted;
}

export function countOf(lease: LeaseState | undefined): number | undefined {
  return ShardCount.safeParse(lease?.annotations[COUNT_ANNOTATION]).data;
}

/** How many shards a replica should hold. These add up to `count`, and the leader always gets at least one. */
export function shareOf(holder: string, leases: LeaseState[], count: number): number {
  const live = leases.filter((lease) => lease.live);
  const leader = live.find(({ name }) => name === LEADER_LEASE)?.holder;
  const replicas = live.filter(isReplicaLease).map((lease) => lease.holder);
  replicas.sort().sort((a, b) => Number(b === leader) - Number(a === leader));
  const rank = replicas.indexOf(holder);
  if (rank < 0) return holder === leader ? 1 : 0;
  return Math.floor(count / replicas.length) + (rank < count % replicas.length ? 1 : 0);
}
