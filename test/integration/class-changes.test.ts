// Changes to a node class that has a node: the operator's own, and a tenant's edits from each kind of client.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { isTrue, WholeObject } from '../../src/kube/objects/metadata.ts';
import { Events, manifest, Nodes, Pods } from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { HASH, NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { Program, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { condaEnvironment, ensureTools } from '../../src/sandbox/servers/tools.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { useSandbox } from '../support/sandbox.ts';
import { examplesIn, ON, read, Served, setPolicy } from '../support/served.ts';

const PUBLIC_IPS = 'hypershift.openshift.io/aws-machine-public-ips';
const OPERATOR_ARGS = ['--rotation-settle=300ms', '--leader-elect=false'];

const helmFolder = await condaEnvironment(['kubernetes-helm=4.2.0']);
const sandbox = await useSandbox({ controllers: false });
const demo = await Served.add(sandbox, {
  name: 'demo',
  annotations: { [PUBLIC_IPS]: 'true' },
  resourceTags: [
    { key: 'billing', value: 'old' },
    { key: 'owner', value: 'old', overridePolicy: 'Allow' },
  ],
});
const { tenant, guest } = demo;
let operator = await sandbox.startOperator({ args: OPERATOR_ARGS });
await setPolicy(sandbox, 'all', ON);

/** The class of each claim that was ever Drifted, however briefly. */
const drifted = new Set();
const env = { HOME: scratchFolder('clients'), KUBECONFIG: tenant.guest.kubeconfig };
const nodeClass = (name, spec = {}) => manifest(NodeClassResource, { name }, { spec });
const specOf = async (name = 'default') => (await demo.nodeClass(name))?.spec;

async function kubectl(args, object) {
  const stdin = stringify(object);
  return new Program((await ensureTools()).kubectl, [...args, '--validate=false', '-f', '-'], { env, stdin })
    .exited;
}

function helm(flags, object) {
  const chart = scratchFolder('chart');
  mkdirSync(join(chart, 'templates'));
  writeFileSync(join(chart, 'Chart.yaml'), stringify({ apiVersion: 'v2', name: 'class', version: '1.0.0' }));
  writeFileSync(join(chart, 'templates/class.yaml'), stringify(object));
  const args = [
    'upgrade',
    '--install',
    '--disable-openapi-validation',
    object.metadata.name,
    chart,
    ...flags,
  ];
  return new Program(join(helmFolder, 'helm'), args, { env }).exited;
}

/** Waits until the class has these fields, no rotation is under way, and each of its claims has its hash. */
async function settledWith(fields, name = 'default') {
  await expect
    .poll(async () => {
      const { spec, metadata } = await demo.nodeClass(name);
      const claims = (await demo.claims()).filter(({ className }) => className === name);
      return {
        spec,
        pending: JSON.parse(metadata.annotations[ANNOTATIONS.rotation] ?? '{}').pending,
        behind: claims.filter(({ annotations }) => annotations[HASH] !== metadata.annotations[HASH]).length,
      };
    })
    .toMatchObject({ spec: fields, pending: undefined, behind: 0 });
}

async function warningsAbout(name) {
  const events = await guest.list(Events, WholeObject);
  return events.filter(({ involvedObject }) => involvedObject.name === name).map(({ message }) => message);
}

let first;
let claimWatch;
afterAll(() => claimWatch?.stop());

test('a machine of a public-only cluster gets a public address, and joins', async () => {
  await demo.ready();
  claimWatch = new Cache(guest, {
    resource: NodeClaims,
    schema: WholeObject,
    onChange: (claim) =>
      isTrue(claim?.status?.conditions ?? [], 'Drifted') && drifted.add(claim.spec.nodeClassRef.name),
  });
  [first] = await demo.addNodes(1);
  expect(sandbox.cloud.instances.get(first).publicIp).toBeDefined();
});

test('a pod that fits only without the reserve of OpenShift goes to a larger machine', async () => {
  const large = nodePool({ name: 'large' });
  const type = { key: 'node.kubernetes.io/instance-type', operator: 'In', values: ['m6i.2xlarge'] };
  large.spec.template.spec.requirements.push(type);
  await guest.create(large);
  await guest.create(pod('in-the-gap', { cpu: '3700m' }));
  await expect
    .poll(async () => (await read(guest, Pods, { namespace: 'default', name: 'in-the-gap' })).status.phase)
    .toBe('Running');
  const types = demo.instances().map((id) => sandbox.cloud.instances.get(id).instanceType);
  expect(types).toEqual(['m6i.xlarge', 'm6i.2xlarge']);
});

describe("the operator's own changes replace no node", () => {
  const setTags = (...resourceTags) => tenant.patch({ spec: { platform: { aws: { resourceTags } } } });
  const tagsOf = (id) => sandbox.cloud.instances.get(id).tags;

  test("the cluster's tags, which running machines get in place", async () => {
    await guest.create(nodeClass('owned', { tags: { owner: 'tenant' } }));
    const [owned] = await demo.addNodes(1, { name: 'owned', nodeClass: 'owned' });
    await setTags(
      { key: 'billing', value: 'new' },
      { key: 'owner', value: 'new', overridePolicy: 'Allow' },
      { key: 'added', value: 'yes' },
    );
    await settledWith({ tags: { billing: 'new', owner: 'new', added: 'yes' } });
    await settledWith({ tags: { billing: 'new', owner: 'tenant', added: 'yes' } }, 'owned');
    await expect.poll(() => tagsOf(first)).toMatchObject({ billing: 'new', owner: 'new', added: 'yes' });
    await expect.poll(() => tagsOf(owned)).toMatchObject({ billing: 'new', owner: 'tenant', added: 'yes' });
    expect([...drifted]).toEqual([]);
  });

  test('also with a role that may not tag machines, whose missing right is named', async () => {
    sandbox.cloud.fail('CreateTags');
    await setTags({ key: 'billing', value: 'newer' });
    expect(await demo.shows('MachinesTagged', 'CloudCallFailed')).toContain('ec2:CreateTags');
    await expect.poll(async () => (await specOf()).tags).toEqual({ billing: 'newer' });
    await demo.ready();
    sandbox.cloud.recover();
    await demo.shows('MachinesTagged', 'AsExpected');
    await expect.poll(() => tagsOf(first).billing).toBe('newer');
    await settledWith({});
    expect([...drifted]).toEqual([]);
  });

  test("userdata that leaves HyperShift's config hash alone", async () => {
    const { userData } = await specOf();
    sandbox.hypershift.pools.extraAuthorities = [sandbox.hypershift.ignition.ca];
    await tenant.rotateTokens();
    await expect.poll(async () => (await specOf()).userData.length).toBeGreaterThan(userData.length);
    await settledWith({});
    expect([...drifted]).toEqual([]);
  });

  test('a corrected instance profile, except in a class that declares its own', async () => {
    const { instanceProfile } = await specOf('owned');
    const declared = nodeClass('owned', { instanceProfile });
    expect(await kubectl(['apply', '--server-side'], declared)).toMatchObject({ code: 0 });
    await demo.override({ aws: { instanceProfile: 'corrected' } });
    await settledWith({ instanceProfile: 'corrected' });
    await settledWith({ instanceProfile }, 'owned');
    expect([...drifted]).toEqual([]);
  });

  test('the end of public addresses', async () => {
    sandbox.cloud.subnetsWithoutNat.clear();
    await tenant.patch({ metadata: { annotations: { [PUBLIC_IPS]: null } } });
    await expect.poll(specOf).not.toHaveProperty('associatePublicIPAddress');
    await settledWith({});
    expect([...drifted]).toEqual([]);
  });
});

const CLIENTS = {
  kubectl: (object) => kubectl(['apply'], object),
  flux: (object) =>
    kubectl(['apply', '--server-side', '--force-conflicts', '--field-manager=kustomize-controller'], object),
  helm: (object) => helm([], object),
  // Helm 3 knows no other way.
  'helm-client-side': (object) => helm(['--server-side=false'], object),
};

test.each(Object.keys(CLIENTS))('every ordinary edit works with %s', async (name) => {
  const apply = (spec) => CLIENTS[name](nodeClass(name, spec));
  const own = { detailedMonitoring: true, tags: { team: 'a' } };
  const fromEks = {
    ...own,
    amiFamily: 'AL2023',
    amiSelectorTerms: [{ alias: 'al2023@latest' }],
    userData: 'echo',
    tags: { ...own.tags, billing: 'theirs' },
    kubelet: { maxPods: 250 },
  };
  expect(await apply(fromEks)).toMatchObject({ code: 0, stderr: expect.stringContaining('overwrites') });
  await expect.poll(async () => (await specOf(name)).amiFamily).toBe('Custom');
  await demo.addNodes(1, { name, nodeClass: name });
  const spec = await specOf(name);
  expect(await apply({ ...fromEks, userData: 'echo again' })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('remove spec.userData'),
  });

  // Following that advice changes nothing in the end, and neither does the same manifest again.
  expect(await apply(own)).toMatchObject({ code: 0, stderr: '' });
  await expect.poll(() => specOf(name)).toEqual(spec);
  await settledWith(spec, name);
  const { generation } = (await demo.nodeClass(name)).metadata;
  expect(await apply(own)).toMatchObject({ code: 0, stderr: '' });
  expect((await demo.nodeClass(name)).metadata.generation).toBe(generation);
  expect(drifted).not.toContain(name);

  // The removal of the tenant's own tag is a real change, and keeps the cluster's.
  expect(await apply({ detailedMonitoring: true })).toMatchObject({ code: 0, stderr: '' });
  await expect.poll(() => specOf(name)).toEqual({ ...spec, tags: { billing: 'newer' } });
  await expect.poll(() => drifted).toContain(name);
});

test('userdata that is removed while the operator is down, and the token moves on, replaces no node', async () => {
  const { userData } = await specOf('owned');
  await operator.kill();
  await guest.patch(NodeClassResource, { name: 'owned' }, { spec: { userData: null } });
  await tenant.rotateTokens();
  const current = () => tenant.userData('demo-autoprovision');
  await expect.poll(current).not.toBe(userData);
  operator = await sandbox.startOperator({ args: OPERATOR_ARGS });
  await settledWith({ userData: await current() }, 'owned');
  expect(drifted).not.toContain('owned');
});

test("a replacement of the whole object, which would lose the operator's notes, is refused with advice", async () => {
  expect(await kubectl(['replace'], nodeClass('owned'))).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('kubectl apply'),
  });
});

