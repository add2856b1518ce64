// Which Cluster a record is of, when Clusters are moved, restored, and created again under an old name.
import { afterAll, expect, test } from 'vitest';
import * as z from 'zod';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { manifest, Namespaces } from '../../src/kube/objects/resources.ts';
import { Clusters, MachinePools } from '../../src/sandbox/stand-ins/cluster-api/api.ts';
import { ClusterApi } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { ClusterAdmin } from '../support/cluster-api.ts';
import { useSandbox } from '../support/sandbox.ts';
import { deletePolicy } from '../support/served.ts';
import { machinesLeft } from '../support/shared-guest.ts';

const sandbox = await useSandbox();
const management = sandbox.management.client;
const [first, second, capi] = await Promise.all([
  ClusterApi.startGuest(sandbox, 'demo'),
  ClusterApi.startGuest(sandbox, 'other'),
  ClusterApi.plugInto(sandbox),
]);
afterAll(async () => {
  await capi.close();
  await Promise.all([first.close(), second.close()]);
});
await sandbox.startOperator({ args: ['--leader-elect=false', '--deletion-timeout=5s'] });

let tenant = await capi.add(first, { keepGuest: true });
const admin = () => new ClusterAdmin(sandbox, tenant);
const reason = async () => (await admin().condition('Ready'))?.reason;
const instances = ({ infraID }) => sandbox.cloud.instancesOf(infraID).map(({ id }) => id);
const cluster = () => management.get(Clusters, tenant.ref, z.any());
const home = () => management.get(Namespaces, { name: tenant.controlPlaneNamespace }, z.any());
const record = async () => JSON.parse((await home())?.metadata.annotations[ANNOTATIONS.record] ?? '{}');

async function addNode() {
  await admin().applyPolicy();
  await expect.poll(reason, { timeout: 60_000 }).toBe('AsExpected');
  await tenant.guest.apply([nodePool(), pod('web')]);
  await expect.poll(() => instances(tenant).map((id) => sandbox.machines.get(id)?.stage)).toEqual(['joined']);
}

/** As `clusterctl move` does. Resolves to the Cluster's spec. */
async function moveAway() {
  const { spec } = await cluster();
  await admin().patchCluster({ paused: true });
  await expect.poll(reason).toBe('PlatformPaused');
  for (const { metadata } of [...(await admin().objects(MachinePools)), await cluster()]) {
    const kind = metadata.name === tenant.ref.name ? Clusters : MachinePools;
    await management.delete(kind, metadata);
    await ignoring([404], management.patch(kind, metadata, { metadata: { finalizers: null } }));
  }
  await management.delete(Autoprovisioners, tenant.ref);
  await expect.poll(() => sandbox.workloads.isRunning(tenant.controlPlaneNamespace)).toBe(false);
  return spec;
}

test('a Cluster that comes back with a new uid, and its endpoint and CA, keeps its record and its node', async () => {
  await addNode();
  const [before, machines] = [await record(), instances(tenant)];
  const spec = await moveAway();
  await management.create(manifest(Clusters, tenant.ref, { spec }));
  await expect.poll(reason).toBe('AsExpected');
  expect(await record()).toEqual({ ...before, uid: (await cluster()).metadata.uid });
  expect(instances(tenant)).toEqual(machines);
});

test("a new Cluster with a moved one's name inherits nothing, and its deletion ends only its own machine", async () => {
  const moved = tenant;
  const machines = instances(moved);
  await moveAway();
  tenant = await capi.add(Object.assign(second, { name: 'demo' }), { keepGuest: true });
  await addNode();
  expect((await record()).infraID).toBe(tenant.infraID);
  await expect.poll(() => machinesLeft(sandbox, 'demo')).toEqual([expect.stringContaining(machines[0])]);
  expect(instances(moved)).toEqual(machines);
});

test("a paused Cluster whose Karpenter's namespace was deleted leaves no machine, and no other Cluster loses one", async () => {
  const others = [...sandbox.cloud.instances.keys()].filter((id) => !instances(tenant).includes(id));
  await deletePolicy(sandbox, tenant.ref.namespace);
  await expect.poll(reason).toBe('NodesRetained');
  const { uid } = (await home()).metadata;
  await management.delete(Namespaces, { name: tenant.controlPlaneNamespace });
  await expect.poll(async () => (await home())?.metadata.uid).not.toBe(uid);

  await management.delete(Clusters, tenant.ref);
  await expect.poll(cluster).toBeUndefined();
  expect(instances(tenant)).toEqual([]);
  expect(others.map((id) => sandbox.cloud.instances.get(id).state)).toEqual(['running']);
});
