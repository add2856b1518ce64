// Cluster API's own controllers, webhooks and CRDs, upstream's Karpenter, moto and SeaweedFS.
import { createHash, X509Certificate } from 'node:crypto';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import * as z from 'zod';
import { ShimMachinePools } from '../../src/api/shim-pool.ts';
import { S3Store } from '../../src/bootstrap/stores/s3.ts';
import { manifest, Namespaces, Nodes, Pods, Secrets } from '../../src/kube/objects/resources.ts';
import { RealControllers } from '../../src/sandbox/real/cluster-api.ts';
import { RealKarpenter } from '../../src/sandbox/real/karpenter.ts';
import { Sandbox } from '../../src/sandbox/sandbox.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { Authority } from '../../src/sandbox/servers/pki.ts';
import {
  Clusters,
  ControlPlanes,
  KubeadmConfigs,
  MachinePools,
} from '../../src/sandbox/stand-ins/cluster-api/api.ts';
import { ClusterApi } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { CLOUD_INIT_JOIN, IGNITION_JOIN } from '../../src/sandbox/stand-ins/cluster-api/worker-data.ts';
import { systemClock } from '../../src/util/clock.ts';
import { base64 } from '../../src/util/schemas.ts';
import { ClusterAdmin } from '../support/cluster-api.ts';
import { noise } from '../support/kubeadm-data.ts';
import {
  readCloudInit,
  runIgnition,
  unpackReaders,
  validateIgnition,
  validateKubeadm,
} from './bootstrap/readers.ts';
import { startS3Server } from './bootstrap/s3-server.ts';
import { Guest } from './karpenter/guest.ts';
import { Policies, Rig } from './karpenter/rig.ts';

const HOUR = 3600_000;
const LARGE = noise(40_000);
const INSTANCE_DATA = {
  v1: { availability_zone: 'us-east-1a', instance_id: 'i-1' },
  ds: { meta_data: { local_hostname: 'ip-1.ec2.internal ip-1.example' } },
};

const rig = new Rig();
let controllers, capi, s3, tenant, admin, guest, management;

beforeAll(async () => {
  rig.sandbox = await Sandbox.start();
  management = rig.sandbox.management;
  const cluster = await ClusterApi.startGuest(rig.sandbox, 'demo');
  [controllers, rig.real, s3] = await Promise.all([
    RealControllers.start(management, [cluster]),
    RealKarpenter.plugInto(rig.sandbox),
    startS3Server(),
    unpackReaders(),
  ]);
  capi = await ClusterApi.plugInto(rig.sandbox, controllers);
  await rig.startOperator();
  tenant = await capi.add(cluster);
  admin = new ClusterAdmin(rig.sandbox, tenant);
  guest = new Guest(rig, tenant);
  rig.guests.push(guest);
  // The first run builds Cluster API and Karpenter.
}, 40 * 60_000);

afterEach(async ({ task }) => {
  if (task.result?.state !== 'fail') return;
  const errors = controllers.programs.flatMap((program) => program.logs().match(/^E.*/gm)?.slice(-8) ?? []);
  console.error(rig.diagnosis(), errors.join('\n'), await admin.condition('Ready'));
});

afterAll(async () => {
  await Promise.all([capi?.close(), s3?.stop()]);
  await rig.close();
});

const reason = async (type = 'Ready') => (await admin.condition(type))?.reason;
const userData = () => guest.nodeClass()?.spec.userData;
const bucket = () => `${s3.origin}/private`;
const payloads = () =>
  new S3Store({
    url: bucket(),
    region: 'us-east-1',
    clock: systemClock,
    ...s3.keys,
    prefix: `${tenant.key}/`,
  }).list();
const cloudInitJoin = async () =>
  parse((await readCloudInit(userData(), INSTANCE_DATA)).files[CLOUD_INIT_JOIN].content);

async function changed(cause: () => Promise<unknown>) {
  const before = userData();
  await cause();
  await expect.poll(userData).not.toBe(before);
  return userData();
}

async function expectRotationKeepsNodes() {
  const instances = await guest.instanceIDs();
  guest.drifted.clear();
  await guest.rotationDone(await changed(() => admin.ageTokens(HOUR)));
  await guest.checkDrift();
  expect([...guest.drifted]).toEqual([]);
  expect(await guest.instanceIDs()).toEqual(instances);
}

