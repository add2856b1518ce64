import { randomBytes } from 'node:crypto';
import type { KubeClient } from '../kube/client/client.ts';
import { Leases } from '../kube/objects/resources.ts';
import { Cache } from '../kube/runtime/cache.ts';
import { messageOf } from '../util/errors.ts';
import { log } from '../util/log.ts';
import { WorkQueue } from '../util/queue.ts';
import { allDone, Lease, LeaseTable, type LeaseState } from './lease.ts';
import {
  COUNT_ANNOTATION,
  countOf,
  isReplicaLease,
  isShardLease,
  LEADER_LEASE,
  leaseOfShard,
  MAX_SHARDS,
  REPLICA_PREFIX,
  ShardCount,
  shardOf,
  shareOf,
} from './shards.ts';

/** Which clusters this replica may write to. */
export interface Ownership {
  owns(clusterKey: string): boolean;
  /** True on one replica, which writes what belongs to no cluster, such as a policy's status. */
  ownsFleetDuties(): boolean;
  heldShards(): number[];
  stop(): Promise<void>;
}

export interface ElectionOptions {
  client: KubeClient;
  namespace: string;
  shards: number;
  identity: string;
  /** Called when ownership changes, before a Lease is given up. It must stop all work on lost clusters. */
  onChange: () => void;
  leaseSeconds?: number;
}

export const LEASE_SECONDS = 15;
const RETRY_MS = 1000;
export const STOP_TIMEOUT_MS = 3000;

export function electOwnership(options: ElectionOptions): Ownership {
  if (!ShardCount.safeParse(options.shards).success) {
    throw new Error(`the number of shards must be a whole number from 1 to ${MAX_SHARDS}`);
  }
  return new Election(options);
}

/**
 * One Lease per shard, and one per replica so that each knows its share.
 *
 * Every replica uses the leader's shard count, whatever its own flag says. Shards overlap if the counts differ,
 * so a replica first writes its count on a Lease, then reads all Leases, and starts work only if no live Lease
 * has another count. Of two replicas that disagree, at least one then sees the other.
 */
class Election implements Ownership {
  readonly #options: ElectionOptions;
  readonly #leases: LeaseTable;
  readonly #queue: WorkQueue;
  readonly #watch: Cache<Lease>;
  readonly #replicaLease = `${REPLICA_PREFIX}${randomBytes(5).toString('hex')}`;
  #started: { count: number; shards: number[] } = { count: 1, shards: [] };
  #running: Promise<unknown> = Promise.resolve();
  #stopping: Promise<void> | undefined;
  #error: string | undefined;

