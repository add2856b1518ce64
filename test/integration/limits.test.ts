// Limits and rules against machines that no admission has seen. The e2e suite of this name has the real Karpenter.
import pMap from 'p-map';
import { expect, test } from 'vitest';
import { OPERATOR } from '../../src/api/names.ts';
import { isExpiryDeferred, NodeClaims } from '../../src/karpenter/claims.ts';
import { GUEST_USERNAME } from '../../src/karpenter/rbac.ts';
import { INSTANCE_TYPE } from '../../src/karpenter/requirements.ts';
import { identityOf, providerIdOf } from '../../src/sandbox/stand-ins/aws/instances.ts';
import { NodePools } from '../../src/karpenter/node-pools.ts';
import { Policies } from '../../src/api/policy.ts';
import { admissionPolicy } from '../../src/kube/objects/admission.ts';
import { AdmissionPolicyBindings, manifest, pathOf, Pods } from '../../src/kube/objects/resources.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { useSandbox } from '../support/sandbox.ts';
import { deletePolicy, examplesIn, ON, read, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const { cloud, machines } = sandbox;
const demo = await Served.add(sandbox, { name: 'demo' });
const { tenant, guest } = demo;
let operator = await sandbox.startOperator();
await setPolicy(sandbox, 'all', ON);
let first;

const usage = async () => (await demo.status()).usage;
const inForce = (limits) => expect.poll(async () => (await demo.status()).limits).toEqual(limits);
const policyFile = (spec) =>
  JSON.stringify(manifest(Policies, { name: 'all' }, { spec: { ...ON, ...spec } }));
const plan = async (spec) => (await sandbox.cli(['plan', '-f', '-'], { stdin: policyFile(spec) })).stdout;

/** A machine with a claim, as if its launch had begun before any limit. It boots unless told otherwise. */
async function launch(fields = {}) {
  const { tags, account, userData, subnetId } = cloud.instances.get(first);
  const instance = cloud.launch({ tags: { ...tags }, account, userData, subnetId, ...fields });
  // So that the stand-in launches no second machine, the class is missing, or the gate holds the claim up.
  const isRestricted = (await demo.status()).limits !== undefined;
  const { spec } = nodePool({ nodeClass: isRestricted ? 'default' : 'absent' }).spec.template;
  const headers = isRestricted ? { 'impersonate-user': GUEST_USERNAME } : {};
  const claim = manifest(NodeClaims, { name: instance.id }, { spec });
  // A gate that has just opened takes a moment to do so in the API server.
  await expect.poll(() => guest.request('POST', pathOf(NodeClaims), claim, headers)).toBeDefined();
  await guest.patch(
    NodeClaims,
    { name: instance.id },
    { status: { providerID: providerIdOf(instance) } },
    'status',
  );
  return instance;
}

async function removeAllButFirst() {
  for (const { metadata, providerID } of await demo.claims()) {
    if (providerID?.endsWith(first)) continue;
    await guest.delete(NodeClaims, metadata);
  }
  for (const id of demo.instances()) if (id !== first) cloud.terminate(id);
}

test("usage goes by the cloud's record, whatever a claim says", async () => {
  await demo.ready();
  [first] = await demo.addNodes(1);
  const [{ metadata }] = await demo.claims();
  await guest.patch(NodeClaims, metadata, { status: { capacity: { cpu: '1' } } }, 'status');
  await expect.poll(async () => (await demo.status()).vCPUs).toBe(1);
  await expect.poll(usage).toMatchObject({ nodes: 1, cpu: 4, memory: '16Gi', gpus: 0 });
  expect((await sandbox.cli(['usage'])).stdout).toMatch(/clusters\/demo +1 +4 +16Gi +0\n/);
});

test('plan shows what a limit, a rule and hibernation would stop', async () => {
  const pool = nodePool({ name: 'huge' });
  pool.spec.template.spec.requirements.push({ key: INSTANCE_TYPE, operator: 'In', values: ['r6i.8xlarge'] });
  await guest.create(pool);
  const allow = { instanceTypes: ['c*'], maxVolumeSize: '50Gi' };
  const text = await plan({ limits: { cpu: 4 }, aws: { ...ON.aws, allow } });
  expect(text).toContain('Launches would stop: limits.cpu is 4, and the cluster has 4');
  expect(text).toContain('Node class default would stop launching: a disk of 120Gi');
  expect(text).toContain('NodePool huge would stop launching');
  expect(text).toContain('would break the rules, and be kept: 1 on-demand m6i.xlarge');
  expect(await plan({ hibernate: true })).toContain('1 node would be drained');

  await setPolicy(sandbox, 'all', { ...ON, aws: { ...ON.aws, allow: { instanceTypes: ['m*'] } } });
  expect(await demo.shows('LaunchesAllowed', 'NotAllowed')).toContain('NodePool huge');
  await guest.delete(NodePools, pool.metadata);
  await setPolicy(sandbox, 'all', ON);
  await demo.ready();
});

test('of 200 machines that ask at once, only as many join as fit, across a change of leader', async () => {
  await operator.stop();
  const launched = await pMap(Array(200).fill({ userData: undefined }), launch, { concurrency: 20 });
  const { userData } = cloud.instances.get(first);
  await setPolicy(sandbox, 'all', { ...ON, limits: { nodes: 50, cpu: 24 } });
  // The operator cannot end the others, so it is approval alone that keeps them out.
  cloud.fail('TerminateInstances');
  const booted = launched.map((instance) =>
    machines.boot(instance.id, identityOf({ ...instance, userData })),
  );
  const certified = () => booted.filter(({ clientCertificate }) => clientCertificate).length;
  await expect
    .poll(() => booted.filter(({ stage }) => stage === 'client-csr').length, { timeout: 90_000 })
    .toBe(200);

  const leader = await sandbox.startOperator();
  operator = await sandbox.startOperator();
  await expect.poll(certified, { interval: 5 }).toBeGreaterThan(0);
  await leader.stop();
  await expect.poll(() => operator.metrics()).toContain('verdict="OverLimit"} 195');
  await expect.poll(certified).toBe(5);

  cloud.recover();
  await expect.poll(() => demo.instances(), { timeout: 60_000 }).toHaveLength(6);
  expect(demo.instances()).toContain(first);
  await expect.poll(usage).toMatchObject({ nodes: 6, cpu: 24 });
  await demo.ready();
  await removeAllButFirst();
  await expect.poll(usage).toMatchObject({ nodes: 1 });
}, 240_000);

test.each([
  ['a GPU', { instanceType: 'g5.xlarge' }, 'limits.gpus is 0'],
  ['another type', { instanceType: 'r6i.xlarge' }, 'instance type r6i.xlarge'],
  ['Spot', { isSpot: true }, 'capacity type spot'],
  ['another subnet', { subnetId: 'subnet-0bad' }, 'subnet-0bad'],
  ['another group', { securityGroupIds: ['sg-0bad'] }, 'sg-0bad'],
  [
    'another profile',
    { profileARN: 'arn:aws:iam::111122223333:instance-profile/admin' },
    'instance profile admin',
  ],
  ['a public address', { publicIp: '203.0.113.9' }, 'a public address'],
  ['a large disk', { volumeSizes: [120, 16_000] }, 'a disk of 16000Gi'],
])('a machine with %s gets no certificate, and is ended', async (_what, fields, cause) => {
  const { subnetID, securityGroupID } = tenant.settings;
  const allow = {
    instanceTypes: ['m*', 'g*'],
    capacityTypes: ['on-demand'],
    subnetIDs: [subnetID],
    securityGroupIDs: [securityGroupID],
    instanceProfiles: ['${infraID}-worker'],
    publicIPs: false,
    maxVolumeSize: '500Gi',
  };
  await demo.shows('LaunchesAllowed', 'AsExpected');
  await operator.stop();
  await setPolicy(sandbox, 'all', { ...ON, aws: { ...ON.aws, allow }, limits: { gpus: 0 } });
  const instance = await launch(fields);
  const machine = machines.get(instance.id);
  await expect.poll(() => machine.stage).toBe('client-csr');
  operator = await sandbox.startOperator();
  await expect.poll(() => instance.state).toBe('terminated');
  expect(machine.clientCertificate).toBeUndefined();
  expect(operator.logs()).toContain(cause);
  await expect.poll(() => demo.claims()).toHaveLength(1);
});

test('machines that a restarted Karpenter has lost track of are ended, and do not stop it', async () => {
  await demo.addNodes(1);
  const { tags, account } = cloud.instances.get(first);
  const lost = Array.from({ length: 4 }, () => cloud.launch({ tags, account, instanceType: 'g5.xlarge' }));
  await guest.create(pod('next'));
  await expect.poll(() => lost.map(({ state }) => state)).toEqual(Array(4).fill('terminated'));
  await expect.poll(async () => (await demo.status()).nodes).toBe(3);
  await demo.ready();
  await guest.request('DELETE', pathOf(Pods, { namespace: 'default' }));
  await removeAllButFirst();
  await expect.poll(() => demo.claims()).toHaveLength(1);
  await guest.create(pod('first'));
});

test("nobody but Karpenter creates a claim, even under the operator's name", async () => {
  const claim = manifest(NodeClaims, { name: 'own' }, { spec: nodePool().spec.template.spec });
  const creating = guest.request('POST', `${pathOf(NodeClaims)}?fieldManager=${OPERATOR}`, claim);
  await expect(creating).rejects.toThrow('only Karpenter may create NodeClaims');
});

test('a node that is changed after it has joined is reported, and kept', async () => {
  const [id] = await demo.addNodes(1);
  cloud.instances.get(id).publicIp = '203.0.113.10';
  await demo.addNodes(1);
  expect(await demo.shows('NodesAllowed', 'NodesNotAllowed')).toContain(id);
  expect(demo.instances()).toHaveLength(3);
  await demo.ready();
});

test('an override can lower a limit, and can neither raise one nor fend one off by being wrong', async () => {
  await setPolicy(sandbox, 'all', { ...ON, limits: { nodes: 10, cpu: 100 } });
  await demo.override({ limits: { nodes: 5, cpu: 200 } });
  await inForce({ nodes: 5, cpu: 100 });
  expect(await demo.shows('NothingIgnored', 'SettingIgnored')).toContain('limits.cpu');
  expect((await sandbox.cli(['gates', tenant.key])).stdout).toContain(
    'The limits in force now are: nodes 5, cpu 100.',
  );

  await demo.override({ schedules: [{ schedule: '0 25 * * *', duration: '1h', hibernate: true }] });
  expect(await demo.shows('GateEnabled', 'InvalidOverride')).toContain('schedules.0');
  await setPolicy(sandbox, 'all', { ...ON, limits: { nodes: 10, cpu: 50 } });
  await inForce({ nodes: 5, cpu: 50 });

  await demo.override({ aws: { roleARN: 'arn:aws:iam::111122223333:role/nobody' } });
  await demo.shows('CloudReady', 'CloudCallFailed');
  await setPolicy(sandbox, 'all', { ...ON, limits: { nodes: 10, cpu: 40 } });
  await inForce({ nodes: 5, cpu: 40 });
  await demo.override({});
  await demo.ready();
});

test('a pool whose next machine does not fit is closed for a while, and gets its own limits back', async () => {
  const pool = nodePool({ name: 'tight' });
  await guest.create({ ...pool, spec: { ...pool.spec, limits: { cpu: '1000' } } });
  await setPolicy(sandbox, 'all', { ...ON, limits: { cpu: 14 } });
  await inForce({ cpu: 14 });
  await guest.create(pod('more', { nodeSelector: { 'karpenter.sh/nodepool': 'tight' } }));
  const limitsOf = async () => (await read(guest, NodePools, pool.metadata)).spec.limits;
  await expect.poll(limitsOf).toMatchObject({ cpu: '2' });
  expect(await demo.shows('LaunchesAllowed', 'LimitReached')).toContain('NodePool tight');
  expect(demo.instances()).toHaveLength(3);

  await guest.delete(Pods, { namespace: 'default', name: 'more' });
  await setPolicy(sandbox, 'all', ON);
  await expect.poll(limitsOf).toEqual({ cpu: '1000' });
  await tenant.guest.apply([{ ...pool, spec: { ...pool.spec, limits: { cpu: '500' } } }]);
});

test('the nodes of a pool that a rule closes are kept past their expiry', async () => {
  const pool = nodePool({ name: 'old' });
  Object.assign(pool.spec.template.spec, { expireAfter: '1h' });
  pool.spec.template.spec.requirements.push({ key: INSTANCE_TYPE, operator: 'In', values: ['r6i.xlarge'] });
  await guest.create(pool);
  await demo.addNodes(1, { name: 'old' });
  await setPolicy(sandbox, 'all', { ...ON, aws: { ...ON.aws, allow: { instanceTypes: ['m*'] } } });
  await expect
    .poll(async () => (await demo.claims()).filter(isExpiryDeferred))
    .toMatchObject([{ poolName: 'old' }]);
  await guest.delete(NodePools, pool.metadata);
});

test("the manual's policy works as it is", async () => {
  await deletePolicy(sandbox, 'all');
  // A Karpenter that is replaced in the middle of a launch loses track of the machine.
  await expect.poll(() => sandbox.workloads.isRunning(tenant.controlPlaneNamespace)).toBe(false);
  await sandbox.management.apply(examplesIn('limits.md'));
  await demo.shows('NodePoolsReady', 'AsExpected');
  await demo.ready();
  await demo.addNodes(1, { name: 'general' });
  await demo.ready();
  await deletePolicy(sandbox, 'tenants');
});

test('while the machines cannot be checked, nothing launches', async () => {
  cloud.fail('DescribeVolumes');
  await setPolicy(sandbox, 'all', { ...ON, aws: { ...ON.aws, allow: { maxVolumeSize: '500Gi' } } });
  expect(await demo.shows('LaunchesAllowed', 'CloudCallFailed')).toContain('ec2:DescribeVolumes');
  cloud.recover();
  await demo.ready();
});

test('a claim whose admission is refused at first does not wait for the room that it was given', async () => {
  const rule = {
    apiGroups: ['*'],
    apiVersions: ['*'],
    resources: [NodeClaims.plural],
    operations: ['UPDATE'],
  };
  const refusal = admissionPolicy('refusal', 'Deny', {
    matchConstraints: { resourceRules: [rule] },
    validations: [{ expression: `request.options.?fieldManager.orValue('') != '${OPERATOR}'` }],
  });
  await tenant.guest.apply(refusal);
  const [{ metadata }] = await demo.claims();
  const touch = () =>
    guest.request(
      'PATCH',
      `${pathOf(NodeClaims, metadata)}?fieldManager=${OPERATOR}`,
      {},
      { 'content-type': 'application/merge-patch+json' },
    );
  await expect.poll(() => touch().then(String, String)).toContain('refusal');
  await setPolicy(sandbox, 'all', { ...ON, limits: { cpu: 60 } });
  await inForce({ cpu: 60 });
  const joined = demo.addNodes(1);
  expect(await demo.shows('LaunchesAllowed', 'RequestFailed')).toContain("'refusal'");
  await guest.delete(AdmissionPolicyBindings, { name: 'refusal' });
  expect(await joined).toHaveLength(1);
});
