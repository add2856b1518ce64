// Whether an operator is at work on a cluster, by the Leases in its namespace.
import * as z from 'zod';
import { OPERATOR } from '../api/names.ts';
import { COUNT_ANNOTATION, leaseOfShard, ShardCount, shardOf, SOLE_LEASE } from '../election/shards.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { Identity } from '../kube/objects/metadata.ts';
import { Leases } from '../kube/objects/resources.ts';
import { Cache } from '../kube/runtime/cache.ts';
import { StringMap, Time } from '../util/schemas.ts';

export type Presence = { state: 'running' } | { state: 'absent' | 'unknown'; message: string };

export const OperatorLease = z
  .object({
    metadata: Identity.extend({
      annotations: StringMap.default({}),
      managedFields: z.array(z.object({ manager: z.string().optional(), time: Time.optional() })).default([]),
    }),
    spec: z.object({
      holderIdentity: z.string().default(''),
      leaseDurationSeconds: z.number().default(0),
      renewTime: Time.optional(),
    }),
  })
  .transform(({ metadata: { annotations, managedFields, ...metadata }, spec }) => {
    // The API server stamps each write with its own clock. `renewTime` is by the operator's, which may be off.
    const renewedAt = managedFields.find(({ manager }) => manager === OPERATOR)?.time ?? spec.renewTime;
    const isHeld = spec.holderIdentity !== '' && renewedAt !== undefined;
    return {
      metadata,
      shards: ShardCount.safeParse(annotations[COUNT_ANNOTATION]).data ?? 1,
      heldUntil: isHeld ? Date.parse(renewedAt) + spec.leaseDurationSeconds * 1000 : 0,
    };
  });
export type OperatorLease = z.infer<typeof OperatorLease>;

/** Returns a function from a cluster's key to whether an operator serves it. `now` is by the API server's clock. */
export function presenceBy(
  leases: OperatorLease[],
  namespace: string,
  now: number,
): (cluster: string) => Presence {
  const live = leases.filter(({ heldUntil }) => heldUntil >= now);
  const shardsByLease = new Map(live.map(({ metadata, shards }) => [metadata.name, shards]));
  // While the number of shards changes, Leases of two divisions can be live.
  const counts = [...new Set(shardsByLease.values())];
  const isAnyShardHeld = live.some(({ shards }) => shards > 1);
  const cause = isAnyShardHeld
    ? "no operator is running for the cluster's shard"
    : `no operator is running in namespace ${namespace}`;

  return (cluster) => {
    const isHeld = (count: number): boolean =>
      shardsByLease.get(leaseOfShard(shardOf(cluster, count))) === count;
    if (shardsByLease.has(SOLE_LEASE) || counts.some(isHeld)) return { state: 'running' };
    return { state: 'absent', message: `${cause}, so no certificate is approved and no status is updated` };
  };
}

/** Follows the operator's Leases. It starts reading at once, so that it adds nothing to a command's wait. */
export class OperatorPresence {
  readonly #client: KubeClient;
  readonly #namespace: string;
  readonly #leases: Cache<OperatorLease>;
  readonly #serverAheadMs: Promise<number>;

  constructor(client: KubeClient, namespace: string) {
    this.#client = client;
    this.#namespace = namespace;
    this.#leases = new Cache(client, { resource: Leases, schema: OperatorLease, namespace });
    this.#serverAheadMs = client.serverAheadMs().catch(() => 0);
  }

  async read(): Promise<(cluster: string) => Presence> {
    const [aheadMs] = await Promise.all([this.#serverAheadMs, this.#leases.attempted]);
    const { error } = this.#leases;
    if (error) return () => ({ state: 'unknown', message: `cannot tell whether an operator runs: ${error}` });
    return presenceBy(this.#leases.values(), this.#namespace, this.#client.clock.now() + aheadMs);
  }

  stop(): void {
    this.#leases.stop();
  }
}
