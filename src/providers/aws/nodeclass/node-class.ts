// An EC2NodeClass, and what we keep in its annotations.
import * as z from 'zod';
import { ANNOTATIONS, DEFAULT_CLASS, MANAGED_BY_LABEL, OPERATOR } from '../../../api/names.ts';
import { ARCHITECTURE, Requirements, valuesLeft } from '../../../karpenter/requirements.ts';
import { Conditions, LAST_APPLIED, Metadata } from '../../../kube/objects/metadata.ts';
import { resource } from '../../../kube/objects/resources.ts';
import { jsonText, shortList, StringMap } from '../../../util/schemas.ts';
import { classBasics } from '../../node-class-state.ts';
import { fieldsIn } from './fields.ts';
import { ON_NODE_CLASSES, unknownAnnotation } from '../../../api/annotations.ts';

export const NodeClassResource = resource('karpenter.k8s.aws/v1', 'EC2NodeClass');

/** Karpenter's hash of a class's spec, on the class and on each claim launched from it. A difference is drift. */
export const HASH = 'karpenter.k8s.aws/ec2nodeclass-hash';
export const HASH_VERSION = 'karpenter.k8s.aws/ec2nodeclass-hash-version';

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

/** Fields are named as in fields.ts. */
export const Supplied = z.object({
  /** Our value for each field, whether or not the class took it. */
  offered: z.record(z.string(), z.union([z.string(), z.boolean(), z.number()])),
  /** The fields in which the class has our value, and not one of the tenant's. */
  taken: shortList(z.string()),
});
export type Supplied = z.infer<typeof Supplied>;

export const Injected = z.object({
  /** The id of the shim whose userdata is in the class. */
  shim: z.string(),
  /** A digest of that userdata without its token. */
  content: z.string(),
  tokenExpiresAt: z.number().min(0).max(Date.UTC(9999)),
  /** The `Bootstrap.revision` at which that userdata got its node configuration. */
  revision: z.number().optional(),
  /** The spec as we last saw it complete, by its `fingerprint` and a digest of its userdata with the token. */
  complete: z.object({ fingerprint: z.string(), userData: z.string() }).optional(),
  supplied: Supplied.optional(),
  /** The profile of the cluster's other pools, as it was when this class first needed it. */
  poolProfile: z.string().optional(),
  /** Keys of the cluster's tags that we added. Version 0.1.0 has this and the next field in place of `supplied`. */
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
  /** A change of ours was swapped in, and Karpenter's new hash is not confirmed yet. */
  pending: z
    .object({
      from: z.string(),
      hashVersion: z.string(),
      fingerprint: z.string(),
      /** The `exactFingerprint` of the spec whose hash is `from`. */
      origin: z.string().optional(),
    })
    .optional(),
  /** A generation of the class at which Karpenter may not change its hash. See incomplete.ts. */
  heldAt: z.string().optional(),
  /** The hash after the last rotation, and the earlier ones that differ from it only in changes of ours. */
  hash: z.string().optional(),
  equivalents: shortList(z.string()).default([]),
});
export type Rotation = z.infer<typeof Rotation>;

const ManagedFields = z.object({
  manager: z.string().optional(),
  operation: z.string(),
  subresource: z.string().optional(),
  fieldsV1: z.object({ 'f:spec': z.unknown().optional() }).optional(),
});

const AppliedText = jsonText(z.object({ spec: z.unknown() }));
const InjectedText = jsonText(Injected);
const RotationText = jsonText(Rotation);

export const NodeClass = z
  .object({
    metadata: Metadata.extend({
      managedFields: z.array(ManagedFields).default([]),
    }),
    spec: ClassSpec.default({}),
    status: z
      .object({
        conditions: Conditions,
        subnets: shortList(z.object({ id: z.string(), zone: z.string().default('') })).default([]),
        amis: shortList(z.object({ id: z.string().max(64), requirements: Requirements }))
          .catch([])
          .default([]),
        securityGroups: shortList(z.object({ id: z.string() })).default([]),
      })
      .prefault({}),
  })
  .transform(({ metadata, spec, status }) => {
    const { name, annotations, labels, managedFields } = metadata;
    const isApplied = managedFields.some(
      ({ operation, subresource }) => operation === 'Apply' && !subresource,
    );
    const ownedByOthers = managedFields
      .filter(({ manager }) => manager !== OPERATOR)
      .flatMap(({ fieldsV1 }) => fieldsIn(fieldsV1?.['f:spec'], 'f:'));
    const lastAppliedSpec = AppliedText.safeParse(annotations[LAST_APPLIED]).data?.spec;
    return {
      ...classBasics(metadata, status.conditions, [spec.userData]),
      spec,
      hasOurLabel: name === DEFAULT_CLASS && labels[MANAGED_BY_LABEL] === OPERATOR,
      /** Somebody has applied a manifest to it, client side or server side. */
      isDeclared: isApplied || LAST_APPLIED in annotations,
      lastApplied: annotations[LAST_APPLIED],
      /** The fields that a tenant has written or applied, of those that we may supply. */
      declared: [...ownedByOthers, ...fieldsIn(lastAppliedSpec)],
      requiredFields: annotations[ANNOTATIONS.requiredFields],
      pinnedVersion: annotations[ANNOTATIONS.version],
      profile: annotations[ANNOTATIONS.profile],
      /** The image that Karpenter has resolved for each architecture. */
      images: Object.fromEntries(
        ['amd64', 'arm64'].map((arch) => [
          arch,
          status.amis.find(({ requirements }) => valuesLeft(requirements, ARCHITECTURE, [arch]).length > 0)
            ?.id,
        ]),
      ),
      annotationWarning: unknownAnnotation(annotations, ON_NODE_CLASSES),
      hash: annotations[HASH],
      hashVersion: annotations[HASH_VERSION] ?? '',
      injected: InjectedText.safeParse(annotations[ANNOTATIONS.injected]).data,
      rotation: RotationText.safeParse(annotations[ANNOTATIONS.rotation]).data ?? { equivalents: [] },
      securityGroupIDs: status.securityGroups.map(({ id }) => id.slice(0, 64)),
      subnets: status.subnets.filter(({ id }) => /^subnet-[0-9a-z]{1,32}$/.test(id)),
    };
  });
export type NodeClass = z.infer<typeof NodeClass>;
