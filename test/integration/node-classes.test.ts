import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { isTrue, WholeObject } from '../../src/kube/objects/metadata.ts';
import { ConfigMaps, Events, manifest } from '../../src/kube/objects/resources.ts';
import { HASH, NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { Program } from '../../src/sandbox/servers/processes.ts';
import { ensureTools } from '../../src/sandbox/servers/tools.ts';
import { NodePools } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { useSandbox } from '../support/sandbox.ts';
import { examplesIn, ON, read, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const resourceTags = [
  { key: 'cost-centre', value: '42' },
  { key: 'team', value: 'platform', overridePolicy: 'Allow' },
  { key: 'kubernetes.io/cluster/demo', value: 'owned' },
];
const proxy = { httpsProxy: 'http://proxy.example:3128' };
const demo = await Served.add(sandbox, {
  name: 'demo',
  infraID: 'demo',
  multiArch: true,
  private: true,
  resourceTags,
  proxy,
});
const { tenant, guest } = demo;
const management = sandbox.management.client;
await sandbox.startOperator({ args: ['--rotation-settle=300ms'] });
await setPolicy(sandbox, 'all', ON);

const imagesOf = (version) => ['amd64', 'arm64'].map((arch) => ({ id: sandbox.cloud.image(version, arch) }));
const nodeClass = (name, spec = {}, metadata = {}) =>
  manifest(NodeClassResource, { name, ...metadata }, { spec });
const specOf = async (name) => (await demo.nodeClass(name))?.spec;
const shimNames = async () =>
  (await demo.shims())
    .filter(({ metadata }) => !metadata.deletionTimestamp)
    .map(({ metadata }) => metadata.name);

async function injected(name, version = '4.21.0') {
  await expect
    .poll(() => specOf(name))
    .toMatchObject({
      amiFamily: 'Custom',
      amiSelectorTerms: imagesOf(version),
      userData: expect.stringContaining('"ignition"'),
    });
  await demo.ready();
  return specOf(name);
}

async function apply(object, ...flags) {
  const args = [`--kubeconfig=${tenant.guest.kubeconfig}`, 'apply', '--validate=false', '-f', '-', ...flags];
  const stdin = typeof object === 'string' ? object : stringify(object);
  return new Program((await ensureTools()).kubectl, args, {
    stdin,
    env: { KUBECACHEDIR: `${tenant.guest.kubeconfig}.cache` },
  }).exited;
}

async function remove(name) {
  const { uid } = (await demo.nodeClass(name)).metadata;
  await guest.delete(NodeClassResource, { name });
  await expect.poll(async () => (await demo.nodeClass(name))?.metadata.uid).not.toBe(uid);
}

async function drifted() {
  const claims = await guest.list(NodeClaims, WholeObject);
  return claims.filter(({ status }) => isTrue(status.conditions, 'Drifted')).length;
}

test('the default class is ready to use, on both architectures', async () => {
  const spec = await injected('default');
  expect(spec).toMatchObject({
    instanceProfile: 'demo-worker',
    securityGroupSelectorTerms: [{ id: tenant.settings.securityGroupID }],
    subnetSelectorTerms: expect.arrayContaining([{ id: tenant.settings.subnetID }]),
    blockDeviceMappings: [{ ebs: { volumeSize: '120Gi', encrypted: true } }],
    kubelet: { maxPods: 250 },
  });
  expect(spec.tags).toEqual({ 'cost-centre': '42', team: 'platform' });
  expect(JSON.parse(spec.userData).ignition.proxy).toMatchObject(proxy);
  expect(await shimNames()).toEqual(['demo-autoprovision', 'demo-autoprovision-arm64']);
});

test("a private cluster's endpoint is told the classes' subnets", async () => {
  const ref = { namespace: tenant.controlPlaneNamespace, name: 'karpenter-subnets' };
  await expect
    .poll(() => read(management, ConfigMaps, ref))
    .toMatchObject({
      metadata: { labels: { 'hypershift.openshift.io/managed-by': 'karpenter' } },
      data: { subnetIDs: JSON.stringify([tenant.settings.subnetID]) },
    });
});

test.each([[[]], [['--server-side']]])(
  'a class from Git, applied with %j, is filled in once and not fought over',
  async (flags) => {
    const own = { subnetSelectorTerms: [{ tags: { mine: 'indeed' } }], tags: { team: 'tenant' } };
    expect(await apply(nodeClass('git', own), ...flags)).toMatchObject({ code: 0, stderr: '' });
    const spec = await injected('git');
    expect(spec).toMatchObject({ ...own, tags: { team: 'tenant', 'cost-centre': '42' } });
    const { generation } = (await demo.nodeClass('git')).metadata;

    expect(await apply(nodeClass('git', own), ...flags)).toMatchObject({ code: 0, stderr: '' });
    expect((await demo.nodeClass('git')).metadata.generation).toBe(generation);

    // A field that we filled in can be claimed later, without a conflict.
    const groups = { securityGroupSelectorTerms: [{ id: 'sg-0abc' }], role: 'mine' };
    expect(await apply(nodeClass('git', { ...own, ...groups }), ...flags)).toMatchObject({ code: 0 });
    await expect.poll(() => specOf('git')).toEqual({ ...spec, ...groups, instanceProfile: undefined });
    await remove('git');
  },
);

test.each([[[]], [['--server-side', '--force-conflicts']]])(
  'our fields in a manifest (%j) are overwritten, then refused',
  async (flags) => {
    const withOurs = nodeClass('eks', {
      amiSelectorTerms: [{ alias: 'al2023@latest' }],
      userData: 'echo',
      tags: { 'cost-centre': '1' },
    });
    expect(await apply(withOurs, ...flags)).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('overwrites'),
    });
    const spec = await injected('eks');
    expect(spec.tags['cost-centre']).toBe('42');

    expect(await apply(withOurs, ...flags)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('remove spec.userData'),
    });
    expect(await apply(nodeClass('eks'), ...flags)).toMatchObject({ code: 0 });
    expect(await specOf('eks')).toEqual(spec);
    await remove('eks');
  },
);