test('Cluster API takes the shim, and makes no token of its own', async () => {
  await admin.applyPolicy();
  await expect.poll(reason).toBe('AsExpected');
  guest.watch();
  const states = async () =>
    (await admin.objects(MachinePools)).map(({ spec, status }) => [spec.replicas, status?.phase]);
  await expect.poll(states).toEqual([
    [0, 'Running'],
    [0, 'Running'],
  ]);
  const [token, ...others] = await admin.tokens();
  expect(others).toEqual([]);
  expect(Date.parse(atob(token.data.expiration)) - Date.now()).toBeGreaterThan(11 * HOUR);
});

test("cloud-init and kubeadm read Cluster API's data as that of a Karpenter node", async () => {
  await expect.poll(userData).toBeDefined();
  const { files } = await readCloudInit(userData(), INSTANCE_DATA);
  expect(await validateKubeadm(files[CLOUD_INIT_JOIN].content)).toBe('ok\n');
  expect((await cloudInitJoin()).nodeRegistration).toMatchObject({
    name: 'ip-1.ec2.internal',
    taints: [{ key: 'karpenter.sh/unregistered', value: 'true', effect: 'NoExecute' }],
    kubeletExtraArgs: [{ name: 'provider-id', value: 'aws:///us-east-1a/i-1' }],
  });
});

test('a pending pod gets a node', async () => {
  await guest.addPool('default', { disruption: { budgets: [{ nodes: '0' }] } });
  const [claim] = await guest.addNodes('default', 1);
  const { nodeName, providerID } = claim.status;
  await expect
    .poll(async () => (await guest.client.list(Pods, z.any())).map(({ spec }) => spec.nodeName))
    .toEqual([nodeName]);
  expect((await guest.get(Nodes, nodeName)).spec).toEqual({ providerID });
  const { id } = await guest.instanceOf(claim);
  await expect.poll(() => rig.sandbox.machines.get(id).stage).toBe('joined');
  expect(guest.refusals()).toEqual([]);
});

test('a new token replaces no node, and Cluster API still makes none', async () => {
  await expectRotationKeepsNodes();
  const { token } = (await cloudInitJoin()).discovery.bootstrapToken;
  const [config] = await admin.objects(KubeadmConfigs);
  expect(config.spec.joinConfiguration.discovery.bootstrapToken.token).toBe(token);
  expect(await admin.tokens()).toHaveLength(2);
});

test('a restarted operator changes nothing', async () => {
  const since = async () =>
    (await management.writes({ userAgent: 'autoprovision' })).filter(({ resource }) => resource !== 'leases')
      .length;
  await expect.poll(reason).toBe('AsExpected');
  const [before, writes] = [userData(), await since()];
  await rig.startOperator('--log-level=debug');
  await expect.poll(() => rig.operator.logs()).toContain('finished a pass');
  expect([userData(), await since()]).toEqual([before, writes]);
});

test('a shim whose Secret is deleted is made again, with the same userdata', async () => {
  const before = userData();
  const [{ metadata }] = await admin.objects(KubeadmConfigs);
  await management.client.delete(Secrets, metadata);
  await expect.poll(() => management.client.get(Secrets, metadata, z.any())).toBeDefined();
  await expect.poll(reason).toBe('AsExpected');
  expect(userData()).toBe(before);
});

test('status, plan and iam report on the Cluster', async () => {
  const cli = async (args, stdin?) => {
    const { code, stdout, stderr } = await rig.sandbox.cli(args, { stdin });
    expect(code, stderr).toBe(0);
    return stdout;
  };
  expect(await cli(['status', tenant.key])).toContain(guest.claims()[0].metadata.name);
  const spec = { priority: 1, aws: { imageIDs: ['ami-0123'] } };
  const plan = await cli(
    ['plan', '-f', '-'],
    JSON.stringify(manifest(Policies, { name: 'images' }, { spec })),
  );
  expect(plan).toMatch(/clusters\/demo.*replace/s);
  await admin.applyPolicy({ aws: { ...tenant.aws, issuerURL: 'https://issuer.example' } });
  expect(await cli(['iam', tenant.key])).toContain('sts.amazonaws.com');
});

test('release lets go and ends no machine, and the operator then takes the node back', async () => {
  const instances = await guest.instanceIDs();
  await rig.operator.kill();
  const { code, stdout } = await rig.sandbox.cli(['release', tenant.key]);
  expect([code, stdout]).toEqual([0, expect.stringContaining('released, leaving 1 node')]);
  await expect.poll(() => admin.objects(MachinePools)).toEqual([]);
  expect(await admin.tokens()).toEqual([]);

  await guest.rotationDone(await changed(() => rig.startOperator()));
  await expect.poll(reason).toBe('AsExpected');
  await guest.checkDrift();
  expect([await guest.instanceIDs(), [...guest.drifted]]).toEqual([instances, []]);
});

