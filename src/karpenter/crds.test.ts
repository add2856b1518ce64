import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { ordinaryForms } from '../../test/support/ordinary-forms.ts';
import { builtInCrds, crdsFrom } from './crds.ts';

const provider = {
  folder: 'karpenter-unbounded',
  required: ['nodeclaims.karpenter.sh', 'nodepools.karpenter.sh'],
  optional: ['nodeoverlays.karpenter.sh', 'capacitybuffers.autoscaling.x-k8s.io'],
};
const { crds, digest } = builtInCrds(provider);
const [first, ...others] = crds.map((crd) => stringify(crd, { lineWidth: 0 }));

const exported = crds.map((crd) => ({
  ...crd,
  metadata: { ...crd.metadata, uid: 'u', resourceVersion: '1', creationTimestamp: null },
  status: { storedVersions: ['v1'] },
}));

test.each([
  ...Object.entries(ordinaryForms(first)).map(([form, text]) => [form, { a: others.join('---\n'), b: text }]),
  ["kubectl's List", { all: stringify({ apiVersion: 'v1', kind: 'List', items: exported }), empty: '' }],
])('a ConfigMap with %s gives the same CRDs', (_form, data) => {
  expect(crdsFrom(provider, data).digest).toBe(digest);
});