test('Helm takes over the default class', async () => {
  const spec = await specOf();
  const flags = ['--take-ownership', '--server-side=false'];
  expect(await helm(flags, nodeClass('default', { ipPrefixCount: 1 }))).toMatchObject({ code: 0 });
  await expect
    .poll(async () => JSON.parse((await demo.nodeClass()).metadata.annotations[ANNOTATIONS.injected]))
    .not.toHaveProperty('builtIn');
  await settledWith({ ...spec, userData: expect.any(String), ipPrefixCount: 1 });
  expect(drifted).not.toContain('default');
});

test('disks that were meant for another image are refused or warned about', async () => {
  await expect(guest.create(nodeClass('local', { instanceStorePolicy: 'RAID0' }))).rejects.toThrow(
    'nothing on these nodes mounts',
  );
  const blockDeviceMappings = [
    { deviceName: '/dev/xvda', ebs: { volumeSize: '8Gi' } },
    { deviceName: '/dev/xvdf', ebs: { volumeSize: '200Gi' } },
  ];
  expect(await kubectl(['apply'], nodeClass('two-disks', { blockDeviceMappings }))).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('root volume'),
  });
  await expect
    .poll(() => warningsAbout('two-disks'))
    .toEqual(
      expect.arrayContaining([expect.stringContaining('8Gi'), expect.stringContaining('rootVolume: true')]),
    );
});

