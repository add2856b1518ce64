// An EC2NodeClass, and what we keep in its annotations.
import * as z from 'zod';
import { ANNOTATIONS, DEFAULT_CLASS, MANAGED_BY_LABEL, OPERATOR } from '../../../api/names.ts';
import { Conditions, Metadata } from '../../../kube/objects/metadata.ts';
import { resource } from '../../../kube/objects/resources.ts';
import { jsonText, shortList, StringMap } from '../../../util/schemas.ts';
import { classBasics } from '../../node-class-state.ts';

export const NodeClassResource = resource('karpenter.k8s.aws/v1', 'EC2NodeClass');

/** Karpenter's hash of a class's spec, on the class and on each claim launched from it. A difference is drift. */
export const HASH = 'karpenter.k8s.aws/ec2nodeclass-hash';
export const HASH_VERSION = 'karpenter.k8s.aws/ec2nodeclass-hash-version';
export const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

export const OWNED_FIELDS = ['userData', 'amiFamily', 'amiSelectorTerms'] as const;
/** No such image exists, so a class is not Ready, and launches nothing, until we have filled in the real one. */
export const PLACEHOLDER_IMAGES = [{ id: 'ami-00000000000000000' }];

export const ClassSpec = z.looseObject({
  userData: z.string().optional(),
  role: z.string().optional(),
  instanceProfile: z.string().optional(),
  tags: StringMap.optional(),
  kubelet: z.record(z.string(), z.unknown()).optional(),
});
export type ClassSpec = z.infer<typeof ClassSpec>;

export const Injected = z.object({
  /** The id of the shim whose userdata is in the class. */
  shim: z.string(),
  /** A digest of that userdata without its token. */
  content: z.string(),
  tokenExpiresAt: z.number().min(0).max(Date.UTC(9999)),
  /** Keys of the cluster's tags that we added. */
  tags: shortList(z.string()),
  /** True if we filled in the instance profile. We remove it again if the tenant sets a role. */
  filledProfile: z.boolean(),
  /** Set only on our own `default` class. If someone edits that class, we restore this spec. */
  builtIn: ClassSpec.optional(),
  /** Shims that the class used before, with whose tokens machines may still be booting. */
  earlierShims: shortList(z.string()).optional(),
});
export type Injected = z.infer<typeof Injected>;

export const Rotation = z.object({
  /** Userdata was swapped, and Karpenter's new hash is not confirmed yet. */
  pending: z.object({ from: z.string(), hashVersion: z.string(), fingerprint: z.string() }).optional(),
  /** The hash after the last rotation, and the earlier ones that differ from it in the token alone. */
  hash: z.string().optional(),
  equivalents: shortList(z.string()).default([]),
});
export type Rotation = z.infer<typeof Rotation>;

const InjectedText = jsonText(Injected);
const RotationText = jsonText(Rotation);

export const NodeClass = z
  .object({
    metadata: Metadata.extend({
      managedFields: z
        .array(z.object({ operation: z.string(), subresource: z.string().optional() }))
        .default([]),
    }),
    spec: ClassSpec.default({}),
    status: z
      .object({
        conditions: Conditions,
        subnets: shortList(z.object({ id: z.string(), zone: z.string().default('') })).default([]),
      })
      .default({ conditions: [], subnets: [] }),
  })
  .transform(({ metadata, spec, status }) => {
    const { name, annotations, labels, managedFields } = metadata;
    const isApplied = managedFields.some(
      ({ operation, subresource }) => operation === 'Apply' && !subresource,
    );
    return {
      ...classBasics(metadata, status.conditions, [spec.userData]),
      spec,
      hasOurLabel: name === DEFAULT_CLASS && labels[MANAGED_BY_LABEL] === OPERATOR,
      /** Somebody has applied a manifest to it, client side or server side. */
      isDeclared: isApplied || LAST_APPLIED in annotations,
      lastApplied: annotations[LAST_APPLIED],
      pinnedVersion: annotations[ANNOTATIONS.version],
      hash: annotations[HASH],
      hashVersion: annotations[HASH_VERSION] ?? '',
      injected: InjectedText.safeParse(annotations[ANNOTATIONS.injected]).data,
      rotation: RotationText.safeParse(annotations[ANNOTATIONS.rotation]).data ?? { equivalents: [] },
      subnets: status.subnets.filter(({ id }) => /^subnet-[0-9a-z]{1,32}$/.test(id)),
    };
  });
export type NodeClass = z.infer<typeof NodeClass>;
