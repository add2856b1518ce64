import { expect, test } from 'vitest';
import { PROVIDERS } from '../../src/cluster/providers.ts';
import { checkKarpenterSettings } from '../../src/karpenter/settings.ts';

const check = (karpenter) => () => checkKarpenterSettings({ karpenter }, PROVIDERS);
const fullEnv = (letter) =>
  Array.from({ length: 50 }, (_, index) => ({ name: `V${index}`, value: letter.repeat(4096) }));

test('accepts as much environment as the schema allows, and ordinary names', () => {
  const resources = { limits: { 'example.com/gpu': 1, 'hugepages-2Mi': '4Mi' } };
  expect(check({ env: fullEnv('a'), featureGates: { NodeRepair: true }, resources })).not.toThrow();
});

test.each([
  ['sets KUBECONFIG', { env: [{ name: 'KUBECONFIG', value: 'a' }] }],
  ['a NUL', { env: [{ name: 'A', value: 'a\0' }] }],
  ['larger than 224 KiB', { env: fullEnv('é') }],
  ['featureGates has "A=true,B"', { featureGates: { 'A=true,B': false } }],
  ['resources has "cpu\\n"', { resources: { requests: { 'cpu\n': 1 } } }],
])('refuses with: %s', (cause, karpenter) => {
  expect(check(karpenter)).toThrow(cause);
});
