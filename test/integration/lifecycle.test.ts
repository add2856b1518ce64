import { describe, expect, test } from 'vitest';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { admissionPolicy } from '../../src/kube/objects/admission.ts';
import { isTrue, WholeObject } from '../../src/kube/objects/metadata.ts';
import * as kinds from '../../src/kube/objects/resources.ts';
import { HASH, NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { kubeconfigText } from '../../src/sandbox/servers/clients.ts';
import { NodePools } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { base64 } from '../../src/util/schemas.ts';
import { startRelay } from '../support/relay.ts';
import { useSandbox } from '../support/sandbox.ts';
import { deletePolicy, examplesIn, ON, read, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const demo = await Served.add(sandbox, { name: 'demo', labels: { tier: 'canary' } });
const { tenant, guest } = demo;
const management = sandbox.management.client;
const args = ['--rotation-settle=300ms'];
let operator = await sandbox.startOperator({ args });

const canary = { ...ON, selector: { matchLabels: { tier: 'canary' } }, priority: 1, whenDisabled: 'Drain' };
const policyBinding = () =>
  read(guest, kinds.AdmissionPolicyBindings, { name: 'autoprovision-node-classes' });
const stopped = () =>
  expect.poll(() => sandbox.workloads.isRunning(tenant.controlPlaneNamespace)).toBe(false);
const karpenter = { platform: 'AWS', aws: { roleARN: tenant.roleARN } };
const autoNode = { provisionerConfig: { name: 'Karpenter', karpenter } };
let nodes;

async function expectNodesKept() {
  expect(demo.instances()).toEqual(nodes);
  const claims = await guest.list(NodeClaims, WholeObject);
  expect(claims).toHaveLength(nodes.length);
  expect(
    claims.filter(
      ({ metadata, status }) => metadata.deletionTimestamp || isTrue(status.conditions, 'Drifted'),
    ),
  ).toEqual([]);
}

async function expectPaused(reason, phase = 'Paused') {
  const message = await demo.inPhase(phase, reason);
  expect(await demo.replicas()).toBe(0);
  await stopped();
  await expectNodesKept();
  return message;
}

async function rotate() {
  const { userData } = (await demo.nodeClass()).spec;
  await tenant.rotateTokens();
  await expect.poll(async () => (await demo.nodeClass()).spec.userData).not.toBe(userData);
}

async function rotationFinished() {
  const hashes = async () =>
    [(await demo.nodeClass()).metadata, ...(await demo.claims())].map(({ annotations }) => annotations[HASH]);
  await expect.poll(async () => new Set(await hashes()).size).toBe(1);
}

describe('without claims', () => {
  test('suspend pauses, and removes nothing', async () => {
    await setPolicy(sandbox, 'canary', canary);
    await demo.ready();
    await demo.override({ suspend: true, featureGates: { Autoprovision: false } });
    await demo.inPhase('Paused', 'Suspended');
    expect(await demo.replicas()).toBe(0);
    expect(await demo.shims()).toHaveLength(1);
  });

  test('a machine that no claim names keeps the cluster from being let go', async () => {
    const { id } = sandbox.cloud.launch({
      tags: { [`kubernetes.io/cluster/${tenant.infraID}`]: 'owned', 'karpenter.sh/nodepool': 'x' },
    });
    await demo.override({ featureGates: { Autoprovision: false } });
    expect(await demo.inPhase('Paused', 'MachinesWithoutClaims')).toContain(id);
    sandbox.cloud.terminate(id);
  });

  test('the gate off removes what we added, and keeps CRDs and node classes', async () => {
    await demo.inPhase('Disabled', 'GateDisabled');
    await expect.poll(() => demo.shims()).toEqual([]);
    const ours = { labelSelector: 'app.kubernetes.io/managed-by=autoprovision' };
    for (const kind of [kinds.Deployments, kinds.Secrets, kinds.ServiceAccounts, kinds.ConfigMaps]) {
      const left = await management.list(kind, WholeObject, ours);
      expect(left.filter(({ metadata }) => metadata.namespace !== 'autoprovision-system')).toEqual([]);
    }
    for (const kind of [
      kinds.ServiceAccounts,
      kinds.ClusterRoles,
      kinds.RoleBindings,
      kinds.AdmissionPolicies,
      kinds.ConfigMaps,
    ]) {
      expect(await guest.list(kind, WholeObject, ours)).toEqual([]);
    }
    expect(JSON.stringify((await demo.controlPlane()).metadata.finalizers)).not.toContain('autoprovision');
    expect(await demo.nodeClass()).toBeDefined();
  });

  test("somebody's NodePool with the shim's name is left alone", async () => {
    const pools = kinds.resource('hypershift.openshift.io/v1beta1', 'NodePool');
    const { spec } = await read(management, pools, { namespace: 'clusters', name: 'demo-workers' });
    const ref = { namespace: 'clusters', name: 'demo-autoprovision' };
    await management.create(kinds.manifest(pools, ref, { spec: { ...spec, replicas: 4 } }));
    await demo.override({});
    await demo.shows('ShimReady', 'ShimNameTaken');
    expect((await read(management, pools, ref)).spec.replicas).toBe(4);
    await management.delete(pools, ref);
    await demo.ready();
  });
});

describe('with claims', () => {
  test('suspend stops Karpenter, while certificates renew and tokens rotate', async () => {
    nodes = await demo.addNodes(3);
    const [killSwitch] = examplesIn('rollout.md').filter(({ spec }) => spec.suspend);
    await management.apply(killSwitch);
    await expectPaused('Suspended');
    await sandbox.machines.get(nodes[0]).renewServingCertificate();
    await rotate();
    await rotate();

    await deletePolicy(sandbox, killSwitch.metadata.name);
    await demo.ready();
    await rotationFinished();
    await expectNodesKept();
  });

  test('deleting the only policy terminates nothing, even with Drain, also across a restart', async () => {
    await deletePolicy(sandbox, 'canary');
    await expectPaused('NodesRetained');
    await operator.stop();
    operator = await sandbox.startOperator({ args });
    await sandbox.machines.get(nodes[0]).renewServingCertificate();
    await expectPaused('NodesRetained');
    expect(await guest.list(NodePools, WholeObject)).toHaveLength(1);
  });

  test('a start that would end an unclaimed machine is held until it is acknowledged', async () => {
    const { id } = sandbox.cloud.launch({
      launchTime: new Date(0),
      tags: sandbox.cloud.instances.get(nodes[0]).tags,
    });
    await setPolicy(sandbox, 'canary', canary);
    const message = await demo.inPhase('Pending', 'StartHeld');
    expect(message).toContain(id);
    expect(await demo.replicas()).toBe(0);

    await sandbox.management.kubectl(message.split('kubectl ')[1].split(' '));
    await demo.ready();
    await expect.poll(() => demo.instances()).toEqual(nodes);
  });

  test('dropping a label terminates nothing, even where a weaker policy says false and Drain', async () => {
    await setPolicy(sandbox, 'base', { featureGates: { Autoprovision: false }, whenDisabled: 'Drain' });
    await expect
      .poll(async () => JSON.stringify((await demo.controlPlane()).metadata.annotations))
      .toContain('policy/base');
    await tenant.patch({ metadata: { labels: { tier: null } } });
    expect(await expectPaused('NodesRetained')).toContain('policy/base');
    await deletePolicy(sandbox, 'base');
    await tenant.patch({ metadata: { labels: { tier: 'canary' } } });
    await demo.ready();
  });

  test('while claims are unknown the gate off changes nothing, and suspend still works', async () => {
    await tenant.guest.stop();
    await demo.shows('GuestReady', 'GuestUnreachable');
    await demo.override({ featureGates: { Autoprovision: false }, whenDisabled: 'Retain' });
    await expect.poll(async () => (await demo.status()).gate.enabled).toBe(false);
    expect([(await demo.status()).phase, await demo.replicas()]).toEqual(['Active', 1]);

    await demo.override({ suspend: true });
    await demo.inPhase('Paused', 'Suspended');
    expect(await demo.replicas()).toBe(0);
    await tenant.guest.start();
    await demo.override({});
    await demo.ready();
  });

  test.each([
    ['in another account', 'arn:aws:iam::999999999999:role/elsewhere', 'AccountChangeRefused'],
    ['that does not work', 'arn:aws:iam::111122223333:role/typo', 'CloudCallFailed'],
  ])('a role %s is refused, and Karpenter runs on with the last one', async (_what, roleARN, reason) => {
    const { generation } = (await demo.deployment()).metadata;
    await demo.override({ aws: { roleARN } });
    expect(await demo.inPhase('Active', reason)).toContain(roleARN);
    await sandbox.machines.get(nodes[0]).renewServingCertificate();
    await demo.override({});
    await demo.ready();
    expect((await demo.deployment()).metadata.generation).toBe(generation);
  });

  test("under the platform's pause tokens and certificates go on, and nothing else does", async () => {
    const { generation } = (await demo.deployment()).metadata;
    await tenant.patch({ spec: { pausedUntil: 'true' } });
    await demo.inPhase('Active', 'PlatformPaused');
    await setPolicy(sandbox, 'canary', {
      ...canary,
      karpenter: { image: 'images.example/karpenter:2', replicas: 2 },
    });
    await demo.override({
      featureGates: { Autoprovision: false },
      nodes: { release: 'releases.example/ocp-release:4.21.1' },
    });
    await rotate();
    await sandbox.machines.get(nodes[0]).renewServingCertificate();
    await rotationFinished();
    expect(await demo.status()).toMatchObject({
      phase: 'Active',
      gate: { enabled: false },
      nodeVersion: '4.21.0',
    });
    expect((await demo.deployment()).metadata.generation).toBe(generation);
    await expectNodesKept();
  });

  test('a restore that brings back only the paused cluster keeps the nodes', async () => {
    await operator.stop();
    await management.delete(kinds.Deployments, demo.karpenterRef);
    await management.delete(kinds.Secrets, demo.karpenterRef);
    await management.delete(kinds.resource('hypershift.openshift.io/v1beta1', 'NodePool'), {
      namespace: 'clusters',
      name: 'demo-autoprovision',
    });
    await setPolicy(sandbox, 'canary', canary);
    await demo.override({});
    const { userData } = (await demo.nodeClass()).spec;
    operator = await sandbox.startOperator({ args });
    await expect.poll(async () => (await demo.nodeClass()).spec.userData).not.toBe(userData);
    expect(await demo.deployment()).toBeUndefined();

    await tenant.patch({ spec: { pausedUntil: null } });
    await demo.ready();
    await rotationFinished();
    await expectNodesKept();
  });

  test('a guest that hangs does not delay the kill switch, nor leave Ready true', async () => {
    const relay = await startRelay(tenant.guest.server);
    const ref = { namespace: tenant.controlPlaneNamespace, name: 'admin-kubeconfig' };
    const { data } = await read(management, kinds.Secrets, ref);
    relay.cut();
    const kubeconfig = base64(kubeconfigText({ ...tenant.guest.access, server: relay.url }));
    await management.patch(kinds.Secrets, ref, { data: { kubeconfig } });
    await expect.poll(() => relay.connections()).toBeGreaterThan(0);

    await demo.override({ suspend: true });
    await demo.shows('Ready', 'Reconciling');
    expect(await demo.replicas()).toBe(0);
    // No request to the guest has timed out yet.
    await demo.shows('GuestReady', 'AsExpected');
    await management.patch(kinds.Secrets, ref, { data });
    relay.close();
    await demo.override({});
    await demo.ready();
  });

  test('an invalid override is named, and cannot shake off an enforced policy', async () => {
    await demo.override({ featureGates: { Bogus: true } });
    expect(await demo.inPhase('Active', 'InvalidOverride')).toContain('Bogus');
    await setPolicy(sandbox, 'strict', { enforce: true, featureGates: { Autoprovision: false } });
    await expectPaused('NodesRetained');
    await demo.override({});
    await deletePolicy(sandbox, 'strict');
    await demo.ready();
  });

  test('another Karpenter makes ours stand down until it gives its Lease up, not merely lets it lapse', async () => {
    const renewTime = new Date(Date.now() - 60_000).toISOString().replace('Z', '000Z');
    const spec = { holderIdentity: 'other', leaseDurationSeconds: 15, renewTime };
    const lease = { namespace: 'default', name: 'karpenter-leader-election' };
    await guest.create(kinds.manifest(kinds.Leases, lease, { spec }));
    expect(await expectPaused('Conflict', 'Pending')).toContain('default/karpenter-leader-election');
    await guest.patch(kinds.Leases, lease, { spec: { holderIdentity: '' } });
    await demo.ready();
  });

  test('a newcomer with the same infraID gets nothing, and does not stop the cluster that runs', async () => {
    const twin = await Served.add(sandbox, {
      name: 'twin',
      infraID: tenant.infraID,
      labels: { tier: 'canary' },
      guest: false,
      spec: { autoNode },
    });
    expect(await twin.inPhase('Pending', 'Conflict')).toContain('clusters/demo');
    expect(await twin.shims()).toEqual([]);
    expect(await demo.replicas()).toBe(1);
    await twin.tenant.delete();
    await expect.poll(() => twin.tenant.exists()).toBe(false);
    await expectNodesKept();
  });

  test("moving to HyperShift's own Karpenter, and back, keeps the nodes", async () => {
    await tenant.patch({ spec: { autoNode } });
    expect(await expectPaused('Conflict', 'Pending')).toContain('spec.autoNode');
    await expect.poll(policyBinding).toBeUndefined();

    // What the native operator leaves: its own userdata, hashes to match, and a policy.
    const annotations = { [HASH]: '1234' };
    const native = { metadata: { annotations }, spec: { userData: await tenant.userData() } };
    await expect
      .poll(() => guest.patch(NodeClassResource, { name: 'default' }, native).then(() => true))
      .toBe(true);
    const { metadata, status } = await demo.nodeClass();
    const conditions = status.conditions.map((condition) => ({
      ...condition,
      observedGeneration: metadata.generation,
    }));
    await guest.patch(NodeClassResource, metadata, { status: { conditions } }, 'status');
    for (const claim of await demo.claims())
      await guest.patch(NodeClaims, claim.metadata, { metadata: { annotations } });
    const resourceRules = [
      { apiGroups: ['none.example'], apiVersions: ['*'], resources: ['*'], operations: ['UPDATE'] },
    ];
    const [policy, binding] = admissionPolicy('karpenter.ec2nodeclass.hypershift.io', 'Deny', {
      matchConstraints: { resourceRules },
      validations: [{ expression: 'false' }],
    });
    await tenant.guest.apply([
      policy,
      { ...binding, metadata: { name: 'karpenter-binding.ec2nodeclass.hypershift.io' } },
    ]);

    await tenant.patch({ spec: { autoNode: null } });
    const message = await demo.shows('GuestReady', 'Conflict');
    await tenant.guest.kubectl(message.split('kubectl ')[1].split(' '));
    await demo.ready();
    expect((await demo.nodeClass()).spec.userData).toBe(await tenant.userData('demo-autoprovision'));
    await rotationFinished();
    await expectNodesKept();
  });
});

describe('draining', () => {
  const budget = { namespace: 'default', name: 'never' };
  const Budgets = kinds.resource('policy/v1', 'PodDisruptionBudget');
  const deleting = async () => (await demo.claims()).filter((claim) => claim.deleting).length;

  test("waits for a Ready node that is not Karpenter's, and takes away the right to launch", async () => {
    await guest.create(
      kinds.manifest(Budgets, budget, {
        spec: { minAvailable: 3, selector: { matchLabels: { load: 'yes' } } },
      }),
    );
    const [drainOverride] = examplesIn('switching-off.md');
    await demo.override(drainOverride.spec);
    await demo.inPhase('Draining', 'NoOtherNode');
    await expectNodesKept();
    const asKarpenter = ['--as=system:serviceaccount:kube-system:karpenter'];
    await expect(
      tenant.guest.kubectl(['auth', 'can-i', 'create', 'nodeclaims', ...asKarpenter]),
    ).rejects.toThrow('no');
  });

  test('waits while the pods do not tolerate the taint of the only other node', async () => {
    const spec = { taints: [{ key: 'dedicated', value: 'infra', effect: 'NoSchedule' }] };
    const status = { conditions: [{ type: 'Ready', status: 'True' }] };
    await guest.create(kinds.manifest(kinds.Nodes, { name: 'worker' }, { spec, status }));
    await expect.poll(() => demo.shows('Ready', 'NoOtherNode')).toMatch(/pod default\/demo-\d/);
    expect(await deleting()).toBe(0);
  });

  test('goes a batch at a time once they do, and no further than a PodDisruptionBudget allows', async () => {
    for (const { metadata, spec } of await guest.list(kinds.Pods, WholeObject)) {
      const tolerations = [...(spec.tolerations ?? []), { key: 'dedicated', value: 'infra' }];
      await guest.patch(kinds.Pods, metadata, { spec: { tolerations } });
    }
    await expect.poll(deleting).toBe(1);
    await expect
      .poll(async () => (await tenant.guest.writes({ resource: 'pods/eviction', code: 429 })).length)
      .toBeGreaterThan(1);
    expect([await deleting(), demo.instances()]).toEqual([1, nodes]);
  });

  test('ends Disabled, with no machine left', async () => {
    await guest.delete(Budgets, budget);
    await demo.inPhase('Disabled', 'GateDisabled');
    expect([demo.instances(), await demo.claims(), await demo.deployment()]).toEqual([[], [], undefined]);
    expect(await guest.list(NodePools, WholeObject)).toHaveLength(1);
  });
});
