import { expect, test } from 'vitest';
import { overrideLayer, policyLayers } from '../../gates/layers.ts';
import { Registry } from '../../gates/registry.ts';
import { resolve } from '../../gates/resolve.ts';
import { gateRecord } from './drain-orders.ts';
import { decideAction, expectedPhase } from './phase.ts';

const registry = Registry.load();
const on = { featureGates: { Autoprovision: true } };
const off = { featureGates: { Autoprovision: false } };
const drain = { whenDisabled: 'Drain' };
const canary = { selector: { matchLabels: { tier: 'canary' } } };
const notCanary = {
  selector: { matchExpressions: [{ key: 'tier', operator: 'NotIn', values: ['canary'] }] },
};

/** The phase of a cluster with nodes, after each change in turn. A policy set to undefined is deleted. */
function phaseAfter(...changes) {
  let world = { labels: { tier: 'canary' }, override: {} };
  let record = { gate: { enabled: true }, overruled: [] };
  let phase = 'Active';
  for (const change of changes) {
    world = { ...world, ...change };
    const { labels, override, ...named } = world;
    const objects = Object.entries(named).flatMap(([name, spec]) =>
      spec ? [{ metadata: { name }, spec }] : [],
    );
    const cluster = { key: 'clusters/a', namespace: 'clusters', labels, record };
    const policies = policyLayers(objects, registry, () => undefined);
    const resolution = resolve({
      cluster,
      builtIn: false,
      operator: {},
      policies,
      override: overrideLayer(override, registry),
    });
    // The operator passes over a cluster many times between two changes.
    for (let pass = 0; pass < 2; pass += 1) {
      const next = gateRecord({ labels, record }, resolution, phase);
      const situation = { cluster: { labels, record }, resolution, claims: 'yes', previous: phase };
      phase = expectedPhase(decideAction(situation), phase);
      record = next;
    }
  }
  return phase;
}

test.each([
  ['a policy is set to false', [{ p: { ...on, ...drain } }, { p: { ...off, ...drain } }]],
  ['a stronger policy is created', [{ p: on }, { a: { ...off, ...drain } }]],
  ['an override is set', [{ p: { ...on, ...drain } }, { override: off }]],
  ['Drain is added later', [{ p: on }, { p: off }, { labels: {} }, { p: { ...off, ...drain } }]],
  ['a label changes during a drain', [{ p: on }, { p: { ...off, ...drain } }, { labels: {} }]],
  [
    'an uncovered false is confirmed',
    [{ a: on, z: { ...off, ...drain } }, { a: undefined }, { override: { ...off, ...drain } }],
  ],
  [
    'an uncovered false is taken back and said again',
    [{ a: on, z: { ...off, ...drain } }, { a: undefined }, { z: drain }, { z: { ...off, ...drain } }],
  ],
])('nodes are drained when %s', (_what, changes) => {
  expect(phaseAfter(...changes)).toBe('Draining');
});

test.each([
  ['the only policy is deleted', [{ p: { ...on, ...drain } }, { p: undefined }]],
  ['a deleted policy uncovers a false', [{ a: on, z: { ...off, ...drain } }, { a: undefined }]],
  ['an emptied override uncovers a false', [{ override: on, p: { ...off, ...drain } }, { override: {} }]],
  [
    'a dropped label makes a false apply',
    [{ a: { ...on, ...canary }, z: { ...off, ...drain, ...notCanary } }, { labels: {} }],
  ],
  [
    'a dropped label makes a Drain apply',
    [{ p: on, z: { ...drain, ...notCanary } }, { override: off }, { labels: {} }],
  ],
  [
    'a deleted Retain uncovers a Drain',
    [{ a: { whenDisabled: 'Retain' }, z: { ...on, ...drain } }, { override: off }, { a: undefined }],
  ],
])('nodes are kept when %s', (_what, changes) => {
  expect(phaseAfter(...changes)).toBe('Paused');
});
