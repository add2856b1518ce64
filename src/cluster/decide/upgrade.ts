// What becomes of a cluster's upgrade slot. Pure.
import * as z from 'zod';

/** As long as Kubernetes gives a Deployment to make progress. */
export const UPGRADE_DEADLINE_MS = 10 * 60_000;

/** A cluster's turn to upgrade Karpenter. Only a few clusters have one at a time. */
export const Slot = z.object({
  since: z.number(),
  /** A digest of the version that is being installed. */
  target: z.string(),
  failed: z.boolean().optional(),
  /** The old version was not running either, so a failure says nothing about the new one. */
  wasDown: z.boolean().optional(),
});
export type Slot = z.infer<typeof Slot>;

/** The fleet keeps these. `take` and `checkRoom` throw a ConditionError while the cluster must wait. */
export interface UpgradeSlots {
  of(key: string): Slot | undefined;
  checkRoom(key: string): void;
  take(key: string, target: string, isServing: boolean): Promise<void>;
  markFailed(key: string): Promise<void>;
  free(key: string): Promise<void>;
}

export interface UpgradeFacts {
  slot: Slot;
  /** What the Deployment shows of the slot's version. `not applied`: something kept us from deploying it. */
  karpenter: 'stopped' | 'not applied' | 'starting' | 'failed' | 'ready';
  /** The guest answers, and has the CRDs and rights that Karpenter needs. */
  isGuestReady: boolean;
  now: number;
}

/** Only a version that was deployed, and failed where it should have worked, halts the other clusters' upgrades. */
export function judgeUpgrade({ slot, karpenter, isGuestReady, now }: UpgradeFacts): 'free' | 'keep' | 'halt' {
  if (karpenter === 'ready') return 'free';
  // Suspending a cluster whose upgrade has failed must not let that version go on to the others.
  if (slot.failed) return 'keep';
  if (karpenter === 'stopped' || karpenter === 'not applied') return 'free';
  if (karpenter === 'starting' && now < slot.since + UPGRADE_DEADLINE_MS) return 'keep';
  return isGuestReady && !slot.wasDown ? 'halt' : 'free';
}
