// The azure provider on Cluster API. Real: the operator, its bootstrap server, the Azure SDK and the API servers.
import { decodeJwt } from 'jose';
import { afterAll, expect, test } from 'vitest';
import * as z from 'zod';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { KARPENTER, UPGRADES_CONFIGMAP } from '../../src/api/names.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import {
  ConfigMaps,
  Csrs,
  Deployments,
  Events,
  manifest,
  Nodes,
  Secrets,
} from '../../src/kube/objects/resources.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { Azure } from '../../src/sandbox/stand-ins/azure/azure.ts';
import { AksNodeClasses } from '../../src/sandbox/stand-ins/azure/karpenter.ts';
import { Clusters, ControlPlanes } from '../../src/sandbox/stand-ins/cluster-api/api.ts';
import { ClusterApi, TEMPLATE } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { submitCsr } from '../../src/sandbox/stand-ins/csr.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { NodeClaims } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { idleLauncher } from '../../src/sandbox/stand-ins/workloads.ts';
import { ClusterAdmin } from '../support/cluster-api.ts';
import { useSandbox } from '../support/sandbox.ts';
import { refusesLaunch } from '../../src/karpenter/launch-policy.ts';

const sandbox = await useSandbox({ controllers: false });
const { management, workloads, machines } = sandbox;
const [azure, capi, guest] = await Promise.all([
  Azure.plugInto(sandbox),
  ClusterApi.plugInto(sandbox),
  ClusterApi.startGuest(sandbox, 'demo'),
]);
afterAll(() => Promise.all([capi.close(), azure.close()]));
const operator = await sandbox.startOperator({
  args: ['--leader-elect=false', '--deletion-timeout=5s'],
  env: azure.operatorEnv,
});
const tenant = await capi.add(guest);
const admin = new ClusterAdmin(sandbox, tenant);
const { group, settings } = azure.addAccount(tenant);
const [securityGroup] = group.securityGroups;
const karpenter = { namespace: tenant.controlPlaneNamespace, name: KARPENTER };

const applyPolicy = (more = {}) =>
  admin.applyPolicy({ provider: 'azure', aws: undefined, azure: settings, ...more });
const reason = async (type = 'Ready') => (await admin.condition(type))?.reason;
const message = async (type = 'Ready') => (await admin.condition(type))?.message;
const read = (cluster, kind, ref) => cluster.client.get(kind, ref, z.any());
const claims = () => guest.client.list(NodeClaims, z.any());
const vms = () => [...group.vms.values()];
const joined = () => vms().filter(({ name }) => machines.get(name)?.stage === 'joined');
const tagsOf = (cluster) => ({ 'karpenter.azure.com_cluster': cluster, 'karpenter.sh_nodepool': 'default' });
const served = async () => {
  const { data } = await read(management, Secrets, karpenter);
  return JSON.parse(Buffer.from(data['bootstrap.json'], 'base64').toString());
};

function tolerantPod(name) {
  const plain = pod(name);
  return { ...plain, spec: { ...plain.spec, tolerations: [{ key: 'dedicated', operator: 'Exists' }] } };
}

test('a HyperShift guest gets a condition, and nothing else', async () => {
  const hosted = await sandbox.addHostedCluster({ name: 'openshift', namespace: 'hosted', guest: false });
  const spec = {
    namespaces: ['hosted'],
    featureGates: { Autoprovision: true },
    provider: 'azure',
    azure: settings,
  };
  await management.apply([
    {
      apiVersion: 'autoprovision.dev/v1alpha1',
      kind: 'AutoprovisionPolicy',
      metadata: { name: 'hosted' },
      spec,
    },
  ]);
  await expect
    .poll(async () => (await read(management, Autoprovisioners, hosted.ref))?.status?.conditions[0].reason)
    .toBe('IgnitionUnsupported');
  expect(await management.writes({ userAgent: 'autoprovision', resource: 'nodepools' })).toEqual([]);
});

