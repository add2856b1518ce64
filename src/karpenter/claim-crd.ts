import * as z from 'zod';
import type { Manifest } from '../kube/objects/resources.ts';

const Rules = z.array(z.looseObject({ rule: z.string() })).default([]);
const SpecSchema = z.looseObject({ properties: z.looseObject({}), 'x-kubernetes-validations': Rules });
const CrdSpec = z.looseObject({
  versions: z.array(
    z.looseObject({
      schema: z.object({
        openAPIV3Schema: z.looseObject({ properties: z.looseObject({ spec: SpecSchema }) }),
      }),
    }),
  ),
});

const IMMUTABLE = ['self == oldSelf', 'oldSelf == self'];

/** Upstream lets nothing in a NodeClaim's spec change. We narrow its requirements to what a tenant may launch. */
export function allowNarrowing(crd: Manifest): Manifest {
  if (crd.metadata.name !== 'nodeclaims.karpenter.sh') return crd;
  const crdSpec = CrdSpec.parse(crd.spec);
  for (const { schema } of crdSpec.versions) {
    const { spec } = schema.openAPIV3Schema.properties;
    const fixed = Object.keys(spec.properties).filter((field) => field !== 'requirements');
    for (const validation of spec['x-kubernetes-validations']) {
      if (!IMMUTABLE.includes(validation.rule)) continue;
      validation.rule = fixed.map(unchanged).join(' && ');
    }
  }
  return { ...crd, spec: crdSpec };
}

/** Comparing optional values would be shorter, but the API server rates that as too costly. */
function unchanged(field: string): string {
  return `(has(self.${field}) ? has(oldSelf.${field}) && self.${field} == oldSelf.${field} : !has(oldSelf.${field}))`;
}
