// The Cluster API platform, with stand-ins for its controllers. The e2e suite runs the real ones.
import { afterAll, expect, onTestFinished, test } from 'vitest';
import * as z from 'zod';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { ANNOTATIONS, HOME_LABEL, MANAGED } from '../../src/api/names.ts';
import { stampOf } from '../../src/bootstrap/stamp.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { grant, rule } from '../../src/kube/objects/rbac.ts';
import {
  ClusterRoles,
  ConfigMaps,
  Csrs,
  manifest,
  Namespaces,
  Nodes,
} from '../../src/kube/objects/resources.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { Clusters, ControlPlanes, MachinePools } from '../../src/sandbox/stand-ins/cluster-api/api.ts';
import { ClusterApi } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { HASH, NodeClaims, NodeClasses } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { ClusterAdmin } from '../support/cluster-api.ts';
import { noise } from '../support/kubeadm-data.ts';
import { useSandbox } from '../support/sandbox.ts';
import { Served } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const { management } = sandbox;
const [guest, operator] = await Promise.all([
  ClusterApi.startGuest(sandbox, 'demo'),
  sandbox.startOperator({ args: ['--rotation-settle=200ms', '--leader-elect=false'] }),
]);
// Only now, so that the CRDs arrive after the operator has started.
const capi = await ClusterApi.plugInto(sandbox);
afterAll(() => capi.close());
const tenant = await capi.add(guest);
const admin = new ClusterAdmin(sandbox, tenant);

const reason = async (type = 'Ready') => (await admin.condition(type))?.reason;
const userData = async () =>
  (await guest.client.get(NodeClasses, { name: 'default' }, z.any())).spec.userData;
const machines = () => sandbox.cloud.instancesOf(tenant.infraID).map(({ id }) => sandbox.machines.get(id));
const names = (objects) => objects.map(({ metadata }) => metadata.name).sort();
const override = (spec) => management.client.patch(Autoprovisioners, tenant.ref, { spec });

test("serves a Cluster, and leaves out one of HyperShift's", async () => {
  const controlPlaneRef = { apiGroup: 'hypershift.openshift.io', kind: 'HostedControlPlane', name: 'a' };
  await management.apply([
    manifest(Clusters, { namespace: 'default', name: 'hypershifts' }, { spec: { controlPlaneRef } }),
    manifest(Clusters, { namespace: 'default', name: 'later' }, { spec: {} }),
  ]);
  await expect
    .poll(async () => names(await management.client.list(Autoprovisioners, z.any())))
    .toEqual(['demo', 'later']);
});

test('names the setting that is missing', async () => {
  await admin.applyPolicy({ aws: { ...tenant.aws, region: undefined } });
  await expect.poll(async () => (await admin.condition('Ready'))?.message).toContain('aws.region');
  await admin.applyPolicy({ clusterAPI: { template: 'absent' } });
  await expect.poll(() => reason('ShimReady')).toBe('TemplateMissing');
});

test('switching off takes back the tokens, their rights, the pools and the namespace', async () => {
  await admin.applyPolicy();
  await expect.poll(reason).toBe('AsExpected');
  expect([(await admin.tokens()).length, (await admin.objects(MachinePools)).length]).toEqual([1, 2]);

  await override({ featureGates: { Autoprovision: false } });
  const home = () => management.client.get(Namespaces, { name: tenant.controlPlaneNamespace }, z.any());
  await expect.poll(async () => (await home()).status.phase).toBe('Terminating');
  expect([await admin.tokens(), await admin.objects(MachinePools)]).toEqual([[], []]);
  expect(await guest.client.get(ClusterRoles, { name: 'autoprovision:join' }, z.any())).toBeUndefined();
  await expect.poll(reason).toBe('GateDisabled');

  await management.restartControllers();
  await override({ featureGates: null });
  await expect.poll(reason).toBe('AsExpected');
});

