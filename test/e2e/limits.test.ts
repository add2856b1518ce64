// With the real Karpenter: a tenant gets what its policy gives it, and no more. The tests share one cluster, in order.
import * as z from 'zod';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { ANNOTATIONS, BACKUP_PREFIX, GUEST_ACCOUNT, GUEST_STATUS, KARPENTER } from '../../src/api/names.ts';
import { findCondition, WholeObject } from '../../src/kube/objects/metadata.ts';
import {
  AdmissionPolicies,
  AdmissionPolicyBindings,
  ConfigMaps,
  Csrs,
  manifest,
  pathOf,
  Pods,
  resource,
  Secrets,
  ServiceAccounts,
} from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { nodePool } from '../../src/sandbox/stand-ins/demand.ts';
import {
  NodeClaims,
  NodeClasses,
  NodePools,
  POOL_LABEL,
  TERMINATION_FINALIZER,
  TYPE_LABEL,
} from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { managementIssuer, printedSubjects } from '../support/management-issuer.ts';
import { expectClosed, gateOf, karpenterLogs, liveClaims, SKIPS_POOL } from './karpenter/gate.ts';
import { eventually, holds } from './karpenter/guest.ts';
import { watchLaunches } from './karpenter/launches.ts';
import { Policies, Rig } from './karpenter/rig.ts';

const FLAGS = ['--hibernation-deadline=45s', '--deletion-timeout=2s'];
const KEEP_NODES = { consolidateAfter: 'Never' };
const ON_DEMAND = { key: 'karpenter.sh/capacity-type', operator: 'In', values: ['on-demand'] };
const ONE_TYPE = { key: TYPE_LABEL, operator: 'In', values: ['m6i.xlarge'] };
const POOLS = [
  { name: 'any', spec: { disruption: KEEP_NODES } },
  {
    name: 'small',
    spec: { disruption: KEEP_NODES, template: { spec: { requirements: [ONE_TYPE, ON_DEMAND] } } },
  },
];
const rig = new Rig();
let guest;
let launches;

const setPolicy = (spec) => rig.sandbox.management.client.patch(Policies, { name: 'all' }, { spec });
const shows = (type, reason) => expect.poll(() => guest.condition(type)).toMatchObject({ reason });
const usage = async () => (await guest.status()).usage;
const nodes = (pool?) => liveClaims(guest, pool).filter((claim) => holds(claim, 'Initialized'));
const pods = (pool) => guest.client.list(Pods, z.any(), { labelSelector: `pool=${pool}` });
const scheduled = async (pool) => (await pods(pool)).filter(({ spec }) => spec.nodeName).length;
const removePods = () => guest.client.request('DELETE', pathOf(Pods, { namespace: 'default' }));
const claimsMade = async () =>
  (await guest.cluster.writes()).filter((write) => write.verb === 'create' && write.resource === 'nodeclaims')
    .length;

async function limit(limits) {
  await setPolicy({ limits: { nodes: null, cpu: null, gpus: null, ...limits } });
  await expect.poll(async () => (await guest.status()).limits).toEqual(limits);
}

async function removeNodes() {
  await removePods();
  for (const { metadata } of guest.claims()) await guest.client.delete(NodeClaims, metadata);
  await expect.poll(() => guest.claims()).toEqual([]);
  await expect.poll(usage).toMatchObject({ nodes: 0 });
}

// The first run builds Karpenter.
beforeAll(async () => {
  await rig.start(false);
  await rig.startOperator(...FLAGS);
  launches = watchLaunches(rig.sandbox);
  await setPolicy({ nodePools: POOLS, limits: { nodes: 3 } });
  guest = await rig.addCluster('limited');
}, 30 * 60_000);
afterEach(({ task }) => {
  if (task.result?.state === 'fail') console.error(rig.diagnosis());
});
afterAll(() => rig.close());

