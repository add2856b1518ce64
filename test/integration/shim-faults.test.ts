// Mistakes and accidents that leave a shim without working userdata. What counts is whether a new machine joins.
import { expect, onTestFinished, test } from 'vitest';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { admissionPolicy } from '../../src/kube/objects/admission.ts';
import { findCondition, isTrue, WholeObject } from '../../src/kube/objects/metadata.ts';
import { ConfigMaps, manifest, resourceOf } from '../../src/kube/objects/resources.ts';
import { NodePools } from '../../src/platforms/hypershift/objects.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, read, Served, setPolicy } from '../support/served.ts';

const OPERATOR = { args: ['--leader-elect=false', '--rotation-settle=200ms'] };
const [MAIN, ARM] = ['demo-autoprovision', 'demo-autoprovision-arm64'];

const sandbox = await useSandbox({ controllers: false });
const demo = await Served.add(sandbox, { name: 'demo', multiArch: true });
const { tenant, guest } = demo;
const management = sandbox.management.client;
let operator = await sandbox.startOperator(OPERATOR);
await setPolicy(sandbox, 'all', ON);

const ref = (name) => ({ namespace: tenant.namespace, name });
const specOf = async (name = 'default') => (await demo.nodeClass(name))?.spec;
const images = async () => (await specOf())?.amiSelectorTerms.map(({ id }) => sandbox.cloud.images.get(id));
const shimNames = async () => (await demo.shims()).map(({ metadata }) => metadata.name);
const conditionOf = async (type) => findCondition((await demo.status()).conditions, type);
const hoursUntil = async (field) => (Date.parse((await demo.status())[field]) - Date.now()) / 3600_000;

const addNode = (arch) => demo.addNodes(1, { name: arch, arch });

async function hasCurrentUserData() {
  await expect.poll(async () => (await specOf()).userData === (await tenant.userData(MAIN))).toBe(true);
}

async function rotate() {
  await tenant.rotateTokens();
  await hasCurrentUserData();
}

async function expectNoDrift() {
  const claims = await guest.list(NodeClaims, WholeObject);
  expect(claims.filter(({ status }) => isTrue(status?.conditions ?? [], 'Drifted'))).toEqual([]);
}

async function restartOperator() {
  await operator.stop();
  operator = await sandbox.startOperator(OPERATOR);
}

/** Has the management cluster refuse new shims that match, until the returned function is called. */
async function refuseShims(matches) {
  const resourceRules = [
    { apiGroups: ['*'], apiVersions: ['*'], resources: ['nodepools'], operations: ['CREATE'] },
  ];
  const validations = [{ expression: `!(${matches})`, message: 'over the quota', reason: 'Forbidden' }];
  const objects = admissionPolicy('quota', 'Deny', { matchConstraints: { resourceRules }, validations });
  await sandbox.management.apply(objects);
  const { spec } = await read(management, NodePools, ref(ARM));
  const probe = manifest(NodePools, ref('demo-autoprovision-probe'), { spec });
  const path = `/apis/${NodePools.apiVersion}/namespaces/${tenant.namespace}/nodepools?dryRun=All`;
  await expect.poll(() => management.request('POST', path, probe).catch(String)).toMatch(/over the quota/);
  return async () => {
    for (const object of objects) await management.delete(resourceOf(object), object.metadata);
  };
}

test('a missing ConfigMap reaches no shim, old or new, and tokens go on rotating', async () => {
  await demo.shows('Arm64Ready', 'AsExpected');
  await addNode('arm64');
  await demo.override({ nodes: { config: [{ name: 'typo' }] } });
  expect(await demo.shows('ShimReady', 'MachineConfigMissing')).toContain('clusters/typo');
  await restartOperator();
  await rotate();
  await rotate();
  await addNode('amd64');
  await guest.create(manifest(NodeClassResource, { name: 'new' }, { spec: { kubelet: { maxPods: 50 } } }));
  await expect.poll(async () => (await specOf('new')).userData).toBeDefined();
  expect(tenant.reconcileErrors().join()).not.toContain('typo');
  await expectNoDrift();

  await demo.override({});
  await demo.ready();
});

test('a shim that is no longer needed is removed, each pool before its ConfigMap', async () => {
  const unneeded = (await shimNames()).filter((name) => ![MAIN, ARM].includes(name));
  expect(unneeded).toHaveLength(2);
  await guest.delete(NodeClassResource, { name: 'new' });
  for (const pool of unneeded) {
    const deletions = async () =>
      (await sandbox.management.writes({ userAgent: 'autoprovision' }))
        .filter(({ verb, name }) => verb === 'delete' && name === pool)
        .map(({ resource }) => resource);
    await expect.poll(deletions).toEqual(['nodepools', 'configmaps']);
  }
});

