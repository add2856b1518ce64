import * as z from 'zod';
import type { ProviderCrds } from '../../../contracts/provider.ts';
import { allowNarrowing } from '../../../karpenter/claim-crd.ts';
import type { Manifest } from '../../../kube/objects/resources.ts';
import { PLACEHOLDER_IMAGES } from './node-class.ts';

const CLASS_CRD = 'ec2nodeclasses.karpenter.k8s.aws';

const SpecSchema = z.looseObject({
  properties: z.looseObject({ amiFamily: z.looseObject({}), amiSelectorTerms: z.looseObject({}) }),
  required: z.array(z.string()).optional(),
  'x-kubernetes-validations': z.array(z.looseObject({ rule: z.string() })).default([]),
});
const CrdSpec = z.looseObject({
  versions: z.array(
    z.looseObject({
      schema: z.object({
        openAPIV3Schema: z.looseObject({ properties: z.looseObject({ spec: SpecSchema }) }),
      }),
    }),
  ),
});

export const awsCrds: ProviderCrds = {
  folder: 'karpenter-aws',
  required: [CLASS_CRD, 'nodeclaims.karpenter.sh', 'nodepools.karpenter.sh'],
  optional: ['nodeoverlays.karpenter.sh', 'capacitybuffers.autoscaling.x-k8s.io'],
  adjust: (crd) => (crd.metadata.name === CLASS_CRD ? allowEmptySpec(crd) : allowNarrowing(crd)),
};

/** Upstream requires images, subnets, security groups and an identity at creation, before we can fill them in. */
function allowEmptySpec(crd: Manifest): Manifest {
  const crdSpec = CrdSpec.parse(crd.spec);
  for (const { schema } of crdSpec.versions) {
    const { spec } = schema.openAPIV3Schema.properties;
    delete spec.required;
    spec.default = { amiFamily: 'Custom', amiSelectorTerms: PLACEHOLDER_IMAGES };
    spec.properties.amiFamily.default = 'Custom';
    spec.properties.amiSelectorTerms.default = PLACEHOLDER_IMAGES;
    // Upstream requires exactly one of role and instanceProfile. Our admission policy only refuses both.
    spec['x-kubernetes-validations'] = spec['x-kubernetes-validations'].filter(
      ({ rule }) => !rule.includes('instanceProfile'),
    );
  }
  return { ...crd, spec: crdSpec };
}
