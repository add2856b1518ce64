import fc from 'fast-check';
import { expect, test } from 'vitest';
import { capacityOfLimits, lacking, largestOf, NO_CAPACITY, sumOf } from '../../contracts/capacity.ts';
import { CAPACITY_TYPE, INSTANCE_TYPE } from '../../karpenter/requirements.ts';
import { GIB } from '../../kube/objects/quantity.ts';
import { launchRules } from '../../providers/aws/allow.ts';
import { decideAdmissions, whyFull } from './admission.ts';
import { decidePlaces, restrictionsOf } from './restrictions.ts';

const size = (cpu, gib, gpus = 0) => ({ nodes: 1, cpu, memory: gib * GIB, gpus });
const types = new Map(
  Object.entries({
    'c1.small': size(2, 4),
    'm1.medium': size(4, 16),
    'r1.medium': size(4, 32),
    'm1.huge': size(64, 256),
    'g1.medium': size(4, 16, 1),
  }),
);
const ALL = [...types.keys()];
const asking = (...values) => [{ key: INSTANCE_TYPE, operator: 'In', values }];

function budget(limits, { allow = undefined, least = NO_CAPACITY, most = least } = {}) {
  return { ...restrictionsOf(limits, launchRules({ aws: { allow } })), types, used: { least, most } };
}

function outcome(admission) {
  if (admission.action === 'refuse')
    return admission.because.reason + (admission.isTooLarge ? ', too large' : '');
  return admission.requirements?.flatMap(({ values }) => values).join(' ') ?? admission.action;
}

test.each([
  ['a node limit reads no type', budget({ nodes: 2 }), [[], [], []], ['admit', 'admit', 'LimitReached']],
  [
    'types that do not fit are dropped',
    budget({ cpu: 8, gpus: 0 }),
    [asking(...ALL)],
    ['c1.small m1.medium r1.medium'],
  ],
  [
    'claims share the room',
    budget({ cpu: 70 }),
    [asking('m1.medium', 'm1.huge'), asking('m1.medium', 'm1.huge')],
    ['m1.medium', 'm1.medium'],
  ],
  [
    'a large claim leaves a small one its place',
    budget({ cpu: 8 }),
    [asking('m1.huge'), asking('c1.small')],
    ['LimitReached, too large', 'c1.small'],
  ],
  [
    'a claim waits for sizes that are not known',
    budget({ cpu: 8 }, { least: size(2, 4), most: size(8, 4) }),
    [asking('m1.medium')],
    ['wait'],
  ],
  ['a GPU is too large for none', budget({ gpus: 0 }), [asking('g1.medium')], ['LimitReached, too large']],
  [
    'only allowed types are left',
    budget({}, { allow: { instanceTypes: ['*.med*m', 'c1'] } }),
    [asking(...ALL)],
    ['m1.medium r1.medium g1.medium'],
  ],
  [
    'another type is refused',
    budget({}, { allow: { instanceTypes: ['m*'] } }),
    [asking('r1.medium')],
    ['NotAllowed'],
  ],
  [
    'a type above all allowed ones is too large',
    budget({}, { allow: { instanceTypes: ['c*'] } }),
    [asking('m1.huge')],
    ['NotAllowed, too large'],
  ],
  [
    'Spot is taken out',
    budget({}, { allow: { capacityTypes: ['on-demand'] } }),
    [[], [{ key: CAPACITY_TYPE, operator: 'In', values: ['spot'] }]],
    ['on-demand reserved', 'NotAllowed'],
  ],
])('%s', (_what, given, claims, expected) => {
  expect(decideAdmissions(claims, given).map(outcome)).toEqual(expected);
});

test.each([
  [budget({ nodes: 1 }, { least: size(4, 16) }), 'limits.nodes is 1'],
  [budget({ cpu: 5 }, { least: size(4, 16) }), 'limits.cpu is 5'],
  [budget({ cpu: 6 }, { least: size(4, 16), allow: { instanceTypes: ['m*'] } }), 'limits.cpu is 6'],
  [budget({ cpu: 6 }, { least: size(4, 16) }), undefined],
  [budget({ gpus: 0 }, { least: size(4, 16, 1) }), undefined],
])('a cluster is full when no allowed type fits, case %#', (given, cause) => {
  expect(whyFull(given)?.message.split('as ').at(-1)).toBe(cause);
});

const anyLimits = fc.record(
  { nodes: fc.nat(8), cpu: fc.nat(150), gpus: fc.nat(2), memory: fc.nat(600).map((gib) => `${gib}Gi`) },
  { requiredKeys: ['cpu'] },
);

test('whichever types Karpenter picks, the admitted claims are within the limits', () => {
  const property = fc.property(anyLimits, fc.array(fc.subarray(ALL), { maxLength: 12 }), (limits, claims) => {
    const given = budget(limits);
    const admitted = decideAdmissions(
      claims.map((names) => asking(...names)),
      given,
    ).filter(({ action }) => action === 'admit');
    const worst = admitted.map(({ requirements }) =>
      largestOf(requirements[0].values.map((name) => types.get(name))),
    );
    expect(lacking(sumOf(worst), given.limits)).toBeUndefined();
    expect(sumOf(worst).nodes).toBe(admitted.length);
  });
  fc.assert(property, { seed: 1 });
});

test('the machines that get a place fit, and are the same in whatever order they are listed', () => {
  const candidate = fc.record({
    type: fc.constantFrom(...ALL),
    launchedAt: fc.nat(3),
    hasJoined: fc.boolean(),
  });
  const property = fc.property(anyLimits, fc.array(candidate, { maxLength: 12 }), (given, listed) => {
    const limits = capacityOfLimits(given);
    const candidates = listed.map(({ type, launchedAt, hasJoined }, id) => ({
      machine: { id: `i-${id}`, launchedAt, size: types.get(type) },
      hasJoined,
    }));
    const { placed, refused } = decidePlaces(candidates, NO_CAPACITY, limits);
    const sizes = candidates
      .filter(({ machine }) => placed.has(machine.id))
      .map(({ machine }) => machine.size);
    expect(lacking(sumOf(sizes), limits)).toBeUndefined();
    expect(placed.size + refused.size).toBe(listed.length);
    expect(decidePlaces(candidates.toReversed(), NO_CAPACITY, limits).placed).toEqual(placed);
  });
  fc.assert(property, { seed: 1 });
});