test('each trap is a condition before Karpenter ever starts', async () => {
  await applyPolicy({ azure: { ...settings, location: undefined } });
  await expect.poll(message).toBe('no policy or override sets azure.location');

  await applyPolicy({ azure: { ...settings, clientID: '33333333-3333-4333-8333-333333333333' } });
  await expect.poll(message).toContain('AADSTS700016');
  expect(await message()).not.toMatch(/Trace ID|Timestamp/);

  group.securityGroups = [];
  await applyPolicy();
  await expect.poll(reason).toBe('SecurityGroupMissing');

  group.securityGroups = [{ ...securityGroup, tags: tagsOf('other') }];
  await applyPolicy({ karpenter: { logLevel: 'debug' } });
  await expect.poll(reason).toBe('ResourceGroupShared');

  await applyPolicy({ clusterAPI: { template: TEMPLATE, version: 'v1.33.0' } });
  await expect.poll(() => reason('NodeClassesReady')).toBe('KubeletVersionMismatch');
  group.securityGroups = [securityGroup];
  await admin.patchTemplate({ format: 'ignition' });
  await expect.poll(reason).toBe('IgnitionUnsupported');
  expect(await read(management, Deployments, karpenter)).toBeUndefined();
});

test('Karpenter runs beside a bootstrap server that holds no credential', async () => {
  await admin.patchTemplate({ format: null });
  await applyPolicy();
  await expect.poll(reason).toBe('AsExpected');

  const { spec } = (await read(management, Deployments, karpenter)).spec.template;
  const [main, sidecar] = spec.containers;
  const mounted = sidecar.volumeMounts.map(({ name }) => spec.volumes.find((volume) => volume.name === name));
  expect(spec.automountServiceAccountToken).toBe(false);
  expect(mounted.map(({ secret }) => secret.items)).toEqual([
    [{ key: 'bootstrap.json', path: 'bootstrap.json' }],
  ]);
  expect(sidecar).toMatchObject({
    image: azure.operatorEnv.AUTOPROVISION_IMAGE,
    securityContext: main.securityContext,
  });
  expect(main.image).toBe('mcr.microsoft.com/aks/karpenter/controller:1.14.2');
  expect((await read(guest, AksNodeClasses, { name: 'default' })).spec).toMatchObject({
    imageFamily: 'Ubuntu',
  });
});

test('pending pods get VMs that join with their labels, taints and kubelet settings', async () => {
  const pool = nodePool({ nodeClasses: AksNodeClasses, nodeClass: 'small' });
  const taint = { key: 'dedicated', value: 'batch', effect: 'NoSchedule' };
  const startupTaint = { key: 'warming', effect: 'PreferNoSchedule' };
  pool.spec.template.metadata = { labels: { team: 'on' } };
  Object.assign(pool.spec.template.spec, { taints: [taint], startupTaints: [startupTaint] });
  const small = manifest(AksNodeClasses, { name: 'small' }, { spec: { maxPods: 30 } });
  await guest.apply([small, pool, ...['a', 'b', 'c'].map(tolerantPod)]);
  await expect.poll(joined).toHaveLength(3);
  await expect.poll(async () => (await claims()).filter(({ status }) => status?.nodeName)).toHaveLength(3);

  for (const claim of await claims()) {
    const node = await read(guest, Nodes, { name: `aks-${claim.metadata.name}` });
    expect(node.spec).toEqual({ providerID: claim.status.providerID, taints: [taint, startupTaint] });
    expect([node.metadata.labels.team, node.status.capacity.pods]).toEqual(['on', '30']);
  }
});