test('a pull secret that changed in place is mended, and drifts no node', async () => {
  await rotate();
  const { userData } = await specOf();
  await tenant.changePullSecret();
  await tenant.restartIgnitionServer();
  await expect.poll(async () => (await specOf()).userData).not.toBe(userData);
  await demo.ready();
  await addNode('amd64');
  await expect.poll(images).toEqual(['amd64', 'arm64']);
  await expectNoDrift();
});

test('an invalid arm64 shim keeps its image, and holds up neither architecture', async () => {
  await tenant.removeImage('arm64');
  await expect.poll(() => demo.shows('Arm64Ready', 'Arm64ImageMissing')).toContain('ValidPlatformImage');
  await rotate();
  await demo.ready();
  await addNode('amd64');
  await addNode('arm64');
  await expectNoDrift();
  await tenant.restoreImages();
  await demo.shows('Arm64Ready', 'AsExpected');
});

test("a refused shim affects no other: neither a class's own, nor a lost arm64 one across a restart", async () => {
  onTestFinished(await refuseShims(`object.metadata.name != '${MAIN}'`));
  await management.delete(NodePools, ref(ARM));
  await expect.poll(() => demo.shows('Arm64Ready', 'Arm64ImageMissing')).toContain('over the quota');
  await guest.create(manifest(NodeClassResource, { name: 'new' }, { spec: { kubelet: { maxPods: 60 } } }));
  await restartOperator();
  await rotate();
  await demo.shows('ShimReady', 'AsExpected');
  expect(await images()).toEqual(['amd64', 'arm64']);
  await addNode('arm64');
  await expectNoDrift();
  await guest.delete(NodeClassResource, { name: 'new' });
});

test('an absent payloadArch drifts no arm64 node, and removes no shim', async () => {
  await restartOperator();
  await demo.shows('Arm64Ready', 'AsExpected');
  const { generation } = (await demo.nodeClass()).metadata;
  await tenant.removePayloadArch();
  await demo.shows('ShimReady', 'ShimInvalid');
  await expect.poll(shimNames).toEqual([MAIN, ARM]);
  await tenant.restorePayloadArch();
  await demo.ready();
  expect((await demo.nodeClass()).metadata.generation).toBe(generation);
  await expectNoDrift();
});

test('an invalid config is reported with the two hours that its token has left', async () => {
  const setConfig = (kind) => {
    const config = JSON.stringify({ apiVersion: 'v1', kind, metadata: { name: 'extra' } });
    return management.apply(manifest(ConfigMaps, ref('extra'), { data: { config } }));
  };
  await setConfig('Misspelt');
  await demo.override({ nodes: { config: [{ name: 'extra' }] } });
  await demo.shows('ShimReady', 'ShimInvalid');
  await expect.poll(() => hoursUntil('stalledTokenExpiresAt')).toBeLessThanOrEqual(2);
  await expect.poll(() => hoursUntil('tokenExpiresAt')).toBeCloseTo(2, 0);
  await addNode('amd64');

  await tenant.expireRetiredTokens();
  await expect.poll(() => hoursUntil('stalledTokenExpiresAt')).toBeLessThanOrEqual(0);
  await setConfig('MachineConfig');
  await hasCurrentUserData();
  await expect.poll(() => demo.status()).not.toHaveProperty('stalledTokenExpiresAt');
});

test('a release with no arm64 image in the region still reaches amd64 nodes', async () => {
  await tenant.removeImage('arm64', '4.21.1');
  await tenant.startUpgrade('4.21.1');
  await tenant.completeUpgrade();
  await expect
    .poll(specOf)
    .toMatchObject({ amiSelectorTerms: [{ id: sandbox.cloud.image('4.21.1', 'amd64') }] });
  await expect.poll(() => demo.shows('Arm64Ready', 'Arm64ImageMissing')).toContain('no arm64 machine');
  await demo.ready();
  await addNode('amd64');
  await tenant.restoreImages();
  await expect.poll(images).toEqual(['amd64', 'arm64']);
});

test("arm64 is offered while the nodes' own release has it, whatever the cluster is upgrading to", async () => {
  await tenant.startUpgrade('4.21.2', { multiArch: false });
  await expect.poll(shimNames).toEqual([MAIN]);
  await rotate();
  expect(await images()).toEqual(['amd64', 'arm64']);
  await tenant.completeUpgrade();
  await expect.poll(images).toEqual(['amd64']);
  await expect.poll(() => conditionOf('Arm64Ready')).toBeUndefined();

  await tenant.startUpgrade('4.21.3', { multiArch: true });
  await expect.poll(() => demo.shows('Arm64Ready', 'Arm64ImageMissing')).toContain('not known to have arm64');
  expect([await images(), await shimNames()]).toEqual([['amd64'], [MAIN]]);
  await tenant.completeUpgrade();
  await expect.poll(images).toEqual(['amd64', 'arm64']);
  await addNode('arm64');
});