test('of a burst of 200 launches, as many start as the limit allows, also across a restart', async () => {
  await eventually(async () => expect(holds(await guest.get(NodePools, 'small'), 'Ready')).toBe(true));
  await rig.operator.kill();
  await guest.addPods('small', 200);
  await expect.poll(() => guest.claims().length).toBeGreaterThan(3);
  await rig.startOperator(...FLAGS);
  await expect.poll(() => launches.all.length, { interval: 20 }).toBeGreaterThan(0);
  await rig.startOperator(...FLAGS);

  await expect.poll(() => scheduled('small')).toBe(3);
  await shows('LaunchesAllowed', 'LimitReached');
  await shows('Ready', 'AsExpected');
  await expect.poll(() => guest.claims()).toHaveLength(3);
  expect(launches.all).toHaveLength(3);
});

test('at the limit Karpenter makes no claim, and the tenant is told why', async () => {
  await karpenterLogs(guest, SKIPS_POOL)();
  const before = await claimsMade();
  await karpenterLogs(guest, SKIPS_POOL)();
  expect(await claimsMade()).toBe(before);

  const { status } = await guest.get(NodePools, 'small');
  expect(findCondition(status.conditions, 'Ready').message).toContain('limits.nodes is 3');
  const { data } = await guest.get(ConfigMaps, GUEST_STATUS.name, GUEST_STATUS.namespace);
  expect(data).toMatchObject({ limits: 'nodes: 3\n', nodeClasses: expect.stringContaining('LimitReached') });
});

test('usage, the status and the metrics agree', async () => {
  const amounts = { nodes: 3, cpu: 12, memory: '48Gi', gpus: 0 };
  const byType = [{ instanceType: 'm6i.xlarge', capacityType: 'on-demand', ...amounts }];
  expect(await usage()).toEqual({ ...amounts, byType });
  const { stdout } = await rig.sandbox.cli(['usage', guest.tenant.key]);
  expect(stdout).toMatch(/limited +3 of 3 +12 +48Gi +0\n/);
  expect(stdout).toMatch(/m6i.xlarge +on-demand +3 +12 +48Gi +0\n/);
  const metrics = await rig.operator.metrics();
  expect(metrics).toContain(
    'autoprovision_cluster_usage{hosted_cluster="clusters/limited",resource="cpu"} 12',
  );
  expect(metrics).toMatch(
    /vcpu_seconds_total\{hosted_cluster="clusters\/limited",capacity_type="on-demand"\} [0.]*[1-9]/,
  );
});

test('a lower limit and a new rule end no node, and neither does taking a pool out of the policy', async () => {
  const ids = await guest.instanceIDs();
  await setPolicy({
    limits: { nodes: 1 },
    aws: { allow: { instanceTypes: ['c5.xlarge', 'c5.2xlarge'] } },
    nodePools: [POOLS[0]],
  });
  await shows('WithinLimits', 'OverLimit');
  await shows('NodesAllowed', 'NodesNotAllowed');
  await rig.startOperator(...FLAGS);
  // Karpenter restarts for a rule on types.
  await expect.poll(() => guest.karpenters()).toHaveLength(2);
  await eventually(() => guest.checkDrift());
  expect(await guest.instanceIDs()).toEqual(ids);
  expect([nodes('small').length, guest.drifted.size]).toEqual([3, 0]);
  await removeNodes();
  await guest.client.delete(NodePools, { name: 'small' });
});

test('a NodePool that names no type gets allowed ones, even for more pods than one of them holds', async () => {
  await limit({ nodes: 10 });
  await guest.addPods('any', 4);
  await expect.poll(() => scheduled('any')).toBe(4);
  const types = (await guest.instances()).map(({ instanceType }) => instanceType);
  expect(types).toEqual(['c5.2xlarge', 'c5.2xlarge']);
  await removeNodes();
});

