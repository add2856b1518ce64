import * as z from 'zod';
import { Identity } from '../kube/objects/metadata.ts';
import { resource } from '../kube/objects/resources.ts';
import { LabelSelector } from '../kube/objects/selector.ts';
import { StatusConditions } from './condition.ts';
import { GROUP, VERSION } from './names.ts';
import { OverrideSpec, Settings } from './settings.ts';
import { readableFields, storedSpec } from './stored.ts';

export const Policies = resource(`${GROUP}/${VERSION}`, 'AutoprovisionPolicy');

/** Which clusters a policy applies to, and how it ranks there. */
const Reach = z.object({
  namespaces: z
    .array(z.string().max(63))
    .max(1000)
    .optional()
    .describe(
      "Namespaces of the hosted clusters; absent means all. A cluster's owner cannot change this match.",
    ),
  selector: LabelSelector.optional().describe('On the labels of the hosted cluster; absent means all.'),
  percent: z
    .int()
    .min(0)
    .max(100)
    .optional()
    .describe('The share of the matching clusters, by a stable hash. Raising it only adds clusters.'),
  priority: z.int32().optional().describe('Higher wins; ties go to the name that sorts first. Default: 0.'),
  enforce: z.boolean().optional().describe('Beats overrides, and every policy that is not enforced.'),
});

export const PolicySpec = Reach.extend({ ...OverrideSpec.shape, ...Settings.shape });
export type PolicySpec = z.infer<typeof PolicySpec>;

export const PolicyStatus = z.object({
  observedGeneration: z.int().optional(),
  matched: z.int().optional().describe('Hosted clusters that the policy applies to.'),
  ready: z.int().optional().describe('Those of them that are Ready.'),
  conditions: StatusConditions.optional().describe(
    'Valid is false, with the cause, while the policy is ignored.',
  ),
});
export type PolicyStatus = z.infer<typeof PolicyStatus>;

/**
 * What is kept of an invalid policy. If one of its matching fields is unreadable too, it may match more clusters than
 * was meant. It then freezes their settings, but its `suspend` is dropped so that their Karpenters keep running.
 */
const Essentials = z.union([Reach.extend({ suspend: PolicySpec.shape.suspend }), readableFields(Reach)]);

export const Policy = z.object({
  metadata: Identity.extend({ generation: z.number() }),
  spec: storedSpec(PolicySpec, Essentials),
  status: readableFields(PolicyStatus).optional(),
});
export type Policy = z.infer<typeof Policy>;