test('a change of endpoint or CA reaches new nodes, and drifts the old', async () => {
  await changed(() => admin.patchCluster({ controlPlaneEndpoint: { host: 'localhost' } }));
  expect((await cloudInitJoin()).discovery.bootstrapToken.apiServerEndpoint).toMatch(/^localhost:\d+$/);
  await expect.poll(() => [...guest.drifted.values()]).toEqual(['NodeClassDrift']);
  await changed(() => admin.patchCluster({ controlPlaneEndpoint: { host: '127.0.0.1' } }));

  const { cert } = await Authority.create('next');
  const data = { 'tls.crt': base64(tenant.guest.authority.cert.trim() + '\n' + cert) };
  await changed(() => management.client.patch(Secrets, { ...tenant.ref, name: 'demo-ca' }, { data }));
  const key = new X509Certificate(cert).publicKey.export({ type: 'spki', format: 'der' });
  const { caCertHashes } = (await cloudInitJoin()).discovery.bootstrapToken;
  expect(caCertHashes).toContain(`sha256:${createHash('sha256').update(key).digest('hex')}`);
  await expect.poll(async () => (await admin.objects(MachinePools)).length).toBe(2);
});

test("Cluster API's Ignition 2.3, too large for EC2, boots from the store", async () => {
  const before = userData();
  await management.apply([
    manifest(Secrets, { ...tenant.ref, name: 'large' }, { stringData: { file: LARGE } }),
  ]);
  await admin.patchTemplate({
    format: 'ignition',
    files: [
      { path: '/etc/large', contentFrom: { secret: { name: 'large', key: 'file' } }, permissions: '0600' },
    ],
  });
  await expect.poll(() => reason('ShimReady')).toBe('UserDataTooLarge');
  expect(userData()).toBe(before);

  await management.apply([
    manifest(Secrets, { ...OPERATOR_ACCOUNT, name: 'store' }, { stringData: s3.keys }),
  ]);
  const pointer = await changed(() =>
    admin.applyPolicy({ payloadStore: { url: bucket(), secret: 'store' } }),
  );
  expect(pointer.length).toBeLessThan(2000);
  expect(await validateIgnition(pointer)).toBe('');
  const read = await runIgnition(pointer);
  expect(read('/etc/large')).toEqual({ content: `${LARGE}\n`, mode: 0o600 });
  expect(read('/etc/kubeadm.sh')).toMatchObject({
    content: expect.stringContaining('kubeadm join'),
    mode: 0o700,
  });
  expect(parse(read(IGNITION_JOIN).content).nodeRegistration.name).toBe('@EC2_NODE_NAME@');

  await guest.classObserved();
  await guest.addPool('stored');
  await guest.addNodes('stored', 1);
});

test('a renewed link replaces no node', async () => {
  const instances = await guest.instanceIDs();
  const [{ metadata }] = guest.claims('stored');
  const stored = () => guest.nodeClass('stored').spec.userData;
  const before = stored();
  await admin.ageTokens(HOUR);
  await expect.poll(stored).not.toBe(before);
  await guest.rotationDone(stored(), 'stored');
  await guest.checkDrift();
  expect(guest.drifted.has(metadata.name)).toBe(false);
  expect(await guest.instanceIDs()).toEqual(instances);
  expect((await runIgnition(stored()))('/etc/large')).toBeDefined();
  expect(await payloads()).toHaveLength(2);
});

test('deletion waits for the machines, and leaves no machine, payload or namespace', async () => {
  const controlPlanes = [];
  rig.sandbox.cloud.on('terminate', () =>
    controlPlanes.push(management.client.get(ControlPlanes, tenant.ref, z.any())),
  );
  await management.client.delete(Clusters, tenant.ref);
  await expect.poll(() => management.client.get(Clusters, tenant.ref, z.any())).toBeUndefined();
  expect((await Promise.all(controlPlanes)).map(Boolean)).toEqual([true, true]);
  expect([await guest.instances(), await payloads()]).toEqual([[], []]);
  for (const kind of [KubeadmConfigs, ShimMachinePools]) {
    await expect.poll(() => management.client.list(kind, z.any())).toEqual([]);
  }
  await expect
    .poll(() => management.client.get(Namespaces, { name: tenant.controlPlaneNamespace }, z.any()))
    .toBeUndefined();
});