test('a class with both a role and an instance profile is refused', async () => {
  await expect(guest.create(nodeClass('both', { role: 'a', instanceProfile: 'b' }))).rejects.toThrow(
    'not both',
  );
});

/** Upstream's examples where they are at hand, and always the manual's. */
function examples() {
  const manual = [
    'the manual',
    examplesIn('node-classes.md')
      .slice(0, 2)
      .map((object) => stringify(object))
      .join('---\n'),
  ];
  if (!process.env.UPSTREAM_DIR) return [manual];
  const folder = join(process.env.UPSTREAM_DIR, 'karpenter-aws', 'examples');
  return [manual, ...readdirSync(folder).map((file) => [file, readFileSync(join(folder, file), 'utf8')])];
}

// Upstream's examples select their security group by this tag, and are not ready without one.
sandbox.cloud.securityGroups.push({ id: 'sg-0123456789', tags: { 'karpenter.sh/discovery': 'demo' } });

test.each(examples())('the example of %s applies, and gets its userdata and images', async (_file, text) => {
  const { code, stdout, stderr } = await apply(text.replaceAll('${CLUSTER_NAME}', tenant.infraID), '-o=name');
  expect(code, stderr).toBe(0);
  const named = (kind) => [...stdout.matchAll(new RegExp(`^${kind}.*/(.+)$`, 'gm'))].map(([, name]) => name);
  expect(named('ec2nodeclass')).toHaveLength(1);
  const [name] = named('ec2nodeclass');
  const spec = await injected(name);
  expect([spec.role, spec.instanceProfile].filter(Boolean)).toHaveLength(1);

  for (const pool of named('nodepool')) await guest.delete(NodePools, { name: pool });
  await remove(name);
  await injected('default');
});

test('equal kubelet settings share a shim, reach the kubelet with our taint, and the shim goes with them', async () => {
  const kubelet = { maxPods: 77, systemReserved: { cpu: '200m' } };
  for (const name of ['a', 'b']) await guest.create(nodeClass(name, { kubelet }));
  const { userData } = await injected('a');
  expect((await injected('b')).userData).toBe(userData);
  expect(await shimNames()).toHaveLength(4);

  const [id] = await demo.addNodes(1, { name: 'tuned', nodeClass: 'a' });
  expect(sandbox.machines.get(id).kubeletConfig).toMatchObject({
    ...kubelet,
    registerWithTaints: [{ key: 'karpenter.sh/unregistered' }],
  });

  await remove('b');
  await guest.patch(NodeClassResource, { name: 'a' }, { spec: { kubelet: null } });
  await expect.poll(shimNames).toHaveLength(2);
  await guest.delete(NodePools, { name: 'tuned' });
  await expect.poll(() => demo.instances()).toEqual([]);
  await remove('a');
});

