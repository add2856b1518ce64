// The released version runs upstream's Karpenter and nodes on both platforms, and the working tree then takes over.
// The tests are the steps of one story, so run the whole file.
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import * as z from 'zod';
import { manifest } from '../../src/kube/objects/resources.ts';
import { RealKarpenter } from '../../src/sandbox/real/karpenter.ts';
import { ROLE_ARN_TEMPLATE, Sandbox } from '../../src/sandbox/sandbox.ts';
import { parseManifests } from '../../src/sandbox/servers/cluster.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { Clusters } from '../../src/sandbox/stand-ins/cluster-api/api.ts';
import { ClusterApi } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { NodeClasses } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { ClusterAdmin } from '../support/cluster-api.ts';
import { fitBrakes, holdRotation } from './karpenter/brakes.ts';
import { eventually, Guest } from './karpenter/guest.ts';
import { Policies, Rig } from './karpenter/rig.ts';
import { buildReleased } from './upgrade/released.ts';
import { GUEST_KINDS, MANAGEMENT_KINDS, objectKey, readStored } from './upgrade/stored.ts';

const HOUR = 3600_000;
const NODE_ROLE = 'nodes';
/** A tenant's own class. It needs a shim of its own, and Karpenter creates an instance profile for it. */
const TUNED = { role: NODE_ROLE, kubelet: { maxPods: 60, systemReserved: { cpu: '100m' } } };
const CLASSES = ['default', 'tuned'];
const OPERATOR_ARGS = ['--rotation-settle=1s'];

const PrintedRole = z.object({
  permissionPolicy: z.object({
    Statement: z.array(
      z.object({
        Effect: z.literal('Allow'),
        Action: z.array(z.string()),
        Condition: z.record(z.string(), z.record(z.string(), z.unknown())).default({}),
      }),
    ),
  }),
});

const rig = new Rig();
let released: string, capi: ClusterApi, admin: ClusterAdmin;
/** `rotating` is a second HyperShift cluster, which the upgrade catches in the middle of a token rotation. */
let hypershift: Guest, clusterApi: Guest, rotating: Guest;
/** The statements that the released `iam` printed for each cluster. */
const statements = new Map<Guest, z.infer<typeof PrintedRole>['permissionPolicy']['Statement']>();
let heldRotation, before, installation: string;

const classKey = (name: string) => objectKey(NodeClasses.kind, { name });
const settled = () => [hypershift, clusterApi];
const inEach = <T>(guests: Guest[], work: (guest: Guest) => Promise<T>) => Promise.all(guests.map(work));

beforeAll(async () => {
  [released, rig.sandbox] = await Promise.all([buildReleased(), Sandbox.start()]);
  const { sandbox } = rig;
  [rig.real, capi] = await Promise.all([RealKarpenter.plugInto(sandbox), ClusterApi.plugInto(sandbox)]);
  await rig.real.moto.addNodeRole(NODE_ROLE);
  await sandbox.install([], { binary: released });
  rig.operator = await sandbox.startOperator({ binary: released, args: OPERATOR_ARGS });

  const tenants = await Promise.all([
    // From this release on, the working tree gives the default shim another config than the released version did.
    sandbox.addHostedCluster({ name: 'hosted', version: '4.23.0' }),
    ClusterApi.startGuest(sandbox, 'kubeadm').then((guest) => capi.add(guest, { namespace: 'capi' })),
    sandbox.addHostedCluster({ name: 'rotating' }),
  ]);
  rig.guests = tenants.map((tenant) => new Guest(rig, tenant));
  [hypershift, clusterApi, rotating] = rig.guests;
  admin = new ClusterAdmin(sandbox, clusterApi.tenant);
  // The first run builds Karpenter and the released version.
}, 30 * 60_000);

afterEach(({ task }) => {
  if (task.result?.state === 'fail') console.error(rig.diagnosis());
});

afterAll(async () => {
  await capi?.close();
  await rig.close();
});

async function cli(args: string[], binary?: string) {
  const { code, stdout, stderr } = await rig.sandbox.cli(args, { binary });
  expect(code, stderr).toBe(0);
  return stdout;
}

function ready(guest: Guest) {
  return eventually(async () => expect(await guest.condition('Ready')).toMatchObject({ status: 'True' }));
}

async function addJoinedNode(guest: Guest, pool: string) {
  const [claim] = await guest.addNodes(pool, 1);
  const { id, userData } = await guest.instanceOf(claim);
  await expect.poll(() => rig.sandbox.machines.get(id).stage).toBe('joined');
  expect(userData).toBe(guest.nodeClass(pool).spec.userData);
}

