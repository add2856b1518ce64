import * as z from 'zod';

/** A cluster's turn to upgrade Karpenter, or to replace its nodes. Only a few clusters have one at a time. */
export const Slot = z.object({
  since: z.number(),
  /** A digest of the version or the change that is being installed. */
  target: z.string(),
  failed: z.boolean().optional(),
  /** The cluster did not work before either, so a failure says nothing about the change. */
  wasDown: z.boolean().optional(),
  /** The cluster has given up its turn and takes no room, but a failure in it still halts the others. */
  parked: z.boolean().optional(),
  rollout: z
    .object({
      changes: z.array(z.string()),
      /** Maps each part of the settings that has changed to a digest of its new value. */
      applied: z.record(z.string(), z.string()),
      /** By the guest's clock: a claim that is created after this is a launch under the change. */
      launchedAfter: z.number(),
    })
    .optional(),
});
export type Slot = z.infer<typeof Slot>;

/** The fleet keeps these. `take` and `checkRoom` throw a ConditionError while the cluster must wait. */
export interface FleetSlots {
  of(key: string): Slot | undefined;
  checkRoom(key: string, target: string): void;
  take(key: string, target: string, isServing: boolean, rollout?: Slot['rollout']): Promise<void>;
  markFailed(key: string): Promise<void>;
  /** `hasPassed` says that the slot's target has been seen to work. */
  free(key: string, outcome?: { hasPassed: boolean }): Promise<void>;
  park(key: string, outcome: { hasPassed: boolean }): Promise<void>;
}

/** Such a cluster takes the next change at once, since that may undo a bad one. */
export function hasTurn(slot: Slot | undefined): boolean {
  return slot !== undefined && (slot.failed === true || !slot.parked);
}