test('shims are bounded, and a class that cannot be served affects only itself', async () => {
  const names = Array.from({ length: 9 }, (_, index) => `many-${index}`);
  for (const [index, name] of names.entries())
    await guest.create(nodeClass(name, { kubelet: { maxPods: 10 + index } }));
  await guest.create(nodeClass('resolver', { kubelet: { clusterDNS: ['10.0.0.10'] } }));
  await expect.poll(async () => (await specOf('many-7')).userData).toBeDefined();
  expect(await demo.shows('NodeClassesReady', 'TooManyShims')).toContain('many-8');
  expect(await shimNames()).toHaveLength(2 * 9);
  await expect
    .poll(async () =>
      (await guest.list(Events, WholeObject)).map(
        ({ reason, involvedObject }) => `${involvedObject.name} ${reason}`,
      ),
    )
    .toEqual(expect.arrayContaining(['many-8 TooManyShims', 'resolver NodeClassInvalid']));

  await Promise.all([...names, 'resolver'].map(remove));
  await expect.poll(shimNames).toHaveLength(2);
});

test('token rotations drift no node, and new machines get the new token', async () => {
  await demo.addNodes(3);
  const statusWrites = async () => (await tenant.guest.writes({ resource: 'nodeclaims/status' })).length;
  const before = await statusWrites();
  for (let rotation = 0; rotation < 3; rotation += 1) {
    const { spec, metadata } = await demo.nodeClass();
    await tenant.rotateTokens();
    await expect.poll(async () => (await specOf('default')).userData).not.toBe(spec.userData);
    await expect
      .poll(async () => (await demo.nodeClass()).metadata.annotations[HASH])
      .not.toBe(metadata.annotations[HASH]);
    const hash = (await demo.nodeClass()).metadata.annotations[HASH];
    await expect
      .poll(async () => (await demo.claims()).map(({ annotations }) => annotations[HASH]))
      .toEqual([hash, hash, hash]);
  }
  // Drifted is a condition, so even a moment of it would be a write.
  expect(await statusWrites()).toBe(before);
  await demo.addNodes(1);
  expect((Date.parse((await demo.status()).tokenExpiresAt) - Date.now()) / 3600_000).toBeCloseTo(11, 1);
});

test('nodes follow a release once it has completed, with userdata and images in one write', async () => {
  const before = await demo.nodeClass();
  await tenant.startUpgrade('4.22.0');
  await guest.create(nodeClass('pinned', {}, { annotations: { 'autoprovision.dev/version': '4.22.0' } }));
  expect(await demo.shows('NodeClassesReady', 'UnknownRelease')).toContain('has completed: 4.21.0');
  expect(await specOf('default')).toEqual(before.spec);

  await guest.patch(
    NodeClassResource,
    { name: 'pinned' },
    { metadata: { annotations: { 'autoprovision.dev/version': '4.21.0' } } },
  );
  await tenant.completeUpgrade();
  expect((await injected('default', '4.22.0')).userData).not.toBe(before.spec.userData);
  expect((await demo.nodeClass()).metadata.generation).toBe(before.metadata.generation + 1);
  await injected('pinned', '4.21.0');
  await expect.poll(drifted).toBe(4);
});

test('nodes.config adds machine config, nodes.release pins the cluster, and skew is reported', async () => {
  const config = stringify({
    apiVersion: 'machineconfiguration.openshift.io/v1',
    kind: 'MachineConfig',
    metadata: { name: 'chrony' },
  });
  await management.apply(
    manifest(ConfigMaps, { namespace: 'clusters', name: 'chrony' }, { data: { config } }),
  );
  const { userData } = await specOf('default');
  await demo.override({ nodes: { release: '4.22.0', config: [{ name: 'chrony' }] } });
  await expect.poll(async () => (await specOf('default')).userData).not.toBe(userData);

  await tenant.startUpgrade('5.1.0');
  await tenant.completeUpgrade();
  await tenant.setStatus('/version/history/-', {
    state: 'Completed',
    version: '4.18.0',
    image: 'releases.example/ocp-release:4.18.0-multi',
    startedTime: '2025-01-01T00:00:00Z',
    completionTime: '2025-01-01T01:00:00Z',
    verified: false,
  });
  await guest.create(nodeClass('old', {}, { annotations: { 'autoprovision.dev/version': '4.18.0' } }));
  await injected('old', '4.18.0');
  await demo.shows('NodeVersionSupported', 'VersionSkew');
  await injected('default', '4.22.0');
});

test('nodes.release can go back a minor version, which one NodePool cannot', async () => {
  await demo.override({ nodes: { release: '4.21.0' } });
  await injected('default', '4.21.0');
  await expect.poll(async () => (await demo.status()).nodeVersion).toBe('4.21.0');
});
