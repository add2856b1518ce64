import { describe, expect, test } from 'vitest';
import { ANNOTATIONS } from '../../../api/names.ts';
import { withoutToken } from '../../../bootstrap/token.ts';
import { digest } from '../../../util/digest.ts';
import { fingerprint } from './fingerprint.ts';
import { HASH } from './node-class.ts';
import { claimChange, lastStep, nextStep } from './rotation.ts';
import { contentDigest } from './spec.ts';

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
      metadata: { generation: 7 },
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

describe('a change of ours', () => {
  const tagged = { ...first, tags: { a: 'b' } };
  const ours = { wanted: tagged, change: 'ours' };

  test('is swapped in like a token, while the same change by a tenant is written plainly', () => {
    expect(step({}, ours).action).toBe('swap');
    expect(step({}, { ...ours, stillMs: 0 }).action).toBe('wait');
    expect(step({}, { wanted: tagged }).action).toBe('write');
  });

  test('does not end a rotation that is under way', () => {
    const next = step({ ...swapped, hash: 'H2' }, { ...ours, wanted: { ...tagged, ...second }, stillMs: 0 });
    expect(next).toMatchObject({ action: 'wait', rotation: swapped.rotation });
  });

  test('that is taken back before Karpenter has hashed it leaves nothing pending', () => {
    const { rotation } = step({}, ours);
    expect(step({ spec: tagged, rotation, isObserved: false }, { ...ours, wanted: first })).toEqual({
      action: 'write',
      rotation: { equivalents: [] },
    });
  });
});

test('the hash of a refilled class is held for half the settle time', () => {
  const { rotation } = step({ metadata: { generation: 6 } }, { wanted: first, change: 'refill' });
  const later = (stillMs) => step({ rotation }, { wanted: first, change: 'ours', stillMs }).rotation.heldAt;
  expect([later(29_000), later(30_000)]).toEqual(['7', undefined]);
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

describe('an edit during a rotation', () => {
  const root = { deviceName: 'a', ebs: { volumeSize: '1Ti' } };
  const data = { deviceName: 'b', ebs: { volumeSize: '2000G' } };
  const disks = (...blockDeviceMappings) => ({ blockDeviceMappings });
  const grace = (period) => ({ kubelet: { evictionSoftGracePeriod: { 'memory.available': period } } });
  const sized = (volumeSize) => disks({ ...root, ebs: { volumeSize } }, data);
  const before = { ...second, ...disks(root, data), ...grace('90s'), tags: { role: '' } };
  const after = (edit, stored = fingerprint(before), hash = 'H2') => {
    const spec = { ...before, ...edit };
    const rotation = { pending: { ...pending, fingerprint: stored }, equivalents: [] };
    return step({ spec, hash, rotation }, { wanted: spec }).rotation;
  };

  test.each([
    ['reorders a list', disks(data, root), true],
    ['adds rootVolume: false', disks(root, { ...data, rootVolume: false }), true],
    ['adds an empty role', { role: '' }, true],
    ['respells a size', sized('1024Gi'), true],
    ['respells a duration', grace('1m30s'), true],
    ['changes a size', sized('1T'), false],
    ['changes a duration', grace('91s'), false],
    ['adds rootVolume: true', disks(root, { ...data, rootVolume: true }), false],
    ['sets a pointer field to false', { detailedMonitoring: false }, false],
    ['removes an empty tag', { tags: {} }, false],
    ['swaps the sizes of two disks', disks({ ...root, ebs: data.ebs }, { ...data, ebs: root.ebs }), false],
  ])('that %s', (_what, edit, isHarmless) => {
    expect(after(edit).equivalents).toEqual(isHarmless ? ['H1'] : []);
  });

  test('is judged as well where an earlier operator stored a digest of the spec as it was spelt', () => {
    const stored = digest({ ...before, userData: withoutToken(before.userData) });
    expect(after({}, stored).equivalents).toEqual(['H1']);
    expect(after({}, stored, 'H1').pending.fingerprint).toBe(fingerprint(before));
    expect(after({ role: 'new' }, stored).equivalents).toEqual([]);
  });
});

test.each([
  ['that Karpenter has hashed is finished', { hash: 'H2' }, { hash: 'H2', equivalents: ['H1'] }, false],
  ['that Karpenter has not hashed is left to it', {}, { equivalents: [] }, true],
  [
    'whose hash may be of another spec is left to it',
    { hash: 'H2', isObserved: false },
    { equivalents: [] },
    true,
  ],
  ['that an edit overtook is given up', { spec: { ...second, role: 'new' } }, { equivalents: [] }, false],
  ['that a new way of hashing overtook is given up', { hashVersion: 'v6' }, { equivalents: [] }, false],
])('at a hand-over, a rotation %s', (_what, changes, rotation, rehash) => {
  const nodeClass = { ...swapped, hash: 'H1', hashVersion: 'v5', isObserved: true, ...changes };
  expect(lastStep(nodeClass)).toEqual({ rotation, rehash });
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
