import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { readUserData } from '../../bootstrap/userdata.ts';
import { KubeletConfigMap, nodeReserves } from './reserves.ts';

function reservesOf(clusterWide: string, kubeletExtraArgs: unknown, patch = '{}') {
  const join = {
    kind: 'JoinConfiguration',
    nodeRegistration: { kubeletExtraArgs },
    patches: { directory: '/patches' },
  };
  const files = [
    { path: '/run/kubeadm/kubeadm-join-config.yaml', content: stringify(join) },
    { path: '/patches/kubeletconfiguration0+strategic.yaml', content: `${patch}\n` },
  ];
  const userData = readUserData(`#cloud-config\n${stringify({ write_files: files })}`);
  const metadata = { name: 'kubelet-config', resourceVersion: '1' };
  return nodeReserves(
    userData,
    KubeletConfigMap.parse({ metadata, data: { kubelet: clusterWide } }).reserves,
  );
}

test("a template's patch is merged over the cluster's configuration", () => {
  const { defaults, fixed } = reservesOf(
    'kubeReserved: {cpu: 1, memory: 1Gi}',
    [],
    'kubeReserved: {memory: 2Gi}',
  );
  expect(defaults.kubeReserved).toEqual({ cpu: '1', memory: '2Gi' });
  expect(fixed).toEqual({});
});

test.each([
  [{ 'system-reserved': 'cpu=300m', 'eviction-hard': 'memory.available<5%,pid.available<9' }],
  [
    [
      { name: 'system-reserved', value: 'cpu=300m' },
      { name: 'eviction-hard', value: 'memory.available<5%' },
    ],
  ],
])('a flag replaces a whole map: %j', (args) => {
  const { defaults, fixed } = reservesOf('systemReserved: {memory: 1Gi}', args);
  expect(fixed).toEqual({ systemReserved: { cpu: '300m' }, evictionHard: { 'memory.available': '5%' } });
  expect(defaults).toEqual({ ...fixed, kubeReserved: {} });
});

test.each(['{', '[]', 'systemReserved: 1', 'systemReserved: {cpu: -1, memory: {toString: 1}, other: 1}'])(
  'nothing is taken from the configuration %s',
  (text) => {
    expect(Object.values(reservesOf(text, null).defaults).flatMap(Object.keys)).toEqual([]);
  },
);
