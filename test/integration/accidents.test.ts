// Accidents that take a cluster's record, token or object away while its machines run.
import { afterEach, expect, test } from 'vitest';
import { ANNOTATIONS, MANAGED_SELECTOR } from '../../src/api/names.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { Deployments, Namespaces, Secrets } from '../../src/kube/objects/resources.ts';
import { ControlPlanes, HostedClusters } from '../../src/platforms/hypershift/objects.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { hostedCluster, withDefaults } from '../../src/sandbox/stand-ins/hypershift/cluster-objects.ts';
import { useSandbox } from '../support/sandbox.ts';
import { deletePolicy, ON, setPolicy } from '../support/served.ts';
import { addClusterWithNodes, machinesLeft, useSharedGuest } from '../support/shared-guest.ts';

const sandbox = await useSandbox({ controllers: false });
const management = sandbox.management.client;
const guest = await useSharedGuest(sandbox);
let operator;

async function restartOperator(timeout = '1s') {
  await operator?.stop();
  operator = await sandbox.startOperator({ args: [`--deletion-timeout=${timeout}`, '--leader-elect=false'] });
}

async function clusterWithNode(name, timeout = '1s') {
  await restartOperator(timeout);
  return addClusterWithNodes(sandbox, guest, name);
}

const backups = () =>
  management.list(Secrets, WholeObject, {
    namespace: OPERATOR_ACCOUNT.namespace,
    labelSelector: MANAGED_SELECTOR,
  });
const alerts = async () => (await operator.metrics()).match(/^autoprovision_machines_left.*/gm) ?? [];
const record = async (served) => (await served.controlPlane()).metadata.annotations[ANNOTATIONS.record];
const removeByForce = (kind, ref) =>
  ignoring([404], management.patch(kind, ref, { metadata: { finalizers: null } }));

async function deleteBackups() {
  for (const { metadata } of await backups()) await management.delete(Secrets, metadata);
}

/** The connection fails at once, as it does when the guest's API server is down. */
async function cutOffGuest({ tenant }) {
  await management.delete(Secrets, { namespace: tenant.controlPlaneNamespace, name: 'admin-kubeconfig' });
}

async function dropRecord(served) {
  const metadata = { finalizers: null, annotations: { [ANNOTATIONS.record]: null } };
  await management.patch(ControlPlanes, (await served.controlPlane()).metadata, { metadata });
}

/** Leaves the management cluster as it was before the gate was on. */
async function restoreToEarlier(served, policy) {
  await operator.stop();
  await dropRecord(served);
  await deleteBackups();
  for (const kind of [Deployments, Secrets]) await management.delete(kind, served.karpenterRef);
  const { name } = served.tenant;
  await setPolicy(sandbox, name, { ...policy, selector: { matchLabels: { name } } });
  await restartOperator();
}

async function expectDeletedWithoutLeak(served) {
  await served.tenant.delete();
  await expect.poll(() => served.tenant.exists()).toBe(false);
  expect([served.instances(), await backups()]).toEqual([[], []]);
}

afterEach(async () => {
  await operator.stop();
  await deleteBackups();
  // No namespace controller runs here, and a Karpenter that stayed would act on the next cluster's claims.
  for (const { metadata } of await management.list(Deployments, WholeObject))
    await management.delete(Deployments, metadata);
});

test('a new cluster with the name of one that was removed by force does not save its machines', async () => {
  const served = await clusterWithNode('reborn', '10m');
  await cutOffGuest(served);
  await served.tenant.delete();
  await expect.poll(async () => (await served.controlPlane()).metadata.deletionTimestamp).toBeDefined();
  await operator.stop();
  await removeByForce(HostedClusters, served.tenant.ref);
  const namesake = withDefaults({ name: 'reborn', infraID: 'reborn-2' });
  await management.create(hostedCluster(namesake, 'https://oidc.sandbox.invalid/reborn-2'));
  const tags = { 'kubernetes.io/cluster/reborn-2': 'owned', 'karpenter.sh/nodepool': 'x' };
  const newcomer = sandbox.cloud.launch({ tags });

  await restartOperator('10m');
  await expect.poll(() => served.instances()).toEqual([]);
  await expect.poll(() => served.controlPlane()).toBeUndefined();
  expect(newcomer.state).toBe('running');
});

test('machines are ended although our finalizer was taken off in the middle of a deletion', async () => {
  const served = await clusterWithNode('stripped', '10m');
  await cutOffGuest(served);
  await served.tenant.delete();
  await served.inPhase('Deleting', 'Deleting');
  await expect.poll(() => record(served)).toContain('deletedAt');
  await removeByForce(ControlPlanes, (await served.controlPlane()).metadata);
  await expect.poll(() => served.instances()).toEqual([]);
});

test('a cluster that vanishes unseen keeps its machines, and an Event and an alert name them', async () => {
  const served = await clusterWithNode('vanished');
  const [id] = served.instances();
  await operator.stop();
  await dropRecord(served);
  await served.tenant.delete();
  await expect.poll(() => served.tenant.exists()).toBe(false);

  await restartOperator();
  await expect.poll(alerts).toEqual([expect.stringContaining(id)]);
  expect(await machinesLeft(sandbox, 'vanished')).toEqual([expect.stringContaining(id)]);
  expect(served.instances()).toEqual([id]);

  sandbox.cloud.terminate(id);
  await expect.poll(() => served.instances()).toEqual([]);
  await restartOperator();
  await expect.poll(backups).toEqual([]);
  expect(await alerts()).toEqual([]);
});

