import { expect, test } from 'vitest';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { Events, manifest, resource } from '../../src/kube/objects/resources.ts';
import { ControlPlanes, HostedClusters } from '../../src/platforms/hypershift/objects.ts';
import { useSandbox } from '../support/sandbox.ts';
import { deletePolicy, ON, Served } from '../support/served.ts';
import { addClusterWithNodes, useSharedGuest } from '../support/shared-guest.ts';

const sandbox = await useSandbox({ controllers: false });
const management = sandbox.management.client;
const guest = await useSharedGuest(sandbox);

const PATIENT = ['--deletion-timeout=10m'];
const IMPATIENT = ['--deletion-timeout=1s'];
let operator;

async function restartOperator(args) {
  await operator?.stop();
  operator = await sandbox.startOperator({ args });
}

const clusterWithNodes = (name, count) => addClusterWithNodes(sandbox, guest, name, count);

async function expectDeletedWithoutLeak(served) {
  await expect.poll(() => served.tenant.exists()).toBe(false);
  expect(served.instances()).toEqual([]);
}

test('a cluster that is paused, whose policy is gone and whose PDB never allows, leaves no instance', async () => {
  await restartOperator(PATIENT);
  const served = await clusterWithNodes('stubborn', 2);
  const spec = { maxUnavailable: 0, selector: { matchLabels: { load: 'yes' } } };
  await guest.apply([
    manifest(resource('policy/v1', 'PodDisruptionBudget'), { namespace: 'default', name: 'never' }, { spec }),
  ]);
  await deletePolicy(sandbox, 'stubborn');
  await served.override({ suspend: true });
  await served.inPhase('Paused', 'Suspended');
  await restartOperator(PATIENT);

  await served.tenant.delete();
  await expectDeletedWithoutLeak(served);
  // It was Karpenter that ended them.
  expect(sandbox.cloud.callCount('TerminateInstances')).toBe(0);
});

test('a machine that has no claim, and that the cloud shows only seconds later, is ended too', async () => {
  await restartOperator(IMPATIENT);
  const served = await clusterWithNodes('relaunched');
  const { tags, account } = sandbox.cloud.instances.get(served.instances()[0]);
  sandbox.cloud.launch({ tags, account, visibleAt: Date.now() + 8000 });
  await served.tenant.delete();
  await expectDeletedWithoutLeak(served);
});

test("deletion under the platform's pause ends nothing until the pause does", async () => {
  const served = await clusterWithNodes('migrating');
  await served.tenant.patch({ spec: { pausedUntil: 'true' } });
  await served.shows('Ready', 'PlatformPaused');
  await served.tenant.delete();
  await expect.poll(async () => (await served.controlPlane()).metadata.deletionTimestamp).toBeDefined();
  await restartOperator([...IMPATIENT, '--log-level=debug']);
  await expect.poll(() => operator.logs()).toMatch(/migrating.*"hold"/);
  expect(served.instances()).toHaveLength(1);

  await served.tenant.patch({ spec: { pausedUntil: null } });
  await expectDeletedWithoutLeak(served);
});

test('a cluster whose HostedCluster was removed by force is still finished', async () => {
  const served = await clusterWithNodes('forced');
  await operator.stop();
  await served.tenant.delete();
  await expect.poll(async () => (await served.controlPlane()).metadata.deletionTimestamp).toBeDefined();
  await management.patch(HostedClusters, served.tenant.ref, { metadata: { finalizers: null } });
  await restartOperator(IMPATIENT);
  await expect.poll(() => served.controlPlane()).toBeUndefined();
  expect(served.instances()).toEqual([]);
});

test('a cluster whose Karpenter never started is not held up by its broken role', async () => {
  const served = await Served.add(sandbox, { name: 'roleless', guest, role: false, infraID: 'roleless' });
  await guest.kubectl(['delete', 'nodeclaims', '--all', '--wait=false']);
  await served.override(ON);
  await served.shows('CloudReady', 'CloudCallFailed');
  await served.tenant.delete();
  await expectDeletedWithoutLeak(served);
});

test('if the cloud refuses to end them too, the instances are named and the cluster is let go', async () => {
  const served = await clusterWithNodes('refused');
  const { id } = sandbox.cloud.launch({ tags: sandbox.cloud.instances.get(served.instances()[0]).tags });
  const callsBefore = sandbox.cloud.callCount('TerminateInstances');
  sandbox.cloud.fail('TerminateInstances');
  await served.tenant.delete();
  await expect.poll(() => served.tenant.exists()).toBe(false);
  const events = await management.list(Events, WholeObject, {
    fieldSelector: 'reason=MachinesLeft,involvedObject.name=refused',
  });
  expect(events.map(({ message }) => message)).toEqual([expect.stringContaining(id)]);
  // A batch and its one instance, a few times over: refusals are retried with backoff.
  expect(sandbox.cloud.callCount('TerminateInstances') - callsBefore).toBeLessThan(30);
  sandbox.cloud.recover();
});

test('where a restored copy shares the infraID, both stand down and nothing is ended by tag', async () => {
  const served = await clusterWithNodes('original');
  const copy = await Served.add(sandbox, { name: 'copy', infraID: served.tenant.infraID, guest: false });
  const record = (await served.controlPlane()).metadata.annotations[ANNOTATIONS.record];
  await management.patch(ControlPlanes, (await copy.controlPlane()).metadata, {
    metadata: { annotations: { [ANNOTATIONS.record]: record } },
  });
  await served.inPhase('Pending', 'Conflict');
  expect(await served.replicas()).toBe(0);

  await served.tenant.delete();
  await expect.poll(() => served.tenant.exists()).toBe(false);
  expect(served.instances()).toHaveLength(1);
  const events = await management.list(Events, WholeObject, {
    fieldSelector: 'reason=MachinesLeft,involvedObject.name=original',
  });
  expect(events.map(({ message }) => message)).toEqual([expect.stringContaining(served.instances()[0])]);
});

test("with the guest's API dead, the operator ends the instances that carry both tags, and no others", async () => {
  const served = await clusterWithNodes('dead', 2);
  const clusterTag = { [`kubernetes.io/cluster/${served.tenant.infraID}`]: 'owned' };
  const worker = sandbox.cloud.launch({ tags: clusterTag });
  const neighbour = sandbox.cloud.launch({
    tags: { 'kubernetes.io/cluster/next-door': 'owned', 'karpenter.sh/nodepool': 'x' },
  });
  await guest.stop();
  await restartOperator(IMPATIENT);

  await served.tenant.delete();
  await expect.poll(() => served.tenant.exists()).toBe(false);
  expect(served.instances()).toEqual([worker.id]);
  expect(neighbour.state).toBe('running');
});
