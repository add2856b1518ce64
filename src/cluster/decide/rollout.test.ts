import { expect, test } from 'vitest';
import { changedParts, isSuperseded, judgeRollout, pacedChange } from './rollout.ts';

const platform = { replacedNodes: () => 'all' };
const config = [{ name: 'a' }];
const pool = (spec) => ({ nodePools: [{ name: 'a', spec }] });

test.each([
  [{}, { nodes: { config } }, { 'nodes.config': 'policy/p' }, ['nodes.config']],
  [{}, { nodes: { config } }, { 'nodes.config': 'override' }, undefined],
  [{ nodes: { release: '4.21.0' } }, {}, {}, ['nodes.release']],
  [{}, { limits: { nodes: 1 } }, { 'limits.nodes': 'policy/p' }, undefined],
  [pool({}), pool({ template: { spec: { taints: [] } } }), { nodePools: 'policy/p' }, ['nodePools']],
  [pool({}), pool({ limits: { cpu: 1 } }), { nodePools: 'policy/p' }, undefined],
])('from %j to %j, set by %j, these wait their turn: %j', (from, to, origins, expected) => {
  expect(pacedChange({ from, to }, platform, origins)?.changes).toEqual(expected);
});

test('a change is superseded by another value, and not by an edit beside it', () => {
  const profiles = { gpu: { config } };
  const applied = changedParts({ nodes: { profiles: { gpu: { config: [] } } } }, { nodes: { profiles } });
  const beside = { ...pool({}), nodes: { config, profiles: { ...profiles, other: { config } } } };
  expect(isSuperseded(applied, beside)).toBe(false);
  expect(isSuperseded(applied, { nodes: { profiles: { gpu: { config: [] } } } })).toBe(true);
});

const ready = { hasReadyNode: true, isAnyJoining: false };
const joining = { hasReadyNode: false, isAnyJoining: true };

test.each([
  [{}, 'keep'],
  [{ launches: ready }, 'keep'],
  [{ launches: ready, nodesLeft: 0 }, 'pass'],
  [{ launches: ready, nodesLeft: 0, isDelivered: false }, 'keep'],
  [{ launches: ready, isStalled: true }, 'pass'],
  [{ launches: ready, slot: { failed: true } }, 'pass'],
  [{ isStalled: true }, 'skip'],
  [{ isStalled: true, launches: joining }, 'keep'],
  [{ failure: 'no join' }, 'halt'],
  [{ failure: 'no join', launches: ready, nodesLeft: 0 }, 'halt'],
  [{ failure: 'no join', slot: { parked: true } }, 'halt'],
  [{ launches: ready, slot: { parked: true } }, 'pass'],
  [{ failure: 'no join', slot: { wasDown: true } }, 'skip'],
  [{ isRunning: false }, 'skip'],
  [{ isRunning: false, isStalled: true, slot: { failed: true } }, 'keep'],
])('a turn with %j: %s', (facts, expected) => {
  const launches = { hasReadyNode: false, isAnyJoining: false };
  const usual = { slot: {}, isRunning: true, isDelivered: true, launches, nodesLeft: 2, isStalled: false };
  expect(judgeRollout({ ...usual, ...facts })).toBe(expected);
});
