import * as z from 'zod';
import { DateTime } from './condition.ts';

/** What the launch gate remembers of a class whose machines did not join. It lasts until one does. */
export const FailedLaunches = z.object({
  failedLaunches: z.int().describe('Launches in a row that did not become nodes.'),
  lastFailedLaunchAt: DateTime.describe('When the last of them began.'),
  trials: z.int().describe('Trial launches since the class closed, or was last changed.'),
  trialClaim: z.string().optional().describe('The NodeClaim of the latest trial.'),
  nextTrialAt: DateTime.optional().describe(
    'From this time on, the class may launch one machine as a trial.',
  ),
  revision: z.string().optional().describe('A digest of the class and its NodePools, which shows a change.'),
});
export type FailedLaunches = z.infer<typeof FailedLaunches>;

export const NodeClassStatus = z.object({
  name: z.string(),
  launchesAllowed: z.boolean(),
  reason: z.string().describe('Why launches are not allowed, or else what is wrong with the class.'),
  message: z.string().optional(),
  nodePools: z.array(z.string()).optional().describe('The first ten NodePools that use the class.'),
  tokenExpiresAt: DateTime.optional().describe('When the token in its userdata stops letting nodes join.'),
  ...FailedLaunches.partial().shape,
});
export type NodeClassStatus = z.infer<typeof NodeClassStatus>;
