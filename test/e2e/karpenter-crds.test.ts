import { expect, test } from 'vitest';
import { KINDS } from './karpenter/crd-cases.ts';
import { crdPairs, describeParity, fieldsOf } from './karpenter/parity.ts';

const pairs = crdPairs('karpenter-aws', [
  ...['ec2nodeclasses', 'nodeclaims', 'nodepools'].map((name) => `karpenter-aws/crds/${name}.yaml`),
  'karpenter-core/crds/nodeoverlays.yaml',
]);
await describeParity(pairs, KINDS);

test('every well-known AWS label of upstream is usable, and no other', () => {
  const labelsOf = (crd) => new Set(JSON.stringify(crd).match(/karpenter\.k8s\.aws\/[a-z0-9-]+/g));
  for (const { ours, upstream } of pairs) expect(labelsOf(ours)).toEqual(labelsOf(upstream));
});

test('volume sizes agree for every number', () => {
  const { ours, upstream } = pairs.find(({ kind }) => kind === 'EC2NodeClass');
  const [our, their] = [ours, upstream].map(
    (crd) => new RegExp(fieldsOf(crd)['.spec.blockDeviceMappings[].ebs.volumeSize'].pattern),
  );
  const sizes = Array.from({ length: 70_000 }, (_, size) =>
    ['G', 'Gi', 'T', 'Ti'].map((unit) => size + unit),
  );
  expect(sizes.flat().filter((size) => our.test(size) !== their.test(size))).toEqual([]);
});
