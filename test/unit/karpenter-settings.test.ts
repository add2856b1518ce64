import { expect, test } from 'vitest';
import { providerNamed, PROVIDERS } from '../../src/cluster/providers.ts';
import { gateWithoutBuiltInCrd } from '../../src/karpenter/crashes.ts';
import { checkKarpenterSettings } from '../../src/karpenter/settings.ts';
import { CRASHING, HARMLESS } from '../support/karpenter-variables.ts';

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

test.each(CRASHING)('refuses %s=%s', (name, value) => {
  expect(check({ env: [{ name, value }] })).toThrow(`would crash Karpenter: ${name} must`);
});

test.each(Object.entries(HARMLESS))('accepts %s=%s', (name, value) => {
  expect(check({ env: [{ name, value }] })).not.toThrow();
});

const gatesVariable = (value) => [{ name: 'FEATURE_GATES', value }];
test.each([
  ['aws', { featureGates: { CapacityBuffer: true } }, true],
  ['azure', { featureGates: { CapacityBuffer: true } }, true],
  ['aws', { env: gatesVariable('NodeRepair=true, CapacityBuffer = 1') }, true],
  ['unbounded', { featureGates: { CapacityBuffer: true } }, false],
  ['aws', { featureGates: { CapacityBuffer: true }, crdsFrom: 'newer' }, false],
  ['aws', { featureGates: { CapacityBuffer: true }, env: gatesVariable('NodeRepair=true') }, false],
  ['aws', { featureGates: { CapacityBuffer: false, NodeOverlay: true, FromTheFuture: true } }, false],
])('on %s, %j lacks a CRD: %s', (provider, karpenter, lacks) => {
  expect(gateWithoutBuiltInCrd({ karpenter }, providerNamed(provider)) !== undefined).toBe(lacks);
});