test('a record that has started no Karpenter does not spare the machines of an earlier one', async () => {
  const served = await clusterWithNode('released');
  const stray = sandbox.cloud.launch({ tags: sandbox.cloud.instances.get(served.instances()[0]).tags });
  expect(await sandbox.cli(['release', served.tenant.key])).toMatchObject({ code: 0 });
  expect(await served.shows('Ready', 'StartHeld')).toContain(stray.id);
  expect(JSON.parse(await record(served)).karpenter).toBeUndefined();
  await cutOffGuest(served);
  await served.shows('GuestReady', 'ControlPlaneNotReady');
  await expectDeletedWithoutLeak(served);
});

test("the cloud token outlives the control plane's namespace", async () => {
  const served = await clusterWithNode('homeless');
  await operator.stop();
  // As the namespace controller would, which this sandbox does not run.
  await management.delete(Namespaces, { name: served.tenant.controlPlaneNamespace });
  await cutOffGuest(served);
  for (const kind of [Deployments, Secrets]) await management.delete(kind, served.karpenterRef);
  await management.delete(ControlPlanes, (await served.controlPlane()).metadata);

  await restartOperator();
  await expect.poll(() => served.controlPlane()).toBeUndefined();
  expect(served.instances()).toEqual([]);
});

test('a record that is deleted from a paused cluster comes back, though its policy is gone', async () => {
  const served = await clusterWithNode('erased');
  await deletePolicy(sandbox, 'erased');
  await served.inPhase('Paused', 'NodesRetained');
  const before = JSON.parse(await record(served));
  await dropRecord(served);
  await expect.poll(async () => JSON.parse((await record(served)) ?? '{}')).toEqual(before);
  await expectDeletedWithoutLeak(served);
});

test('after a restore to before the gate was on, the nodes are found, kept, and ended with the cluster', async () => {
  const served = await clusterWithNode('restored');
  await restoreToEarlier(served, { ...ON, featureGates: { Autoprovision: false }, whenDisabled: 'Drain' });
  await served.inPhase('Paused', 'NodesRetained');
  expect(await served.claims()).toMatchObject([{ deleting: false }]);
  expect(await served.deployment()).toBeUndefined();
  await expectDeletedWithoutLeak(served);
});

test('if no source has a role after that restore, the machines are named until one has', async () => {
  const served = await clusterWithNode('roleless');
  const [id] = served.instances();
  await restoreToEarlier(served, {});
  await expect.poll(alerts).toEqual([expect.stringContaining(id)]);
  expect(await machinesLeft(sandbox, 'roleless')).toEqual([expect.stringContaining('aws.roleARN')]);

  await served.override({ aws: ON.aws });
  await served.inPhase('Paused', 'NodesRetained');
  await expect.poll(alerts).toEqual([]);
  await expectDeletedWithoutLeak(served);
});

test('a release that could not reach the guest is not mistaken for a restore', async () => {
  const served = await clusterWithNode('left-alone');
  const kubeconfig = { namespace: served.tenant.controlPlaneNamespace, name: 'admin-kubeconfig' };
  const { data } = await management.get(Secrets, kubeconfig, WholeObject);
  await served.override({ featureGates: { Autoprovision: false } });
  await served.inPhase('Paused', 'NodesRetained');
  await operator.stop();
  await cutOffGuest(served);
  expect(await sandbox.cli(['release', served.tenant.key])).toMatchObject({ code: 0 });
  await management.create({ apiVersion: 'v1', kind: 'Secret', metadata: kubeconfig, data });

  operator = await sandbox.startOperator({ args: ['--log-level=debug', '--leader-elect=false'] });
  await expect.poll(() => operator.logs()).toMatch(/left-alone.*finished a pass/);
  expect([await record(served), await backups()]).toEqual([undefined, []]);
});

test("a release that does not know the operator's namespace is not undone from the backup", async () => {
  const served = await clusterWithNode('elsewhere');
  await served.override({ featureGates: { Autoprovision: false } });
  await served.inPhase('Paused', 'NodesRetained');
  await operator.stop();
  expect(await sandbox.cli(['release', served.tenant.key, '--namespace=default'])).toMatchObject({ code: 0 });
  expect(await backups()).toHaveLength(1);

  await restartOperator();
  await expect.poll(backups).toEqual([]);
  expect([await record(served), served.instances().length]).toEqual([undefined, 1]);
});

test('a machine that stays live after every terminate call is named, and the cluster is let go', async () => {
  const served = await clusterWithNode('undying');
  const undying = sandbox.cloud.launch({ tags: sandbox.cloud.instances.get(served.instances()[0]).tags });
  Object.defineProperty(undying, 'state', { get: () => 'running', set: () => undefined });
  await served.tenant.delete();
  await expect.poll(() => served.tenant.exists()).toBe(false);
  expect(await machinesLeft(sandbox, 'undying')).toEqual([expect.stringContaining(undying.id)]);
  expect(await alerts()).toEqual([expect.stringContaining(undying.id)]);
  expect(await management.get(Secrets, served.karpenterRef, WholeObject)).toBeUndefined();
});