async function rotate(guest: Guest) {
  const userData = (name: string) => guest.nodeClass(name).spec.userData;
  const old = CLASSES.map(userData);
  await (guest === clusterApi ? admin.ageTokens(HOUR) : guest.tenant.rotateTokens());
  for (const [index, name] of CLASSES.entries()) {
    await expect.poll(() => userData(name)).not.toBe(old[index]);
    await guest.rotationDone(userData(name), name);
  }
}

async function snapshot() {
  return {
    management: await readStored(rig.sandbox.management.client, MANAGEMENT_KINDS),
    guests: await inEach(settled(), ({ client }) => readStored(client, GUEST_KINDS)),
  };
}

/** Nothing has drifted or ended. The upgrade restarts Karpenter only on HyperShift, once, for a new label of its pod. */
async function expectUndisturbed(machines: number, { isUpgraded = true } = {}) {
  await inEach(rig.guests, async (guest) => {
    const running = () => guest.karpenters().map(({ program }) => program.running);
    await expect.poll(running).toEqual(isUpgraded && guest !== clusterApi ? [false, true] : [true]);
    await ready(guest);
    await guest.checkDrift();
    expect([...guest.drifted]).toEqual([]);
    expect(guest.claims().filter(({ metadata }) => metadata.deletionTimestamp)).toEqual([]);
    expect(guest.refusals()).toEqual([]);
  });
  // The sandbox keeps every instance that was ever launched.
  const states = [...rig.sandbox.cloud.instances.values()].map(({ state }) => state);
  expect(states).toEqual(Array(machines).fill('running'));
}

test('the released version brings up nodes, and rotates their token', async () => {
  const spec = {
    namespaces: [hypershift.tenant.namespace],
    featureGates: { Autoprovision: true },
    aws: { roleARN: ROLE_ARN_TEMPLATE },
  };
  await rig.sandbox.management.apply([manifest(Policies, { name: 'hypershift' }, { spec })]);
  await admin.applyPolicy({ aws: { ...clusterApi.tenant.aws, issuerURL: 'https://issuer.example' } });

  await inEach(rig.guests, async (guest) => {
    const printed = await cli(
      ['iam', guest.tenant.key, `--worker-role=${NODE_ROLE}`, '--output=json'],
      released,
    );
    statements.set(guest, PrintedRole.parse(JSON.parse(printed)).permissionPolicy.Statement);
    await ready(guest);
    guest.watch();
    for (const name of guest === rotating ? ['default'] : CLASSES) {
      await guest.addPool(name, { classSpec: TUNED });
      await addJoinedNode(guest, name);
    }
  });
  await rig.override(hypershift.tenant, { whenDisabled: 'Drain' });
  await Promise.all([inEach(settled(), rotate), fitBrakes(rotating)]);
  await expectUndisturbed(5, { isUpgraded: false });

  heldRotation = await holdRotation(rotating, 'after the swap');
  expect(rotating.shielded()).toHaveLength(1);
  before = await snapshot();
  const annotations = [before.management, ...before.guests]
    .flatMap((objects) => Object.values(objects))
    .flatMap((object) => Object.keys(object.annotations));
  const expected = ['record', 'cluster', 'tokens', 'shim', 'injected', 'rotation'];
  expect(annotations).toEqual(expect.arrayContaining(expected.map((name) => `autoprovision.dev/${name}`)));
});

test('the working tree takes over, and finishes a rotation that was under way', async () => {
  installation = await cli(['manifests']);
  await rig.sandbox.management.apply(installation);
  expect((await rig.operator.stop()).code).toBe(0);
  await heldRotation.release();
  rig.operator = await rig.sandbox.startOperator({ args: OPERATOR_ARGS });

  // The working tree also tells Karpenter of OpenShift's reserve, which changes each class's hash.
  const reserveOf = (guest: Guest, name?: string) => guest.nodeClass(name).spec.kubelet.systemReserved;
  await expect.poll(() => reserveOf(rotating)).toMatchObject({ cpu: '500m' });
  await rotating.rotationDone(heldRotation.userData);
  await expect.poll(() => rotating.shielded()).toEqual([]);
  await expect.poll(() => reserveOf(hypershift, 'tuned')).toMatchObject({ cpu: '100m', memory: '1Gi' });
  await hypershift.rotationDone(before.guests[0][classKey('tuned')].spec.userData, 'tuned');
  await expect
    .poll(() => hypershift.nodeClass().spec.userData)
    .not.toBe(before.guests[0][classKey('default')].spec.userData);
  await hypershift.rotationDone(await hypershift.shimUserData());
  // `Ready` may still be what the released version wrote. A class that gets its userdata shows the new one at work.
  await inEach(settled(), async (guest) => {
    await guest.cluster.apply([manifest(NodeClasses, { name: 'later' }, { spec: {} })]);
    await expect.poll(() => guest.nodeClass('later')?.spec.userData).toBe(guest.nodeClass().spec.userData);
  });
  await expectUndisturbed(5);
});

