import { describe, expect, test } from 'vitest';
import { ANNOTATIONS } from '../../api/names.ts';
import { contentDigest, fingerprint } from './class-spec.ts';
import { HASH } from './node-class.ts';
import { claimChange, nextStep } from './rotation.ts';

function userData(token, config = 'c1') {
  const httpHeaders = [
    { name: 'Authorization', value: `Bearer ${token}` },
    { name: 'TargetConfigVersionHash', value: config },
  ];
  return JSON.stringify({ ignition: { config: { merge: [{ httpHeaders }] } } });
}

const [first, second, third] = ['t1', 't2', 't3'].map((token) => ({ userData: userData(token) }));
const pending = { from: 'H1', hashVersion: 'v5', fingerprint: fingerprint(first) };
const swapped = { spec: second, rotation: { pending, equivalents: [] } };

function step(nodeClass, input = {}) {
  const injected = { content: contentDigest(first.userData) };
  return nextStep({
    nodeClass: {
      spec: first,
      hash: 'H1',
      hashVersion: 'v5',
      isObserved: true,
      injected,
      rotation: { equivalents: [] },
      ...nodeClass,
    },
    wanted: second,
    claims: [{}],
    stillMs: 60_000,
    settleMs: 60_000,
    karpenter: 'running',
    ...input,
  });
}

describe('a new token', () => {
  test.each([
    ['is swapped in on a settled class', {}, {}, 'swap'],
    ['is swapped in while Karpenter is down', {}, { karpenter: 'stopped' }, 'swap'],
    ['is swapped in even with no claim, since one may be on its way', {}, { claims: [] }, 'swap'],
    ['is written plainly where nothing can launch', {}, { claims: [], karpenter: 'stopped' }, 'write'],
    ['waits for the class to settle', {}, { stillMs: 59_000 }, 'wait'],
    ['waits for Karpenter to see an edit', { isObserved: false }, {}, 'wait'],
    ['waits for a hash', { hash: undefined }, {}, 'wait'],
    ['waits for an upgrade', {}, { karpenter: 'upgrading' }, 'wait'],
    [
      'joins a rotation that Karpenter has not seen',
      { ...swapped, isObserved: false },
      { wanted: third },
      'swap',
    ],
    [
      'waits for a rotation that it has seen',
      { ...swapped, hash: 'H2' },
      { wanted: third, stillMs: 0 },
      'wait',
    ],
  ])('%s', (_what, nodeClass, input, action) => {
    expect(step(nodeClass, input).action).toBe(action);
  });
});

test('any other change is written plainly', () => {
  expect(step({}, { wanted: { userData: userData('t2', 'c2') } })).toEqual({
    action: 'write',
    rotation: { equivalents: [] },
  });
});

test("another Karpenter's class is taken over without drift", () => {
  expect(step({ spec: { userData: 'theirs' }, injected: undefined }, { stillMs: 0 })).toMatchObject({
    action: 'swap',
    rotation: { pending: { from: 'H1' } },
  });
});

test.each([
  ['stays pending until the hash changes', {}, {}, swapped.rotation],
  ['stays pending until the new hash has held', { hash: 'H2' }, { stillMs: 29_000 }, swapped.rotation],
  ['is then recorded', { hash: 'H2' }, {}, { hash: 'H2', equivalents: ['H1'] }],
  [
    'carries earlier ones along',
    { hash: 'H2', rotation: { pending, hash: 'H1', equivalents: ['H0'] } },
    {},
    { hash: 'H2', equivalents: ['H1', 'H0'] },
  ],
  [
    'forgets those from before a real change',
    { hash: 'H2', rotation: { pending, hash: 'X1', equivalents: ['X0'] } },
    {},
    { hash: 'H2', equivalents: ['H1'] },
  ],
  ['is given up for an edit', { hash: 'H3' }, { wanted: { ...second, role: 'new' } }, { equivalents: [] }],
  [
    'survives an edit that Karpenter does not hash',
    {},
    { wanted: { ...second, subnetSelectorTerms: [] } },
    swapped.rotation,
  ],
  ['is given up for a new way of hashing', { hash: 'H2', hashVersion: 'v6' }, {}, { equivalents: [] }],
])('a rotation %s', (_what, nodeClass, input, rotation) => {
  expect(step({ ...swapped, ...nodeClass }, input).rotation).toEqual(rotation);
});

const SHIELD = ANNOTATIONS.shieldedHash;
const done = { hash: 'H2', equivalents: ['H1'] };
test.each([
  [
    'is shielded during a rotation',
    { [HASH]: 'H1' },
    swapped.rotation,
    'H1',
    { [HASH]: null, [SHIELD]: 'H1' },
  ],
  ['stays drifted if it was', { [HASH]: 'old' }, swapped.rotation, 'H1', undefined],
  ['is left alone while it launches', {}, swapped.rotation, 'H1', undefined],
  ['gets the new hash afterwards', { [SHIELD]: 'H1' }, done, 'H2', { [HASH]: 'H2', [SHIELD]: null }],
  [
    'is repaired if it launched across the swap',
    { [HASH]: 'H1' },
    done,
    'H2',
    { [HASH]: 'H2', [SHIELD]: null },
  ],
  ['gets its own hash back after an edit', { [SHIELD]: 'H1' }, done, 'H3', { [HASH]: 'H1', [SHIELD]: null }],
  [
    'keeps the hash that Karpenter gave it',
    { [HASH]: 'H9', [SHIELD]: 'H1' },
    { equivalents: [] },
    'H9',
    { [HASH]: 'H9', [SHIELD]: null },
  ],
  [
    'is shielded though it missed the last stamp',
    { [SHIELD]: 'H1' },
    { ...done, pending: { from: 'H2' } },
    'H3',
    { [HASH]: null, [SHIELD]: 'H2' },
  ],
])('a claim %s', (_what, annotations, rotation, classHash, change) => {
  expect(claimChange({ annotations }, rotation, classHash)).toEqual(change);
});
