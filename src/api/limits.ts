// The settings that limit a cluster, and the figures that are measured against them.
import * as z from 'zod';

const Count = z.int().min(0).max(1_000_000_000);

/** A bare number would be bytes, which nobody means. */
export const ByteSize = z
  .string()
  .regex(/^[0-9]{1,9}(\.[0-9]{1,3})?[MGT]i?$/, 'must be a number with a unit, such as 500Gi');

export const Limits = z.object({
  nodes: Count.optional().describe('The number of machines.'),
  cpu: Count.optional().describe('Their vCPUs.'),
  memory: ByteSize.optional().describe('Their memory, such as 1600Gi.'),
  gpus: Count.optional().describe('Their GPUs.'),
});
export type Limits = z.infer<typeof Limits>;

/** A stretch of time that recurs. */
export const Window = z.object({
  schedule: z
    .string()
    .max(128)
    .regex(/^[-*/,A-Za-z0-9#]+( [-*/,A-Za-z0-9#]+){4}$/, 'must be the five fields of a cron expression')
    .describe('When it begins, as a cron expression such as "0 20 * * 1-5".'),
  duration: z
    .string()
    .regex(/^([0-9]{1,4}h([0-9]{1,2}m)?|[0-9]{1,5}m)$/, 'must be hours and minutes, such as 11h or 1h30m')
    .describe('How long it lasts, such as 11h or 1h30m.'),
  timeZone: z.string().max(64).optional().describe('Such as Europe/Berlin. Default: UTC.'),
});
export type Window = z.infer<typeof Window>;

export const Schedule = Window.extend({
  hibernate: z.boolean().optional().describe('Hibernates the cluster meanwhile.'),
  limits: Limits.optional().describe('Apply meanwhile, where they are lower than the others.'),
});
export type Schedule = z.infer<typeof Schedule>;

const Amounts = z.object({ nodes: z.int(), cpu: z.int(), memory: z.string(), gpus: z.int() });

export const Usage = Amounts.extend({
  byType: z
    .array(Amounts.extend({ instanceType: z.string(), capacityType: z.string() }))
    .optional()
    .describe(
      'The same for each instance type and capacity type. Past the largest 50, types count as "other".',
    ),
});
export type Usage = z.infer<typeof Usage>;