test("the manual's NodePool takes a pod that selects workers, and only one that allows Spot is warned about", async () => {
  const [batchClass, batchPool] = examplesIn('node-classes.md');
  await guest.create(batchClass);
  expect(await kubectl(['apply'], batchPool)).toMatchObject({ code: 0, stderr: '' });
  await guest.create(pod('on-a-worker', { nodeSelector: { 'node-role.kubernetes.io/worker': '' } }));
  await expect
    .poll(async () => (await guest.list(Nodes, WholeObject)).map(({ metadata }) => metadata.labels))
    .toContainEqual(expect.objectContaining({ 'hypershift.openshift.io/nodepool-globalps-enabled': 'true' }));

  const warningFor = async (operator, values) => {
    const pool = nodePool({ name: 'tried' });
    if (operator)
      pool.spec.template.spec.requirements.push({ key: 'karpenter.sh/capacity-type', operator, values });
    return (await kubectl(['create', '--dry-run=server'], pool)).stderr;
  };
  expect(await warningFor()).toContain('interruption queue');
  expect(await warningFor('In', ['spot', 'on-demand'])).toContain('interruption queue');
  expect(await warningFor('NotIn', ['spot'])).toBe('');
  await demo.override({ aws: { instanceProfile: 'corrected', interruptionQueue: 'notices' } });
  await expect.poll(() => warningFor()).toBe('');
});

test('a release that sizes its reserve automatically is held to the one that Karpenter plans with', async () => {
  const { userData } = await specOf();
  await tenant.startUpgrade('4.23.0');
  await tenant.completeUpgrade();
  await expect.poll(async () => (await specOf()).userData).not.toBe(userData);
  await expect.poll(() => drifted).toContain('default');
  const [id] = await demo.addNodes(1);
  expect(sandbox.machines.get(id).kubeletConfig.systemReserved).toEqual(
    (await specOf()).kubelet.systemReserved,
  );
});
