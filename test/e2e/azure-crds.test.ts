import { expect, test } from 'vitest';
import { CONDITIONS, coreCases } from './karpenter/core-cases.ts';
import { crdPairs, describeParity } from './karpenter/parity.ts';

const subnet = (group: string) =>
  `/subscriptions/s/resourceGroups/${group}/providers/Microsoft.Network/virtualNetworks/v/subnets/n`;
const zone = (name: string, forwardDestination: string) => ({
  zone: name,
  forwardDestination,
  queryLogging: 'Error',
  protocol: 'PreferUDP',
  forwardPolicy: 'Random',
  maxConcurrent: 10,
  cacheDuration: '1h',
  serveStale: 'Verify',
  serveStaleDuration: '1h',
});
const zones = [zone('.', 'VnetDNS'), zone('cluster.local', 'ClusterCoreDNS')];
const swap = { linuxOSConfig: { swapFileSize: '1Gi' } };
const SYSCTLS = 'spec.linuxOSConfig.sysctls';

function orderRow(at: string, low: string, high: string, value: number, mayEqual = true) {
  const pair = (difference: number) => ({ [low]: value + difference, [high]: value });
  const [accepted, refused] = mayEqual ? [pair(0), pair(1)] : [pair(-1), pair(0)];
  return [at, [accepted, { [low]: value }, { [high]: value }], [refused]];
}

function zoneRows(at: string) {
  return [
    [at, [zones.toReversed()], [undefined, [], [zones[0]], [zones[1]], [...zones, zones[0]]]],
    [
      `${at}.2`,
      [zone('a_b.example.', 'VnetDNS')],
      [zone('-a', 'VnetDNS'), zone('svc.cluster.local', 'VnetDNS')],
    ],
    [`${at}.0.protocol`, [], ['ForceTCP', undefined]],
    [`${at}.0`, [{ ...zones[0], protocol: 'ForceTCP', serveStale: 'Disable' }], []],
    [`${at}.0.cacheDuration`, ['1h5s'], ['1d']],
    [`${at}.0.serveStaleDuration`, ['0s'], ['']],
  ];
}

const AKSNodeClass = {
  base: {
    apiVersion: 'karpenter.azure.com/v1beta1',
    kind: 'AKSNodeClass',
    spec: { localDNS: { mode: 'Disabled', kubeDNSOverrides: zones, vnetDNSOverrides: zones } },
    status: CONDITIONS.status,
  },
  create: [
    ['spec', [undefined, {}, { kubelet: {}, gpu: {}, linuxOSConfig: {} }], []],
    [
      'spec',
      [undefined, 'Ubuntu', 'AzureLinux'].map((imageFamily) => ({ fipsMode: 'FIPS', imageFamily })),
      ['Ubuntu2204', 'Ubuntu2404'].map((imageFamily) => ({ fipsMode: 'FIPS', imageFamily })),
    ],
    ['spec', [{ fipsMode: 'Disabled', imageFamily: 'Ubuntu2204' }], []],
    [
      'spec',
      [{ ...swap, kubelet: { failSwapOn: false } }],
      [swap, { ...swap, kubelet: {} }, { ...swap, kubelet: { failSwapOn: true } }],
    ],
    ['spec.linuxOSConfig.swapFileSize', [], ['1.5Gi']],
    [
      'spec.vnetSubnetID',
      [subnet('a(b)'), subnet('a').toUpperCase()],
      [subnet('a.'), subnet('a'.repeat(91)), ''],
    ],
    ['spec.maxPods', [10, 250], [9, 251]],
    [
      'spec.tags',
      [{ ['k'.repeat(512)]: 'v'.repeat(256) }, { 'a/b': '<\\' }],
      [
        { ['k'.repeat(513)]: '' },
        { k: 'v'.repeat(257) },
        ...[...'<>%&?\\'].map((sign) => ({ [`a${sign}`]: '' })),
      ],
    ],
    ['spec.kubelet.containerLogMaxSize', ['1K', '10Mi'], ['10', '1k']],
    orderRow('spec.kubelet', 'imageGCLowThresholdPercent', 'imageGCHighThresholdPercent', 80, false),
    orderRow(SYSCTLS, 'netCoreRmemDefault', 'netCoreRmemMax', 300_000),
    orderRow(SYSCTLS, 'netCoreWmemDefault', 'netCoreWmemMax', 300_000),
    orderRow(SYSCTLS, 'netIPv4NeighDefaultGcThresh1', 'netIPv4NeighDefaultGcThresh2', 2000),
    orderRow(SYSCTLS, 'netIPv4NeighDefaultGcThresh2', 'netIPv4NeighDefaultGcThresh3', 2000),
    [
      `${SYSCTLS}.netIPv4IPLocalPortRange`,
      ['1024 32768', '60999 65535', '40000 40000'],
      ['1023 40000', '61000 65535', '2000 32767', '2000 65536', '40001 40000', '2000-40000'],
    ],
    ...zoneRows('spec.localDNS.kubeDNSOverrides'),
    ...zoneRows('spec.localDNS.vnetDNSOverrides'),
    ['spec.localDNS.kubeDNSOverrides.0.forwardDestination', ['ClusterCoreDNS'], []],
    ['spec.localDNS.vnetDNSOverrides.0.forwardDestination', [], ['ClusterCoreDNS']],
    [
      'spec.localDNS.vnetDNSOverrides.2',
      [zone('svc.cluster.local', 'ClusterCoreDNS')],
      [zone('example.com', 'ClusterCoreDNS')],
    ],
  ],
  update: [['spec.imageFamily', ['AzureLinux'], ['Windows']]],
  status: [...CONDITIONS.rows, ['status.images', [[{ id: 'a', requirements: [] }]], [[{ id: 'a' }]]]],
};

const usable = ['karpenter.azure.com/sku-cpu', 'kubernetes.azure.com/mode', 'example.com/agentpool'];
const reserved = [
  ...['karpenter.azure.com/x', 'a.karpenter.azure.com/sku-cpu', 'kubernetes.azure.com/agentpool'],
  ...['agentpool', 'storageprofile', 'storagetier', 'accelerator'],
];
const files = ['aksnodeclasses', 'nodepools', 'nodeclaims', 'nodeoverlays'];
const pairs = crdPairs(
  'karpenter-azure',
  files.map((name) => `karpenter-azure/crds/${name}.yaml`),
);
await describeParity(pairs, { ...coreCases(usable, reserved), AKSNodeClass });

test('every well-known Azure label of upstream is usable, and no other', () => {
  const labelsOf = (crd) =>
    new Set(JSON.stringify(crd).match(/(karpenter|kubernetes)\.azure\.com\/(?!v1)[-\w]+/g));
  for (const { ours, upstream } of pairs) expect(labelsOf(ours)).toEqual(labelsOf(upstream));
});
