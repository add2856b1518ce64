// Karpenter packs pods onto the largest machine that their NodePool allows. If the tenant may not launch that machine,
// a ceiling has Karpenter plan smaller ones: for a few minutes, the pool's own limits leave room for just one.
import * as z from 'zod';
import { ANNOTATIONS } from '../api/names.ts';
import type { Capacity } from '../contracts/capacity.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { Metadata } from '../kube/objects/metadata.ts';
import { quantityOf } from '../kube/objects/quantity.ts';
import { disown } from '../kube/runtime/disown.ts';
import { sameJson } from '../util/json.ts';
import { mergePatch } from '../util/merge-patch.ts';
import { jsonText } from '../util/schemas.ts';
import { NodePools } from './node-pools.ts';

/** A ceiling is lifted when the pool has not grown or shrunk for this long. */
const IDLE_MS = 5 * 60_000;
const GPU_RESOURCES = ['nvidia.com/gpu', 'amd.com/gpu'];

const Quantities = z.record(z.string(), z.union([z.string(), z.number()]));
type Quantities = z.infer<typeof Quantities>;

const Note = jsonText(z.object({ own: Quantities.optional(), ours: Quantities, at: z.number() }));

export const WholePool = z.looseObject({
  metadata: Metadata.loose(),
  spec: z.looseObject({ limits: Quantities.optional(), replicas: z.number().optional() }),
  status: z.looseObject({ resources: Quantities.optional() }).default({}),
});
export type WholePool = z.infer<typeof WholePool>;

/** The limits that the pool has without our ceiling. One that its tenant has set since counts as theirs. */
export function ownLimits({ metadata, spec }: WholePool): Quantities | undefined {
  const note = Note.safeParse(metadata.annotations[ANNOTATIONS.ceiling]).data;
  if (!note) return spec.limits;
  const own = Object.entries(spec.limits ?? {}).flatMap(([name, value]): [string, string | number][] => {
    const original = value === note.ours[name] ? note.own?.[name] : value;
    return original === undefined ? [] : [[name, original]];
  });
  return own.length > 0 ? Object.fromEntries(own) : undefined;
}

/**
 * Keeps the pool's limits at what it has now and `largest` more, or lifts the ceiling if `largest` is undefined or the
 * pool is idle. Resolves to the pool as written, if it was, and to how long the ceiling has been as it is.
 */
export async function keepCeiling(
  guest: KubeClient,
  name: string,
  largest: Capacity | undefined,
): Promise<{ written?: unknown; unchangedMs: number }> {
  const pool = await guest.get(NodePools, { name }, WholePool);
  // A pool with a fixed number of nodes may have no such limits, so it gets no time to plan again.
  if (!pool || pool.spec.replicas !== undefined) return { unchangedMs: Infinity };
  const now = guest.clock.now();
  const stored = pool.metadata.annotations[ANNOTATIONS.ceiling];
  const note = Note.safeParse(stored).data;
  const own = ownLimits(pool);
  let ours = largest && ceilingOver(pool.status.resources ?? {}, largest, own ?? {});
  if (note && sameJson(pool.spec.limits, { ...own, ...ours })) {
    const unchangedMs = Math.abs(now - note.at);
    if (ours && unchangedMs < IDLE_MS) return { unchangedMs };
    ours = undefined;
  }
  if (!ours && stored === undefined) return { unchangedMs: 0 };

  const annotations = { [ANNOTATIONS.ceiling]: ours ? JSON.stringify({ own, ours, at: now }) : null };
  const answer = await guest.patch(NodePools, pool.metadata, {
    metadata: { resourceVersion: pool.metadata.resourceVersion, annotations },
    spec: mergePatch({ limits: pool.spec.limits }, { limits: ours ? { ...own, ...ours } : own }),
  });
  return { written: (await disown(guest, NodePools, answer, ANNOTATIONS.ceiling)) ?? answer, unchangedMs: 0 };
}

/** Leaves out what the tenant's own limits hold lower already. */
function ceilingOver(used: Quantities, largest: Capacity, own: Quantities): Quantities {
  const gpus = GPU_RESOURCES.map((name) => [name, largest.gpus] as const);
  const more = [['cpu', largest.cpu], ['memory', largest.memory], ...gpus] as const;
  const limits = more.map(
    ([name, amount]) => [name, Math.ceil((quantityOf(used[name]) || 0) + amount)] as const,
  );
  const lower = limits.filter(([name, limit]) => !(quantityOf(own[name]) <= limit));
  return Object.fromEntries(lower.map(([name, limit]) => [name, String(limit)]));
}
