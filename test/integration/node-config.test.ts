// Profiles, an admin's KubeletConfig, and the way in from a cluster's own pools.
import { expect, test } from 'vitest';
import { parseAllDocuments, stringify } from 'yaml';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { ConfigMaps, manifest } from '../../src/kube/objects/resources.ts';
import { NodePools } from '../../src/platforms/hypershift/objects.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { parseManifests } from '../../src/sandbox/servers/cluster.ts';
import { pod } from '../../src/sandbox/stand-ins/demand.ts';
import { CLOSED_WINDOW, machineConfig } from '../support/rollouts.ts';
import { useSandbox } from '../support/sandbox.ts';
import { examplesIn, ON, read, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const demo = await Served.add(sandbox, { name: 'demo' });
const { tenant, guest } = demo;
const management = sandbox.management.client;
await sandbox.startOperator({ args: ['--rotation-settle=300ms'] });
await setPolicy(sandbox, 'all', ON);

const setConfigMap = (name, body) => management.apply(manifest(ConfigMaps, { ...tenant.ref, name }, body));
const kubeletConfig = (settings) =>
  stringify({
    apiVersion: 'machineconfiguration.openshift.io/v1',
    kind: 'KubeletConfig',
    metadata: { name: 'own' },
    spec: { kubeletConfig: settings },
  });
const classState = async (name) => (await demo.status()).nodeClasses.find((each) => each.name === name);

/** The ConfigMaps that a class's shim names after its own, and the kubelet settings in its own. */
async function configOf(className) {
  const { metadata } = await demo.nodeClass(className);
  const { shim } = JSON.parse(metadata.annotations[ANNOTATIONS.injected]);
  const pools = await demo.shims();
  const { spec } = pools.find((pool) => pool.metadata.annotations[ANNOTATIONS.shim] === shim);
  const [own, ...others] = spec.config.map(({ name }) => name);
  const { data } = await read(management, ConfigMaps, { ...tenant.ref, name: own });
  return { others, kubelet: parseAllDocuments(data.config)[0].toJS().spec.kubeletConfig };
}

test("an admin's KubeletConfig reaches the kubelet however it was saved, and Karpenter plans with it", async () => {
  await demo.ready();
  const text = kubeletConfig({ maxPods: 500, podPidsLimit: 8192, systemReserved: { memory: '3Gi' } });
  await setConfigMap('kubelet', {
    data: { config: `\uFEFF# Ours\n---\n${text}---\n`.replaceAll('\n', '\r\n') },
  });
  await demo.override({ nodes: { config: [{ name: 'kubelet' }] } });
  await expect
    .poll(async () => (await demo.nodeClass()).spec.kubelet)
    .toMatchObject({ maxPods: 500, systemReserved: { memory: '3Gi', cpu: '500m' } });
  expect(await configOf('default')).toMatchObject({
    others: [],
    kubelet: { maxPods: 500, podPidsLimit: 8192, registerWithTaints: [{ key: 'karpenter.sh/unregistered' }] },
  });
  await demo.addNodes(1);
  await demo.shows('NodeClassesReady', 'AsExpected');
});

test("a class chooses a profile, and its own settings win over the admin's", async () => {
  const annotations = { [ANNOTATIONS.profile]: 'gpu' };
  await guest.create(
    manifest(NodeClassResource, { name: 'gpu', annotations }, { spec: { kubelet: { maxPods: 40 } } }),
  );
  await expect
    .poll(() => classState('gpu'))
    .toMatchObject({ launchesAllowed: false, reason: 'UnknownProfile' });

  const { userData } = (await demo.nodeClass()).spec;
  await setConfigMap('drivers', machineConfig('drivers'));
  const profiles = { gpu: { config: [{ name: 'drivers' }] } };
  await demo.override({ nodes: { config: [{ name: 'kubelet' }], profiles } });
  await expect.poll(() => classState('gpu')).toMatchObject({ launchesAllowed: true });
  expect(await configOf('gpu')).toMatchObject({
    others: ['drivers'],
    kubelet: { maxPods: 40, podPidsLimit: 8192 },
  });
  await demo.addNodes(1, { name: 'gpu', nodeClass: 'gpu' });
  expect((await demo.nodeClass()).spec.userData).toBe(userData);
});

test('a profile that is removed concerns only its classes, and keeps no Karpenter from starting', async () => {
  const nodes = { config: [{ name: 'kubelet' }] };
  await demo.override({ nodes, suspend: true });
  await demo.inPhase('Paused', 'Suspended');
  await demo.override({ nodes });
  await demo.shows('NodeClassesReady', 'UnknownProfile');
  await expect.poll(() => demo.replicas()).toBe(1);
  expect(demo.instances()).toHaveLength(2);
});

test('a KubeletConfig that is deleted stays in the shims, and one that is taken out leaves the classes', async () => {
  await management.delete(ConfigMaps, { ...tenant.ref, name: 'kubelet' });
  await demo.shows('ShimReady', 'MachineConfigMissing');
  expect((await configOf('default')).kubelet).toMatchObject({ maxPods: 500, podPidsLimit: 8192 });
  await guest.patch(
    NodeClassResource,
    { name: 'gpu' },
    { metadata: { annotations: { [ANNOTATIONS.profile]: null } } },
  );
  await demo.override({});
  await expect
    .poll(async () => (await demo.nodeClass()).spec.kubelet)
    .toMatchObject({ maxPods: 250, systemReserved: { memory: '1Gi' } });
});

test('what convert prints gives a node like those of the pool, and it says what it left out', async () => {
  const encryptionKey = 'arn:aws:kms:us-east-1:111122223333:key/1234';
  await management.patch(
    NodePools,
    { ...tenant.ref, name: 'demo-workers' },
    {
      spec: {
        replicas: null,
        autoScaling: { min: 2, max: 7 },
        config: [{ name: 'drivers' }],
        nodeLabels: { team: 'blue' },
        taints: [{ key: 'team', value: 'blue', effect: 'PreferNoSchedule' }],
        platform: {
          aws: { instanceType: 'm6i.xlarge', rootVolume: { size: 200, type: 'gp3', encryptionKey } },
        },
      },
    },
  );
  const warning = await demo.shows('OtherPoolsFit', 'MachineConfigDiffers');
  expect(warning).toMatch(/drivers.*cluster-autoscaler grows demo-workers/);

  const profiles = await sandbox.cli(['convert', tenant.key, '--for=management']);
  await sandbox.management.apply(parseManifests(profiles.stdout));
  await demo.shows('OtherPoolsFit', 'AutoscalerOverlap');
  const { stdout, stderr } = await sandbox.cli(['convert', tenant.key]);
  expect(stderr).toContain('it keeps at least 2 nodes');
  expect(stderr).toContain(`--kms-key ${encryptionKey}`);
  const [nodeClass, pool] = parseManifests(stdout);
  expect(nodeClass.spec).toMatchObject({
    subnetSelectorTerms: [{ id: tenant.settings.subnetID }],
    blockDeviceMappings: [{ ebs: { volumeSize: '200Gi', encrypted: true, kmsKeyID: encryptionKey } }],
  });
  expect(pool.spec).toMatchObject({
    limits: { nodes: 7 },
    template: { spec: { taints: [{ key: 'team' }] } },
  });

  const before = demo.instances();
  await tenant.guest.apply([
    nodeClass,
    pool,
    pod('blue', { nodeSelector: { 'karpenter.sh/nodepool': 'demo-workers' } }),
  ]);
  const added = () => demo.instances().find((id) => !before.includes(id));
  await expect.poll(() => sandbox.machines.get(added())?.stage).toBe('joined');
  expect(sandbox.cloud.instances.get(added()).instanceType).toBe('m6i.xlarge');
  expect((await configOf('demo-workers')).others).toEqual(['drivers']);
});

test("plan shows the order and the next window, for the manual's policies as they are", async () => {
  const stdin = examplesIn('replacing-nodes.md')
    .filter(({ kind }) => kind === 'AutoprovisionPolicy')
    .map((policy) => stringify(policy))
    .join('---\n');
  const { stdout } = await sandbox.cli(['plan', '-f', '-'], { stdin });
  expect(stdout).toMatch(/in this order.*\n {2}1\. clusters\/demo/);

  const nodes = { config: [{ name: 'drivers' }], maintenanceWindows: [CLOSED_WINDOW] };
  const waiting = stringify(manifest(Policies, { name: 'all' }, { spec: { ...ON, nodes } }));
  expect((await sandbox.cli(['plan', '-f', '-'], { stdin: waiting })).stdout).toMatch(
    /wait for the next maintenance window, at \S+:00:00Z/,
  );
});