test("a pending pod gets a node, with Karpenter's taint alone and both certificates approved by us", async () => {
  await guest.apply([nodePool(), pod('web')]);
  await expect.poll(() => machines().map((machine) => machine?.stage)).toEqual(['joined']);
  const [{ kubeletConfig, identity }] = machines();
  expect(kubeletConfig.registerWithTaints.map(({ key }) => key)).toEqual(['karpenter.sh/unregistered']);
  expect(kubeletConfig.maxPods).toBe(250);
  const node = await guest.client.get(Nodes, { name: identity.nodeName }, z.any());
  expect(node.spec.providerID).toBe(identity.providerID);
  const csrs = await guest.client.list(Csrs, z.any());
  expect(csrs.flatMap(({ spec }) => spec.groups)).not.toContain(
    'system:bootstrappers:kubeadm:default-node-token',
  );
});

test("Karpenter is told of the reserve in the cluster's kubelet configuration, and no node is replaced", async () => {
  const hashes = async (kind) =>
    (await guest.client.list(kind, z.any())).map(({ metadata }) => metadata.annotations[HASH]);
  const before = await hashes(NodeClasses);
  const kubelet = 'systemReserved: {cpu: 700m}';
  await guest.client.patch(
    ConfigMaps,
    { namespace: 'kube-system', name: 'kubelet-config' },
    { data: { kubelet } },
  );
  await expect
    .poll(async () => (await guest.client.get(NodeClasses, { name: 'default' }, z.any())).spec.kubelet)
    .toEqual({ maxPods: 250, systemReserved: { cpu: '700m' } });
  await expect.poll(() => hashes(NodeClasses)).not.toEqual(before);
  await expect.poll(() => hashes(NodeClaims)).toEqual(await hashes(NodeClasses));
});

test('an override cannot name a template or a store, nor move the nodes out of reach', async () => {
  const answer = await override({
    clusterAPI: { template: 'x' },
    payloadStore: {},
    aws: { region: 'eu-west-9' },
  });
  expect(answer.spec).toEqual({ aws: { region: 'eu-west-9' } });
  await expect.poll(() => reason('CloudReady')).toBe('AccountChangeRefused');
  await override({ aws: null });
  await expect.poll(reason).toBe('AsExpected');
});

test('the operator can write no other namespace, and no pool with machines', async () => {
  const account = namedClient('test', inlineEndpoint(await management.accessAs(OPERATOR_ACCOUNT)));
  onTestFinished(() => account.close());
  const create = (name) => account.create(manifest(Namespaces, { name, labels: MANAGED }));
  await expect(create('other')).rejects.toThrow("only the namespaces of clusters' Karpenters");
  await expect(create('autoprovision-a-0123456789abcdef')).rejects.toThrow('restricted pod security');
  await expect(account.delete(Namespaces, { name: 'clusters' })).rejects.toThrow('autoprovision may');
  const [{ metadata }] = await admin.objects(MachinePools);
  await expect(account.patch(MachinePools, metadata, { spec: { replicas: 1 } })).rejects.toThrow(
    'zero replicas',
  );
});

test("nobody else can pass a namespace off as a cluster's home", async () => {
  const rules = [rule('', ['namespaces'], ['create', 'patch'])];
  await management.apply(grant({ group: 'self-service' }, { name: 'self-service' }, rules));
  const user = namedClient('test', inlineEndpoint(await management.accessAsUser('user', ['self-service'])));
  onTestFinished(() => user.close());
  await expect
    .poll(() => user.create(manifest(Namespaces, { name: 'ordinary' })).catch(() => undefined))
    .toBeDefined();
  const labels = { ...MANAGED, [HOME_LABEL]: 'true' };
  await expect(user.create(manifest(Namespaces, { name: 'planted', labels }))).rejects.toThrow(
    'AutoprovisionPolicies',
  );
  const annotate = (key) =>
    user.patch(
      Namespaces,
      { name: tenant.controlPlaneNamespace },
      { metadata: { annotations: { [key]: '{}' } } },
    );
  await expect(annotate(ANNOTATIONS.record)).rejects.toThrow('AutoprovisionPolicies');
  await expect(annotate('example.com/note')).resolves.toBeDefined();
});

