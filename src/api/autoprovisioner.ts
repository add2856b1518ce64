import * as z from 'zod';
import { Identity } from '../kube/objects/metadata.ts';
import { resource } from '../kube/objects/resources.ts';
import { StringMap } from '../util/schemas.ts';
import { onlyOurs } from './annotations.ts';
import { DateTime, StatusConditions } from './condition.ts';
import { Limits, Usage } from './limits.ts';
import { GROUP, VERSION } from './names.ts';
import { RolloutStatus } from './rollout-status.ts';
import { OverrideSpec } from './settings.ts';
import { readableFields, storedSpec } from './stored.ts';
import { NodeClassStatus } from './node-class-status.ts';

export const Autoprovisioners = resource(`${GROUP}/${VERSION}`, 'Autoprovisioner');

export const Phase = z.enum(['Disabled', 'Pending', 'Active', 'Paused', 'Draining', 'Deleting']);
export type Phase = z.infer<typeof Phase>;

export const GateValue = z.object({
  enabled: z.boolean(),
  source: z.string().describe('default, feature-set, flag, unleash, policy/<name> or override.'),
});
export type GateValue = z.infer<typeof GateValue>;

/** What only the running operator knows, so that `gates` and `plan` need none of its flags. */
export const OperatorAnswers = z.object({
  featureSet: z.boolean().optional(),
  flag: z.boolean().optional(),
  unleash: z
    .enum(['on', 'off', 'none', 'silent'])
    .optional()
    .describe('none: it does not know the flag. silent: it has never answered for this cluster.'),
});
export type OperatorAnswers = z.infer<typeof OperatorAnswers>;

export const AutoprovisionerStatus = z.object({
  observedGeneration: z.int().optional(),
  phase: Phase.optional(),
  gate: GateValue.optional().describe('The value of the Autoprovision gate, and the source that decided it.'),
  operatorAnswers: OperatorAnswers.optional().describe('The answers of the sources that are not objects.'),
  nodes: z.int().optional().describe('Registered nodes that Karpenter owns.'),
  nodeClaims: z.int().optional(),
  vCPUs: z.int().optional().describe('Of those nodes.'),
  usage: Usage.optional().describe("Karpenter's machines, joined or not, by the cloud's record."),
  limits: Limits.optional().describe('The limits that are in force now.'),
  karpenterVersion: z.string().optional().describe("The tag, or else the digest, of Karpenter's image."),
  nodeVersion: z
    .string()
    .optional()
    .describe('The release that new nodes get, unless their class pins another.'),
  tokenExpiresAt: DateTime.optional().describe(
    'When the oldest token in any node class stops letting new nodes join.',
  ),
  stalledTokenExpiresAt: DateTime.optional().describe(
    'Set while the platform gives node classes no new token: when the last one may expire.',
  ),
  rollout: RolloutStatus.optional().describe('Set while a change replaces nodes, or waits to.'),
  nodeClasses: z.array(NodeClassStatus).optional().describe('Whether each node class may launch machines.'),
  conditions: StatusConditions.optional(),
});
export type AutoprovisionerStatus = z.infer<typeof AutoprovisionerStatus>;

export const Autoprovisioner = z.object({
  metadata: Identity.extend({
    uid: z.string(),
    generation: z.number(),
    annotations: StringMap.default({}).transform(onlyOurs),
  }),
  spec: storedSpec(OverrideSpec, OverrideSpec.pick({ suspend: true })),
  status: readableFields(AutoprovisionerStatus).optional(),
});
export type Autoprovisioner = z.infer<typeof Autoprovisioner>;