test('nothing that was stored is lost or changed', async () => {
  // These are what the swap above is meant to change.
  const [classes] = before.guests;
  for (const name of CLASSES) {
    const { annotations } = classes[classKey(name)];
    const { hash } = annotations['autoprovision.dev/rotation'];
    annotations['autoprovision.dev/rotation'] = { equivalents: expect.arrayContaining([hash]) };
  }
  const revised = classes[classKey('default')];
  revised.spec.userData = await hypershift.shimUserData();
  Object.assign(revised.annotations['autoprovision.dev/injected'], {
    content: expect.any(String),
    tokenExpiresAt: expect.any(Number),
  });
  // The built-in CRDs now let the operator narrow a NodeClaim's requirements.
  for (const { annotations } of Object.values(before.management))
    for (const record of Object.values(annotations))
      if (record.karpenter) record.karpenter.crds = expect.any(String);
  await expect.poll(snapshot).toMatchObject(before);
});

test('a rotation replaces no node, and new nodes join', async () => {
  await inEach(settled(), async (guest) => {
    await rotate(guest);
    for (const name of CLASSES) await addJoinedNode(guest, name);
  });
  await expectUndisturbed(9);
});

test('the released role may delete what Karpenter has created', async () => {
  for (const guest of settled()) {
    const { templates, profiles } = await guest.cloudResources();
    const targets = {
      'ec2:TerminateInstances': await guest.instances(),
      'ec2:DeleteLaunchTemplate': templates,
      'iam:RemoveRoleFromInstanceProfile': profiles,
      'iam:DeleteInstanceProfile': profiles,
    };
    for (const [action, resources] of Object.entries(targets)) {
      const { Condition } = statements.get(guest).find(({ Action }) => Action.includes(action));
      const required = Object.entries({ ...Condition.StringEquals, ...Condition.StringLike }).map(
        ([key, value]) => [key.replace('aws:ResourceTag/', ''), value === '*' ? expect.any(String) : value],
      );
      expect(resources, action).not.toEqual([]);
      for (const { tags } of resources) expect(tags, action).toMatchObject(Object.fromEntries(required));
    }
  }
});

test('deletion leaves nothing', async () => {
  const { client } = rig.sandbox.management;
  await Promise.all([
    hypershift.tenant.delete(),
    rotating.tenant.delete(),
    client.delete(Clusters, clusterApi.tenant.ref),
  ]);
  for (const { tenant } of [hypershift, rotating]) await expect.poll(() => tenant.exists()).toBe(false);
  await expect.poll(() => client.get(Clusters, clusterApi.tenant.ref, z.unknown())).toBeUndefined();

  const { moto, processes } = rig.real;
  expect([await moto.instances(), await moto.launchTemplates(), await moto.instanceProfiles()]).toEqual([
    [],
    [],
    [],
  ]);
  expect(processes.filter(({ program }) => program.running)).toEqual([]);
  const fleetWide = [
    ...parseManifests(installation).map(({ kind, metadata }) => objectKey(kind, metadata)),
    ...['hypershift', 'capi'].map((name) => objectKey(Policies.kind, { name })),
    objectKey('ConfigMap', { ...OPERATOR_ACCOUNT, name: 'autoprovision-upgrades' }),
    objectKey('ConfigMap', { ...OPERATOR_ACCOUNT, name: 'autoprovision-leases' }),
  ];
  const left = async () =>
    Object.keys(await readStored(client, MANAGEMENT_KINDS)).filter((key) => !fleetWide.includes(key));
  await expect.poll(left).toEqual([]);
});

test('the released role allows every action that the operator and Karpenter called', () => {
  // The operator does without these, unless the VPC has its own DHCP domain. There, no node ever joined.
  const optional = ['ec2:DescribeVpcs', 'ec2:DescribeDhcpOptions'];
  const called = [...rig.real.moto.actions].filter((action) => !optional.includes(action));
  expect(called).toEqual(expect.arrayContaining(['ec2:CreateFleet', 'iam:DeleteInstanceProfile']));
  for (const guest of rig.guests) {
    const allowed = statements.get(guest).flatMap(({ Action }) => Action);
    expect(called.filter((action) => !allowed.includes(action))).toEqual([]);
  }
});
