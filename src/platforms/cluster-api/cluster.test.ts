import { expect, test } from 'vitest';
import { cloudConfig, ignitionV2, TOKEN } from '../../../test/support/kubeadm-data.ts';
import { ANNOTATIONS } from '../../api/names.ts';
import { describeCluster, homeNamespace, infraIDOf, isRestored } from './cluster.ts';
import { configSpec } from './manifests.ts';
import { nodeBootstrap } from './node-data.ts';

const ref = { namespace: 'team', name: 'demo' };
const WHEN = '2030-01-01T00:00:00Z';
const record = {
  format: 1,
  provider: 'aws',
  gate: { enabled: true, source: 'flag' },
  overruled: [],
  settings: {},
};
const cluster = (metadata = {}, spec = {}) => ({
  metadata: { ...ref, labels: {}, annotations: {}, ...metadata },
  spec,
});
const home = (annotations = {}) => ({
  metadata: { annotations: { [ANNOTATIONS.record]: JSON.stringify(record), ...annotations } },
});

test.each([
  ['is deleted', cluster({ deletionTimestamp: WHEN }), home(), [undefined, Date.parse(WHEN)]],
  [
    'is paused by annotation',
    cluster({ annotations: { 'cluster.x-k8s.io/paused': '' } }),
    home(),
    [Infinity, undefined],
  ],
  ['has moved away', undefined, home(), [Infinity, undefined]],
  [
    'was removed during its deletion',
    undefined,
    home({ [ANNOTATIONS.deletedAt]: WHEN }),
    [undefined, Date.parse(WHEN)],
  ],
])('a Cluster that %s', (_what, cluster, home, expected) => {
  const { pausedUntil, deletedAt } = describeCluster({ ref, cluster, home, pools: [] });
  expect([pausedUntil, deletedAt]).toEqual(expected);
});

test('a record on the Cluster, where its owner can write, is not read', () => {
  const forged = cluster({ annotations: home().metadata.annotations });
  expect(describeCluster({ ref, cluster: forged, home: undefined, pools: [] }).record).toBeUndefined();
});

test('Clusters of one name share neither a namespace nor their tags in the cloud', () => {
  const [a, b] = ['a', 'b'].map((namespace) => ({ namespace, name: `${'x.'.repeat(31)}x` }));
  const endpoint = { host: 'a.example', port: 6443 };
  expect(infraIDOf(a, endpoint)).not.toBe(infraIDOf(b, endpoint));
  // The same name on another management cluster.
  expect(infraIDOf(a, endpoint)).not.toBe(infraIDOf(a, { ...endpoint, host: 'b.example' }));
  expect(homeNamespace(a)).not.toBe(homeNamespace(b));
  expect(homeNamespace(a)).toMatch(/^[-a-z0-9]{1,63}$/);
});

test.each([
  [{ controlPlane: {} }, 'joinConfiguration.controlPlane'],
  [{ discovery: { file: {} } }, 'joinConfiguration.discovery.file'],
])('refuses a template with %j', (joinConfiguration, message) => {
  const template = { metadata: ref, spec: { template: { spec: { joinConfiguration } } } };
  expect(() => configSpec(template, cluster(), '')).toThrow(message);
});

test.each([cloudConfig, ignitionV2])(
  'the stamp follows the config and the kubelet, and neither a token nor a new rendering (%#)',
  (generate) => {
    const stamp = (data, value, kubelet = {}, name = 'a') =>
      nodeBootstrap({ name, data, version: 'v1.34.0' }, { id: 'base', kubelet }, { value }).stamp;
    const other = 'zzzzzz.9999999999999999';
    const first = stamp(generate(), TOKEN);
    expect(stamp(generate(), other)).toBe(first);
    expect(stamp(generate().replace(TOKEN, other), TOKEN)).toBe(first);
    expect(stamp(generate(undefined, 'changed'), TOKEN)).toBe(first);
    expect(stamp(generate(), TOKEN, {}, 'b')).not.toBe(first);
    expect(stamp(generate(), TOKEN, { maxPods: 9 })).not.toBe(first);
  },
);

test.each([
  ['the recorded uid', { uid: 'old' }, { uid: 'old', creationTimestamp: WHEN }, undefined],
  ['another uid', { uid: 'old' }, { uid: 'new', creationTimestamp: '2020' }, 'new'],
  ['no recorded uid, and is older than the record', {}, { uid: 'old', creationTimestamp: '2020' }, undefined],
  ['no recorded uid, and is younger than the record', {}, { uid: 'new', creationTimestamp: WHEN }, 'new'],
])('a Cluster that has %s', (_what, identity, metadata, namesake) => {
  const holder = home({ [ANNOTATIONS.record]: JSON.stringify({ ...record, ...identity }) });
  holder.metadata.creationTimestamp = '2025';
  const deleted = cluster({ ...metadata, deletionTimestamp: WHEN });
  expect(describeCluster({ ref, cluster: deleted, home: holder, pools: [] })).toMatchObject({
    namesake,
    deletedAt: namesake ? undefined : Date.parse(WHEN),
  });
});

const at = (host) => ({ ref, cluster: cluster({}, { controlPlaneEndpoint: { host, port: 6443 } }) });
const recorded = {
  infraID: infraIDOf(ref, { host: 'first', port: 6443 }),
  endpoint: 'second:6443',
  authority: 'ca',
};

test.each([
  ['second', 'ca', true],
  ['first', 'ca', true],
  ['third', 'ca', false],
  ['third', undefined, false],
  ['second', 'other', false],
])('a namesake at %s with CA %s is the restored cluster: %s', (host, authority, expected) => {
  expect(isRestored(recorded, at(host), authority)).toBe(expected);
});

test.each([
  [undefined, 'ca', 'no controlPlaneEndpoint'],
  ['second', undefined, 'no kubeconfig'],
  ['first', 'other', 'the machines of both'],
])('a namesake at %s with CA %s has to wait', (host, authority, cause) => {
  expect(() => isRestored(recorded, at(host), authority)).toThrow(cause);
});