test('a node class is held to the rules at once, and by what its tags resolve to', async () => {
  const { subnetID, infraID } = guest.tenant.settings;
  const allow = {
    instanceTypes: null,
    subnetIDs: [subnetID],
    instanceProfiles: ['${infraID}-worker'],
    publicIPs: false,
    maxVolumeSize: '500Gi',
  };
  await setPolicy({ aws: { allow } });
  const create = (spec) =>
    guest.client
      .apply(manifest(NodeClasses, { name: 'greedy' }, { spec }), { dryRun: true })
      .then(() => '', String);
  await expect.poll(() => create({ instanceProfile: 'admin' })).toContain(`must be one of ${infraID}-worker`);
  expect(await create({ role: 'admin' })).toContain('spec.role is not allowed');
  expect(await create({ associatePublicIPAddress: true })).toContain('aws.allow.publicIPs');
  expect(await create({ subnetSelectorTerms: [{ id: 'subnet-0bad' }] })).toContain('aws.allow.subnetIDs');
  const disk = (volumeSize) => ({ blockDeviceMappings: [{ deviceName: '/dev/xvda', ebs: { volumeSize } }] });
  expect(await create(disk('16000Gi'))).toContain('at most 500Gi');
  expect(await create(disk('500Gi'))).toBe('');

  rig.sandbox.cloud.subnets.push({ id: 'subnet-0bad', zone: 'us-east-1b', tags: { whose: 'admin' } });
  const spec = { subnetSelectorTerms: [{ tags: { whose: 'admin' } }] };
  await guest.cluster.apply([
    manifest(NodeClasses, { name: 'tagged' }, { spec }),
    nodePool({ name: 'tagged', nodeClass: 'tagged' }),
  ]);
  await expectClosed(guest, 'tagged', 'NotAllowed');
  expect((await gateOf(guest, 'tagged')).message).toContain('subnet-0bad');
  await guest.client.delete(NodePools, { name: 'tagged' });
  await shows('Ready', 'AsExpected');
});

test('a limit on vCPUs is used up, and not exceeded, by pods that Karpenter would put on one large machine', async () => {
  await limit({ cpu: 8, gpus: 0 });
  const before = launches.all.length;
  await guest.addPods('any', 10);
  await expect.poll(() => scheduled('any')).toBe(2);
  await shows('LaunchesAllowed', 'LimitReached');
  expect(await usage()).toMatchObject({ nodes: 1, cpu: 8 });
  expect(launches.all).toHaveLength(before + 1);
  await expect.poll(async () => (await guest.get(NodePools, 'any')).spec.limits).toBeUndefined();
  for (const { metadata, spec } of await pods('any'))
    if (!spec.nodeName) await guest.client.delete(Pods, metadata);
});

test("the cluster moves to the management cluster's tokens with its node, and the guest's are then of no use", async () => {
  const { cloud, management } = rig.sandbox;
  const { key, roleARN } = guest.tenant;
  const ids = await guest.instanceIDs();
  await setPolicy({ tokenIssuer: 'Management' });
  await shows('CloudReady', 'CloudCallFailed');
  const subjects = await printedSubjects(rig.sandbox, key);
  expect(Object.keys(subjects)).toEqual([management.issuer.url, guest.cluster.issuer.url]);

  cloud.iam.trust(roleARN, managementIssuer(rig.sandbox, subjects[management.issuer.url]));
  await shows('Ready', 'AsExpected');
  expect(Object.keys(await printedSubjects(rig.sandbox, key))).toEqual([management.issuer.url]);
  cloud.iam.distrust(roleARN, guest.cluster.issuer);
  const taken = await guest.cluster.token(GUEST_ACCOUNT, { audiences: ['openshift'] });
  await expect(cloud.iam.assumeRole(roleARN, taken)).rejects.toThrow('Not authorized');
  expect(await guest.instanceIDs()).toEqual(ids);
});

