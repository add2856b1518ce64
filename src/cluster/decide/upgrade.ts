// What becomes of a cluster's upgrade slot. Pure.
import type { Slot } from './slots.ts';

/** As long as Kubernetes gives a Deployment to make progress. */
export const UPGRADE_DEADLINE_MS = 10 * 60_000;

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