test("leaves pending what Azure's record does not support", async () => {
  const [vm, other] = vms();
  const unclaimed = azure.arm.launch(group, 'aks-default-stray', tagsOf(tenant.infraID));
  const clientOf = (access) => namedClient('kubelet', inlineEndpoint(access));
  const node = clientOf(await guest.accessAsUser(`system:node:${vm.name}`, ['system:nodes']));
  const [token] = /[a-z0-9]{6}\.[a-z0-9]{16}/.exec((await served()).userData);
  const bootstrapper = clientOf({ server: guest.server, ca: guest.authority.cert, token });
  const serving = { kind: 'serving', nodeName: vm.name };
  const requests = [
    [node, { ...serving, ipAddresses: [other.address] }, 'NameNotInRecord'],
    [node, { ...serving, dnsNames: [other.name] }, 'NameNotInRecord'],
    [bootstrapper, { kind: 'client', nodeName: vm.name }, 'AlreadyRegistered'],
    [bootstrapper, { kind: 'client', nodeName: unclaimed.name }, 'NoMachine'],
  ];
  for (const [client, csr, refusal] of requests) {
    const { name } = await submitCsr(client, csr);
    const events = () => guest.client.list(Events, z.any(), { fieldSelector: `involvedObject.name=${name}` });
    await expect.poll(async () => (await events()).map((event) => event.reason)).toContain(refusal);
    expect((await read(guest, Csrs, { name })).status).toEqual({});
  }
  for (const client of [node, bootstrapper]) client.close();
  group.vms.delete(unclaimed.name);
});

test('a new join token reaches the next VM, with no restart', async () => {
  const [before, starts] = [await served(), workloads.launches.length];
  const secretWrites = async () =>
    (await management.writes({ userAgent: 'autoprovision', resource: 'secrets' })).length;
  const written = await secretWrites();
  await admin.ageTokens(60 * 60_000);
  await expect.poll(async () => (await served()).userData).not.toBe(before.userData);
  await guest.apply([tolerantPod('d')]);
  await expect.poll(joined).toHaveLength(4);
  expect(vms()[3].customData).toContain(/[a-z0-9]{6}\.[a-z0-9]{16}/.exec((await served()).userData)[0]);
  expect(workloads.launches).toHaveLength(starts);
  // Once for the token's new expiry, if a pass saw that, and once for the new token.
  expect((await secretWrites()) - written).toBeLessThanOrEqual(2);
});

test('a kubelet version that falls behind closes the launch gate, since no machine could join', async () => {
  await applyPolicy({ clusterAPI: { template: TEMPLATE, version: 'v1.33.0' } });
  await expect.poll(reason).toBe('KubeletVersionMismatch');
  await expect.poll(() => reason('LaunchesAllowed')).toBe('KubeletVersionMismatch');
  await expect.poll(() => refusesLaunch(guest.client, 'default')).toBe(true);
  await guest.apply([tolerantPod('e')]);
  expect(workloads.isRunning(karpenter.namespace)).toBe(true);
  await expect.poll(async () => (await served()).refusal).toContain('new nodes would get kubelet 1.33.0');
  expect(joined()).toHaveLength(4);
  await applyPolicy();
  await expect.poll(joined).toHaveLength(5);
});

const slots = () =>
  read(management, ConfigMaps, { namespace: 'autoprovision-system', name: UPGRADES_CONFIGMAP });

test("the bootstrap server's image changes only with an upgrade slot", async () => {
  const image = async () =>
    (await read(management, Deployments, karpenter)).spec.template.spec.containers[1].image;
  expect(await slots()).toBeUndefined();
  for (const sidecarImage of ['images.example/autoprovision:next', undefined]) {
    await applyPolicy({ karpenter: sidecarImage && { sidecarImage } });
    await expect.poll(image).toBe(sidecarImage ?? azure.operatorEnv.AUTOPROVISION_IMAGE);
    // The first slot that is taken makes the ConfigMap, and a finished upgrade empties it.
    await expect.poll(async () => (await slots())?.data.clusters).toBe('{}');
  }
});

test('a Karpenter that is stopped in its upgrade gives its slot back', async () => {
  const sidecarImage = 'images.example/autoprovision:stopped';
  const foreign = azure.arm.launch(group, 'aks-default-stray', tagsOf('other'));
  await applyPolicy({ karpenter: { sidecarImage } });
  await expect.poll(() => workloads.isRunning(karpenter.namespace)).toBe(false);
  await expect.poll(async () => (await slots()).data.clusters).toBe('{}');
  group.vms.delete(foreign.name);
  await applyPolicy();
  await expect.poll(reason).toBe('AsExpected');
});

