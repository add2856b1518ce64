import fc from 'fast-check';
import { expect, test } from 'vitest';
import { overrideLayer, policyLayers } from './layers.ts';
import { Registry } from './registry.ts';
import { resolve } from './resolve.ts';

const registry = Registry.load();
const gate = (value) => ({ featureGates: { Autoprovision: value } });

function resolved({ policies = {}, override = {}, operator = {}, lastGate = undefined, key = 'clusters/a' }) {
  const objects = Object.entries(policies).map(([name, spec]) => ({ metadata: { name }, spec }));
  return resolve({
    cluster: { key, namespace: 'clusters', labels: { tier: 'canary' } },
    builtIn: false,
    operator,
    policies: policyLayers(objects, registry, () => undefined),
    override: overrideLayer(override, registry),
    lastGate,
  });
}

const wasOn = { enabled: true, source: 'unleash' };
const expression = (operator, key, values) => ({
  policies: { p: { ...gate(true), selector: { matchExpressions: [{ key, operator, values }] } } },
});

test.each([
  ['nothing', {}, false, 'default'],
  ['a feature set', { operator: { featureSet: true } }, true, 'feature-set'],
  ['the flag over it', { operator: { featureSet: true, flag: false } }, false, 'flag'],
  ['Unleash over that', { operator: { flag: false, unleash: 'on' } }, true, 'unleash'],
  ['a flag that Unleash does not know', { operator: { flag: true, unleash: 'none' } }, true, 'flag'],
  ['a silent Unleash', { operator: { flag: false, unleash: 'silent' }, lastGate: wasOn }, true, 'unleash'],
  ['a silent Unleash and a new cluster', { operator: { flag: true, unleash: 'silent' } }, true, 'flag'],
  [
    'a policy over a silent Unleash',
    { operator: { unleash: 'silent' }, lastGate: wasOn, policies: { p: gate(false) } },
    false,
    'policy/p',
  ],
  ['a policy with no opinion', { operator: { flag: true }, policies: { p: { priority: 9 } } }, true, 'flag'],
  ['priority', { policies: { a: gate(false), z: { ...gate(true), priority: 1 } } }, true, 'policy/z'],
  ['a tie', { policies: { z: gate(false), a: gate(true) } }, true, 'policy/a'],
  [
    'an override',
    { policies: { p: { ...gate(true), priority: 99 } }, override: gate(false) },
    false,
    'override',
  ],
  [
    'an enforced policy',
    {
      policies: { p: { ...gate(true), enforce: true, priority: -1 }, q: gate(false) },
      override: gate(false),
    },
    true,
    'policy/p',
  ],
  ['AllAlpha in a policy', { policies: { p: { featureGates: { AllAlpha: true } } } }, true, 'policy/p'],
  ['other namespaces', { policies: { p: { ...gate(true), namespaces: ['other'] } } }, false, 'default'],
  [
    'an enforced policy over an invalid override',
    {
      lastGate: wasOn,
      policies: { p: { ...gate(false), enforce: true } },
      override: { featureGates: { Typo: true } },
    },
    false,
    'policy/p',
  ],
  ['an empty list of namespaces', { policies: { p: { ...gate(true), namespaces: [] } } }, false, 'default'],
  ['In', expression('In', 'tier', ['canary']), true, 'policy/p'],
  ['NotIn a missing label', expression('NotIn', 'zone', ['a']), true, 'policy/p'],
  ["Exists with a name of Object's", expression('Exists', 'constructor'), false, 'default'],
  ['DoesNotExist', expression('DoesNotExist', 'tier'), false, 'default'],
  [
    'an invalid policy',
    { lastGate: wasOn, policies: { p: { featureGates: { Typo: true } }, q: gate(false) } },
    true,
    'unleash',
  ],
  [
    'an invalid policy and a new cluster',
    { policies: { p: { featureGates: { Typo: true } }, q: gate(true) } },
    false,
    'default',
  ],
])('%s', (_what, input, enabled, source) => {
  expect(resolved(input).gate).toEqual({ enabled, source });
});

test('settings merge field by field, and each knows its source', () => {
  const policies = {
    base: {
      aws: { instanceProfile: 'base', isolatedVPC: true },
      nodes: { config: [{ name: 'a' }, { name: 'b' }] },
    },
    strict: { enforce: true, aws: { isolatedVPC: false } },
  };
  const override = { aws: { instanceProfile: 'own', isolatedVPC: true }, nodes: { config: [{ name: 'c' }] } };
  expect(resolved({ policies, override })).toMatchObject({
    settings: { aws: { instanceProfile: 'own', isolatedVPC: false }, nodes: { config: [{ name: 'c' }] } },
    origins: {
      'aws.instanceProfile': 'override',
      'aws.isolatedVPC': 'policy/strict',
      'nodes.config': 'override',
    },
  });
});

test('suspend wins from anywhere, an invalid policy included', () => {
  const policies = {
    weak: { suspend: true, featureGates: { Typo: true } },
    strong: { enforce: true, suspend: false },
  };
  expect(resolved({ policies, override: { suspend: false } }).suspendedBy).toBe('policy/weak');
});

test('raising a percentage only adds clusters, from none to all', () => {
  const isOn = (key, percent) => resolved({ key, policies: { p: { ...gate(true), percent } } }).gate.enabled;
  const property = fc.property(fc.string(), fc.nat(99), (key, percent) => {
    expect([isOn(key, 0), isOn(key, 100)]).toEqual([false, true]);
    expect(isOn(key, percent) && !isOn(key, percent + 1)).toBe(false);
  });
  fc.assert(property, { seed: 1 });
  const share = Array.from({ length: 1000 }, (_, index) => isOn(`clusters/c${index}`, 30)).filter(
    Boolean,
  ).length;
  expect(Math.abs(share - 300)).toBeLessThan(50);
});
