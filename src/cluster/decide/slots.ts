import * as z from 'zod';

/** A cluster's turn to upgrade Karpenter, or to replace its nodes. Only a few clusters have one at a time. */
export const Slot = z.object({
  since: z.number(),
  /** A digest of the version or the change that is being installed. */
  target: z.string(),
  failed: z.boolean().optional(),
  /** The cluster did not work before either, so a failure says nothing about the change. */
  wasDown: z.boolean().optional(),
  rollout: z
    .object({
      changes: z.array(z.string()),
      /** A digest of all the settings that replace nodes, once the change is among them. */
      applied: z.string(),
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
}