  constructor(options: ElectionOptions) {
    const { client, namespace, identity, leaseSeconds = LEASE_SECONDS } = options;
    this.#options = options;
    this.#leases = new LeaseTable({
      client,
      namespace,
      identity,
      durationSeconds: leaseSeconds,
      onLoss: () => this.#announce(this.#started.count, this.heldShards()),
    });
    this.#queue = new WorkQueue({
      clock: client.clock,
      concurrency: 1,
      work: () => (this.#running = this.#pass().catch((error: unknown) => this.#failed(error))),
      onError: (error) => this.#failed(error),
    });
    // The watch only speeds up a handover. Every decision uses a fresh list.
    this.#watch = new Cache(client, {
      resource: Leases,
      schema: Lease,
      namespace,
      onChange: (current, previous) => {
        if (current?.spec.holderIdentity !== previous?.spec.holderIdentity) this.#queue.add('leases');
      },
    });
    this.#queue.add('leases');
  }

  owns(clusterKey: string): boolean {
    return this.#ownsShard(shardOf(clusterKey, this.#started.count));
  }

  ownsFleetDuties(): boolean {
    return this.#ownsShard(0);
  }

  heldShards(): number[] {
    return this.#started.shards.filter((shard) => this.#ownsShard(shard));
  }

  stop(): Promise<void> {
    if (this.#stopping) return this.#stopping;
    this.#queue.stop();
    this.#watch.stop();
    const leaving = this.#running
      .then(() => this.#leave())
      .catch((error: unknown) =>
        log.warn(`cannot give up the Leases, so they will expire: ${messageOf(error)}`),
      );
    const timeout = this.#options.client.clock.sleep(STOP_TIMEOUT_MS, { ref: false });
    this.#stopping = Promise.race([leaving, timeout]);
    this.#announce(this.#started.count, []);
    return this.#stopping;
  }

  #ownsShard(shard: number): boolean {
    return this.#started.shards.includes(shard) && this.#leases.holds(leaseOfShard(shard));
  }

  /** Resolves to the time until the next pass. */
  async #pass(): Promise<number> {
    await this.#leases.refresh();
    if (this.#stopping) return 0;
    const leases = this.#leases.states();
    const count = countOf(leases.find(({ name }) => name === LEADER_LEASE)) ?? this.#options.shards;
    // Work starts on shards that were acquired before this read, unless a live Lease has another shard count.
    const agreed = leases.every((lease) => !isShardLease(lease) || !lease.live || countOf(lease) === count);
    if (agreed) this.#announce(count, this.#taken(count));

    await this.#leases.renew();
    const writes = [...this.#heartbeat(leases, count), ...this.#rebalance(leases, count)];
    await allDone(writes);
    const taken = this.#taken(count).map(leaseOfShard);
    if (writes.length === 0 && taken.length > 0) await this.#leases.tidyLedger(taken);
    this.#error = undefined;
    return writes.length > 0 ? 0 : this.#leases.nextRefreshInMs();
  }

  #taken(count: number): number[] {
    return allShards(count).filter((shard) => this.#leases.holds(leaseOfShard(shard)));
  }

  /** Keeps this replica's own Lease, and deletes those of dead replicas. With one shard, a standby writes nothing. */
  #heartbeat(leases: LeaseState[], count: number): Promise<void>[] {
    const dead = leases.filter((lease) => isReplicaLease(lease) && !lease.live);
    const writes = dead
      .filter(({ name }) => name !== this.#replicaLease)
      .map(({ name }) => this.#leases.delete(name));
    const wanted = count > 1 || this.#options.shards > 1;
    const held = this.#leases.holds(this.#replicaLease);
    if (wanted && !held) writes.push(this.#leases.heartbeat(this.#replicaLease));
    if (!wanted && held) writes.push(this.#leases.delete(this.#replicaLease));
    return writes;
  }

  #rebalance(leases: LeaseState[], count: number): Promise<void>[] {
    // Release Leases with another shard count, and those that name us though their term ended or an answer was lost.
    const stale = this.#namingUs(leases).filter(
      (lease) => !this.#leases.holds(lease.name) || countOf(lease) !== count,
    );
    if (stale.length > 0) return [this.#leases.release(stale.map(({ name }) => name))];

    const isFree = (name: string): boolean => this.#leases.isFree(name);
    const take = (names: string[], of: number): Promise<void>[] =>
      names.length > 0 ? [this.#leases.acquire(names, { [COUNT_ANNOTATION]: String(of) })] : [];
    if (isFree(LEADER_LEASE)) return take([LEADER_LEASE], this.#options.shards);

    const share = shareOf(this.#leases.holder, leases, count);
    const taken = this.#taken(count).map(leaseOfShard);
    const surplus = taken.slice(share).filter((name) => name !== LEADER_LEASE);
    if (surplus.length > 0) return [this.#leases.release(surplus)];
    const free = allShards(count).map(leaseOfShard).filter(isFree);
    return take(free.slice(0, Math.max(0, share - taken.length)), count);
  }

  #namingUs(leases: LeaseState[]): LeaseState[] {
    return leases.filter(
      (lease) => isShardLease(lease) && !lease.deleted && lease.holder === this.#leases.holder,
    );
  }

  async #leave(): Promise<void> {
    await this.#leases.refresh();
    const names = this.#namingUs(this.#leases.states()).map(({ name }) => name);
    await allDone([this.#leases.release(names), this.#leases.delete(this.#replicaLease)]);
  }

  #announce(count: number, shards: number[]): void {
    const previous = this.#started;
    this.#started = { count, shards };
    if (previous.shards.join() === shards.join() && (previous.count === count || shards.length === 0)) return;
    this.#options.onChange();
    log.info({ shards, of: count }, shards.length > 0 ? 'holding shards' : 'holding no shard');
  }

  /** Retries at a fixed pace: a growing backoff would outlast the Lease. */
  #failed(error: unknown): number {
    const cause = messageOf(error);
    if (cause !== this.#error)
      log.warn({ namespace: this.#options.namespace }, `cannot use Leases: ${cause}`);
    this.#error = cause;
    return RETRY_MS;
  }
}

function allShards(count: number): number[] {
  return Array.from({ length: count }, (_, shard) => shard);
}