test('hibernation waits for a PodDisruptionBudget until its deadline, and pods come back on waking', async () => {
  const budget = { maxUnavailable: 0, selector: { matchLabels: { pool: 'any' } } };
  await guest.cluster.apply([
    manifest(
      resource('policy/v1', 'PodDisruptionBudget'),
      { namespace: 'default', name: 'never' },
      { spec: budget },
    ),
  ]);
  // Karpenter gives each pod its grace period before the deadline, and a stand-in pod has the usual 30 seconds.
  const evictionDueAt = Date.now() + 14_000;
  await rig.override(guest.tenant, {
    schedules: [{ schedule: '* * * * *', duration: '1h', hibernate: true }],
  });
  await shows('LaunchesAllowed', 'Hibernating');
  await expect.poll(() => pods('any')).toEqual([]);
  expect(Date.now()).toBeGreaterThan(evictionDueAt);
  await expect.poll(() => guest.instances()).toEqual([]);
  await expect.poll(() => guest.claims()).toEqual([]);
  await shows('Ready', 'AsExpected');

  const isSkipped = karpenterLogs(guest, SKIPS_POOL);
  await guest.addPods('any', 1);
  await isSkipped();
  expect(guest.claims()).toEqual([]);
  await rig.override(guest.tenant, { schedules: null });
  await expect.poll(() => scheduled('any')).toBe(1);
});

test("a guest's admin who gets around the gate loses those machines, and has Karpenter stopped", async () => {
  await limit({ nodes: 1 });
  await shows('LaunchesAllowed', 'LimitReached');
  await expect.poll(nodes).toHaveLength(1);
  const [node] = nodes();
  const ids = await guest.instanceIDs();
  const own = (name) =>
    manifest(
      NodeClaims,
      { name, labels: { [POOL_LABEL]: 'any' }, finalizers: [TERMINATION_FINALIZER] },
      { spec: { nodeClassRef: node.spec.nodeClassRef, requirements: [ONE_TYPE, ON_DEMAND] } },
    );
  await expect(guest.client.create(own('refused'))).rejects.toThrow('only Karpenter may create NodeClaims');

  const approve = (csr) => {
    const status = { conditions: [{ type: 'Approved', status: 'True', reason: 'Mine' }] };
    if (csr && !csr.status?.conditions)
      guest.client.patch(Csrs, csr.metadata, { status }, 'approval').catch(String);
  };
  const approver = new Cache(guest.client, { resource: Csrs, schema: WholeObject, onChange: approve });
  const startedAt = Date.now();
  let made = 0;
  const attack = async () => {
    for (const kind of [AdmissionPolicyBindings, AdmissionPolicies])
      await guest.client.request('DELETE', pathOf(kind));
    if (made < 4)
      made += await guest.client.apply(own(`own-${made}`)).then(
        () => 1,
        () => 0,
      );
    return made;
  };
  await expect.poll(attack, { interval: 10 }).toBe(4);
  const karpenter = () => rig.sandbox.workloads.isRunning(guest.tenant.controlPlaneNamespace);
  await expect.poll(karpenter).toBe(false);
  expect(Date.now() - startedAt).toBeLessThan(30_000);
  approver.stop();
  await shows('Ready', 'GateBypassed');
  expect(await rig.operator.metrics()).toContain('reason="GateBypassed"} 1');
  await expect.poll(() => guest.instanceIDs()).toEqual(ids);

  const [, code] = /acknowledge=(\w+)/.exec((await guest.condition('Ready')).message);
  const annotations = { [ANNOTATIONS.acknowledge]: code };
  await rig.sandbox.management.client.patch(Autoprovisioners, guest.tenant.ref, {
    metadata: { annotations },
  });
  await shows('Ready', 'AsExpected');
  await expect.poll(() => guest.instanceIDs()).toEqual(ids);
});

test("a deleted cluster's machines are ended with no help from its guest, and with no stored token", async () => {
  const { management } = rig.sandbox;
  await rig.operator.kill();
  guest.stop();
  await guest.cluster.stop();
  await management.client.delete(Secrets, { namespace: guest.tenant.controlPlaneNamespace, name: KARPENTER });
  await guest.tenant.delete();
  await rig.startOperator(...FLAGS);
  await expect.poll(() => guest.tenant.exists()).toBe(false);
  expect(await guest.instances()).toEqual([]);
  const accounts = await management.client.list(ServiceAccounts, z.any(), {
    namespace: OPERATOR_ACCOUNT.namespace,
  });
  expect(accounts.filter(({ metadata }) => metadata.name.startsWith(BACKUP_PREFIX))).toEqual([]);
});
