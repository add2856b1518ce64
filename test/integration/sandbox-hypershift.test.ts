// The ways in which HyperShift leaves a NodePool without working userdata. The stand-in must have every one of them.
import { expect, onTestFinished, test } from 'vitest';
import * as z from 'zod';
import { findCondition } from '../../src/kube/objects/metadata.ts';
import { ConfigMaps, manifest, resource, Secrets } from '../../src/kube/objects/resources.ts';
import {
  HostedClusters,
  HostedNodePools,
  HS,
  MachineDeployments,
} from '../../src/sandbox/stand-ins/hypershift/api.ts';
import { releaseImage } from '../../src/sandbox/stand-ins/hypershift/validation.ts';
import { fetchPayload } from '../../src/sandbox/stand-ins/ignition.ts';
import { useSandbox } from '../support/sandbox.ts';

const sandbox = await useSandbox({ controllers: false });
const { client } = sandbox.management;
const proxy = { httpsProxy: 'http://proxy.example' };
const tenant = await sandbox.addHostedCluster({ name: 'demo', multiArch: true, proxy });
const namespace = tenant.controlPlaneNamespace;

const ref = (name) => ({ namespace: 'clusters', name });
const config = JSON.stringify({ apiVersion: 'v1', kind: 'MachineConfig', metadata: { name: 'a' } });
const answer = (userData) =>
  fetchPayload(userData).then(
    () => 'served',
    ({ message }) => message.slice(-3),
  );

async function addPool(name, arch = 'amd64') {
  const spec = {
    clusterName: 'demo',
    replicas: 0,
    arch,
    release: { image: releaseImage('4.21.0') },
    management: { upgradeType: 'Replace' },
    config: [{ name }],
    platform: { type: 'AWS', aws: { instanceType: 'm6i.large', subnet: { id: tenant.settings.subnetID } } },
  };
  await client.apply(manifest(ConfigMaps, ref(name), { data: { config } }));
  await client.apply(manifest(HostedNodePools, ref(name), { spec }));
  return tenant.userData(name);
}

async function statusOf(pool, type) {
  const { status } = await client.get(HostedNodePools, ref(pool), z.any());
  return findCondition(status?.conditions ?? [], type)?.status;
}

async function tokenSecretOf(pool) {
  const secrets = await client.list(Secrets, z.any(), { namespace });
  return secrets.find(({ metadata }) => metadata.name.startsWith(`token-${pool}-`));
}

test('MachineDeployments are served as v1beta1 only while the conversion webhook is up', async () => {
  await tenant.userData();
  const Older = resource('cluster.x-k8s.io/v1beta1', 'MachineDeployment');
  const templateRef = async (kind) =>
    (await client.get(kind, { namespace, name: 'demo-workers' }, z.any())).spec.template.spec
      .infrastructureRef;
  expect(await templateRef(Older)).toHaveProperty('apiVersion');

  sandbox.hypershift.conversion.isDown = true;
  onTestFinished(() => void (sandbox.hypershift.conversion.isDown = false));
  await expect(templateRef(Older)).rejects.toThrow('conversion webhook');
  expect(await templateRef(MachineDeployments)).toHaveProperty('apiGroup');
});

test('a pool without machines is neither ready nor healthy', async () => {
  await expect.poll(() => statusOf('demo-workers', 'AllMachinesReady')).toBe('False');
  await expect.poll(() => statusOf('demo-workers', 'AllNodesHealthy')).toBe('False');
});

test("a deleted ConfigMap is a reconcile error, and leaves the pool's token two hours", async () => {
  const userData = await addPool('broken');
  await client.delete(ConfigMaps, ref('broken'));
  await expect.poll(() => tenant.reconcileErrors()).toContain('broken: ConfigMap "broken" not found');
  const hoursLeft = async () => {
    const { annotations } = (await tokenSecretOf('broken')).metadata;
    return (Date.parse(annotations[`${HS}/ignition-token-expiration-timestamp`]) - Date.now()) / 3600_000;
  };
  await expect.poll(hoursLeft).toBeCloseTo(2, 1);
  expect(await answer(userData)).toBe('served');

  await tenant.expireRetiredTokens();
  expect(await answer(userData)).toBe('511');
  expect(await tokenSecretOf('broken')).toBeUndefined();
});

test('deleting a pool revokes its token at once', async () => {
  const userData = await addPool('brief');
  await client.delete(HostedNodePools, ref('brief'));
  await expect.poll(() => answer(userData)).toBe('511');
});

test('a pull secret that changed in place breaks payloads at a restart, until their Secrets are deleted', async () => {
  const userData = await addPool('pulling');
  await tenant.restartIgnitionServer();
  await tenant.changePullSecret();
  expect(await answer(userData)).toBe('served');
  await tenant.restartIgnitionServer();
  expect(await answer(userData)).toBe('511');

  await client.delete(Secrets, (await tokenSecretOf('pulling')).metadata);
  await expect.poll(async () => answer(await tenant.userData('pulling'))).toBe('served');
  expect(await answer(userData)).toBe('511');
});

test('a region can lack the image of one architecture', async () => {
  await addPool('arm', 'arm64');
  await tenant.removeImage('arm64');
  await expect.poll(() => statusOf('arm', 'ValidPlatformImage')).toBe('False');
  expect(await statusOf('demo-workers', 'ValidPlatformImage')).toBe('True');
  await tenant.restoreImages();
  await expect.poll(() => statusOf('arm', 'ValidPlatformImage')).toBe('True');
});

test('without payloadArch no pool is valid', async () => {
  await tenant.removePayloadArch();
  await expect.poll(() => statusOf('demo-workers', 'ValidArchPlatform')).toBe('False');
  await tenant.restorePayloadArch();
  await expect.poll(() => statusOf('demo-workers', 'ValidArchPlatform')).toBe('True');
});

test("the start of an upgrade changes payloadArch, and behind a proxy also an older pool's hash", async () => {
  const hash = async () => /"TargetConfigVersionHash","value":"(\w+)"/.exec(await tenant.userData())[1];
  const before = await hash();
  await tenant.startUpgrade('4.22.0', { multiArch: false });
  await expect
    .poll(async () => (await client.get(HostedClusters, tenant.ref, z.any())).status.payloadArch)
    .toBe('AMD64');
  await expect.poll(() => statusOf('arm', 'ValidArchPlatform')).toBe('False');
  await expect.poll(hash).not.toBe(before);
});