test.each([
  [{ suspend: true }, 'Suspended'],
  [{ featureGates: { Autoprovision: false } }, 'NodesRetained'],
])('%j stops Karpenter, and keeps the node', async (spec, expected) => {
  await override(spec);
  await expect.poll(reason).toBe(expected);
  await expect.poll(() => sandbox.workloads.isRunning(tenant.controlPlaneNamespace)).toBe(false);
  await machines()[0].renewServingCertificate();
  await override({ suspend: null, featureGates: null });
  await expect.poll(reason).toBe('AsExpected');
  expect(machines()).toHaveLength(1);
});

test('a drain removes the node, and switches off', async () => {
  await guest.client.create(
    manifest(Nodes, { name: 'worker' }, { status: { conditions: [{ type: 'Ready', status: 'True' }] } }),
  );
  await override({ featureGates: { Autoprovision: false }, whenDisabled: 'Drain' });
  await expect.poll(reason).toBe('GateDisabled');
  expect(machines()).toEqual([]);

  await guest.client.delete(Nodes, { name: 'worker' });
  await override({ featureGates: null, whenDisabled: null });
  await expect.poll(reason).toBe('AsExpected');
  await guest.apply([pod('again')]);
  await expect.poll(() => machines().map((machine) => machine?.stage)).toEqual(['joined']);
});

test('without its template, the last data still gets new tokens', async () => {
  const before = await userData();
  await admin.applyPolicy({ clusterAPI: { template: 'absent' } });
  await expect.poll(() => reason('ShimReady')).toBe('TemplateMissing');
  await admin.ageTokens(3600_000);
  await expect.poll(userData).not.toBe(before);
  expect(stampOf(await userData())).toBe(stampOf(before));
  await admin.applyPolicy();
  await expect.poll(reason).toBe('AsExpected');
});

test('under a pause the token rotates, a new template waits, and the node stays', async () => {
  const [before, claims, pools] = [
    await userData(),
    await guest.client.list(NodeClaims, z.any()),
    await admin.objects(MachinePools),
  ];
  await admin.patchCluster({ paused: true });
  await expect.poll(reason).toBe('PlatformPaused');
  await admin.patchTemplate({ files: [{ path: '/etc/large', content: noise(30_000) }] });
  await admin.ageTokens(3600_000);
  await expect.poll(userData).not.toBe(before);
  expect(await admin.tokens()).toHaveLength(3);
  expect(names(await admin.objects(MachinePools))).toEqual(names(pools));
  expect(names(await guest.client.list(NodeClaims, z.any()))).toEqual(names(claims));
});

test('userdata that is too large gives its size and the limit, and the previous one stays', async () => {
  const before = await userData();
  await admin.patchCluster({ paused: false });
  await expect.poll(() => reason('ShimReady')).toBe('UserDataTooLarge');
  expect((await admin.condition('ShimReady')).message).toMatch(/is 3\d{4} bytes.*the limit is 16384/);
  expect(await userData()).toBe(before);
});

test('a deleted Cluster keeps its control plane until its machine has ended', async () => {
  let hadControlPlane;
  sandbox.cloud.once(
    'terminate',
    () => (hadControlPlane = management.client.get(ControlPlanes, tenant.ref, z.any())),
  );
  await management.client.delete(Clusters, tenant.ref);
  await expect.poll(() => management.client.get(Clusters, tenant.ref, z.any())).toBeUndefined();
  expect(await hadControlPlane).toBeDefined();
  expect(machines()).toEqual([]);
});

test('while its lists fail, the other platform is still served', async () => {
  const role = await management.client.get(ClusterRoles, { name: 'autoprovision' }, z.any());
  const rules = role.rules.filter(({ resources }) => !resources.includes('kubeadmconfigs'));
  await management.client.patch(ClusterRoles, role.metadata, { rules });
  await operator.stop();
  const restarted = await sandbox.startOperator({ args: ['--leader-elect=false'], wait: false });
  await (
    await Served.add(sandbox, { name: 'other', namespace: 'hosted', guest: false })
  ).shows('Ready', 'GateDisabled');
  await expect.poll(async () => (await fetch(`${restarted.url}/readyz`)).text()).toContain('kubeadmconfigs');
});
