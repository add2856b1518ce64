import * as z from 'zod';
import { Metadata } from '../../../kube/objects/metadata.ts';
import { resource } from '../../../kube/objects/resources.ts';
import type { Cache } from '../../../kube/runtime/cache.ts';
import { StringMap } from '../../../util/schemas.ts';
import type { Cloud } from '../aws/cloud.ts';
import type { Instance } from '../aws/instances.ts';
import { TimedConditions, type Loop } from '../loop.ts';
import { Taints, type Node, type Pod } from '../pods.ts';

export const NodeClasses = resource('karpenter.k8s.aws/v1', 'EC2NodeClass');
export const NodePools = resource('karpenter.sh/v1', 'NodePool');
export const NodeClaims = resource('karpenter.sh/v1', 'NodeClaim');

export const HASH = 'karpenter.k8s.aws/ec2nodeclass-hash';
export const HASH_VERSION = 'karpenter.k8s.aws/ec2nodeclass-hash-version';
export const CURRENT_HASH_VERSION = 'v5';
export const TERMINATION_FINALIZER = 'karpenter.sh/termination';
export const POOL_LABEL = 'karpenter.sh/nodepool';
export const CLASS_LABEL = 'karpenter.k8s.aws/ec2nodeclass';
export const ARCH_LABEL = 'kubernetes.io/arch';
export const TYPE_LABEL = 'node.kubernetes.io/instance-type';

const Terms = z
  .array(z.object({ id: z.string().optional(), alias: z.string().optional(), tags: StringMap.optional() }))
  .default([]);
export type Terms = z.infer<typeof Terms>;

const Requirements = z
  .array(z.looseObject({ key: z.string(), operator: z.string(), values: z.array(z.string()).optional() }))
  .default([]);
export type Requirements = z.infer<typeof Requirements>;

export const NodeClass = z.object({
  metadata: Metadata,
  spec: z.looseObject({
    amiSelectorTerms: Terms,
    subnetSelectorTerms: Terms,
    securityGroupSelectorTerms: Terms,
    instanceProfile: z.string().optional(),
    role: z.string().optional(),
    userData: z.string().optional(),
    tags: StringMap.optional(),
    associatePublicIPAddress: z.boolean().optional(),
  }),
  status: z
    .looseObject({
      conditions: TimedConditions,
      amis: z.array(z.object({ id: z.string(), requirements: Requirements })).default([]),
      subnets: z.array(z.object({ id: z.string(), zone: z.string() })).default([]),
    })
    .prefault({}),
});
export type NodeClass = z.infer<typeof NodeClass>;

const ClaimSpec = z.looseObject({
  nodeClassRef: z.looseObject({ name: z.string() }),
  requirements: Requirements,
  taints: Taints,
  expireAfter: z.string().optional(),
  terminationGracePeriod: z.string().optional(),
});

export const NodePool = z.object({
  metadata: Metadata,
  spec: z.object({
    template: z.object({
      metadata: z.object({ labels: StringMap.default({}) }).prefault({}),
      spec: ClaimSpec,
    }),
  }),
  status: z.object({ conditions: TimedConditions }).prefault({}),
});
export type NodePool = z.infer<typeof NodePool>;

export const NodeClaim = z.object({
  metadata: Metadata,
  spec: ClaimSpec,
  status: z
    .object({
      conditions: TimedConditions,
      providerID: z.string().optional(),
      imageID: z.string().optional(),
      nodeName: z.string().optional(),
    })
    .prefault({}),
});
export type NodeClaim = z.infer<typeof NodeClaim>;

/** What the stand-in's controllers share. */
export interface Context {
  loop: Loop;
  clusterName: string;
  caBundle: string;
  cloud: Cloud;
  /** Assumes the role with the mounted token, as each cloud call must. Resolves to the account. */
  signIn(): Promise<string>;
  /** By claim uid, so that a retry does not launch twice. */
  launched: Map<string, { instance: Instance; hash: string }>;
  classes: Cache<NodeClass>;
  pools: Cache<NodePool>;
  claims: Cache<NodeClaim>;
  nodes: Cache<Node>;
  pods: Cache<Pod>;
}

/** The part that no provider's stand-in does without. */
export type Core = Pick<Context, 'loop' | 'pools' | 'claims' | 'nodes' | 'pods'>;

export function claimsOf({ claims }: Context, className: string): NodeClaim[] {
  return claims.values().filter(({ spec }) => spec.nodeClassRef.name === className);
}

export function nodeOf({ nodes }: Core, { status }: NodeClaim): Node | undefined {
  return nodes.values().find(({ spec }) => spec.providerID && spec.providerID === status.providerID);
}

export function instanceOf({ cloud }: Context, { status }: NodeClaim): Instance | undefined {
  return cloud.instances.get(status.providerID?.split('/').at(-1) ?? '');
}

/** The values that requirements allow for a key, if they list any. */
export function allowedValues(requirements: Requirements, key: string): string[] | undefined {
  return requirements.find((requirement) => requirement.key === key && requirement.operator === 'In')?.values;
}

export function imageFor({ status }: NodeClass, arch: string): string | undefined {
  return status.amis.find(({ requirements }) => allowedValues(requirements, ARCH_LABEL)?.includes(arch))?.id;
}
