import * as z from 'zod';
import { DateTime } from './condition.ts';

export const RolloutStatus = z.object({
  reason: z
    .enum(['RolloutQueued', 'OutsideWindow', 'RolloutHalted', 'NodesBeingReplaced', 'RolloutFailed'])
    .describe('The reason of the condition NodesUpToDate.'),
  message: z.string().describe('What the rollout waits for.'),
  changes: z
    .array(z.string())
    .describe('The settings that change. Empty for a change that the platform has made.'),
  nodesLeft: z.int().describe('The nodes that are still to be replaced.'),
  target: z
    .string()
    .optional()
    .describe('A digest of the change, which is the same in each cluster that gets it.'),
  queuedAt: DateTime.optional().describe('Since when the cluster has waited for its turn.'),
});
export type RolloutStatus = z.infer<typeof RolloutStatus>;