test('the resource group cannot change under the nodes', async () => {
  await applyPolicy({ azure: { ...settings, nodeResourceGroup: 'elsewhere' } });
  await expect.poll(reason).toBe('AccountChangeRefused');
  await applyPolicy();
  await expect.poll(reason).toBe('AsExpected');
});

test('`status` follows each VM', async () => {
  const { code, stdout } = await sandbox.cli(['status', tenant.key]);
  expect(code).toBe(0);
  for (const { metadata } of await claims()) expect(stdout).toContain(metadata.name);
});

test('`iam` prints what the identity needs', async () => {
  const { trustPolicy, permissionPolicy } = JSON.parse((await sandbox.cli(['iam', tenant.key])).stdout);
  expect(trustPolicy.audiences).toEqual(['api://AzureADTokenExchange']);
  expect(permissionPolicy.roleAssignments[0].scope).toMatch(new RegExp(`/${group.name}$`, 'i'));
});

test("the identity can move to the management cluster's tokens, and back", async () => {
  const issuerInUse = async () => {
    const { data } = await read(management, Secrets, karpenter);
    return decodeJwt(Buffer.from(data['cloud-token'], 'base64').toString()).iss;
  };
  await applyPolicy({ tokenIssuer: 'Management' });
  await expect.poll(() => reason('CloudReady')).toBe('CloudCallFailed');
  const { stdout } = await sandbox.cli(['iam', tenant.key]);
  const [subject] = /system:serviceaccount:autoprovision-system:[-\w]+/.exec(stdout);
  azure.arm.identities.set(settings.clientID, { ...management.issuer, subject });
  await expect.poll(issuerInUse).toBe(management.issuer.url);
  await expect.poll(reason).toBe('AsExpected');

  azure.arm.identities.set(settings.clientID, guest.issuer);
  await applyPolicy({ tokenIssuer: 'Guest' });
  await expect.poll(issuerInUse).toBe(guest.issuer.url);
  await expect.poll(reason).toBe('AsExpected');
});

test("a limit closes the gate by Azure's own record of the VMs", async () => {
  await applyPolicy({ limits: { nodes: vms().length } });
  await expect.poll(() => reason('LaunchesAllowed')).toBe('LimitReached');
  await expect.poll(() => refusesLaunch(guest.client, 'default')).toBe(true);
  await applyPolicy();
  await expect.poll(() => reason('LaunchesAllowed')).toBe('AsExpected');
});

test("Karpenter stops while its group holds another cluster's VM", async () => {
  const foreign = azure.arm.launch(group, 'aks-default-other', tagsOf('other'));
  // The group is otherwise checked once a minute.
  await applyPolicy({ karpenter: { logLevel: 'debug' } });
  await expect.poll(message).toContain(foreign.name);
  await expect.poll(() => workloads.isRunning(karpenter.namespace)).toBe(false);
  expect(vms()).toHaveLength(6);
  group.vms.delete(foreign.name);
  await expect.poll(reason).toBe('AsExpected');
});

test('deletion leaves no VM of the cluster, even if Karpenter ends none, and leaves all others', async () => {
  workloads.launcher = idleLauncher;
  await workloads.restart(karpenter.namespace);
  azure.arm.launch(group, 'aks-default-stray', tagsOf(tenant.infraID));
  azure.arm.launch(group, 'bastion', {});
  await management.client.delete(Clusters, tenant.ref);
  await expect.poll(() => read(management, ControlPlanes, tenant.ref)).toBeUndefined();
  expect(vms().map(({ name }) => name)).toEqual(['bastion']);
});

test('no log holds a token', () => {
  const logs = operator.logs() + azure.serverLog;
  expect(azure.serverLog).toContain('served bootstrap data');
  expect([...azure.arm.tokens.keys()].filter((token) => logs.includes(token))).toEqual([]);
  expect(logs).not.toMatch(/\b[a-z0-9]{6}\.[a-z0-9]{16}\b|eyJ/);
});
