// The unbounded provider, on both platforms. Its Karpenter, its two CRDs and machine-ops are stand-ins.
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import * as z from 'zod';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { KARPENTER } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { manifest, pathOf } from '../../src/kube/objects/resources.ts';
import * as kinds from '../../src/kube/objects/resources.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { Clusters, ControlPlanes, KubeadmConfigs } from '../../src/sandbox/stand-ins/cluster-api/api.ts';
import { ClusterApi } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { submitCsr } from '../../src/sandbox/stand-ins/csr.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { NodeClaims } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { plugUnboundedInto, UNBOUNDED_IMAGE } from '../../src/sandbox/stand-ins/unbounded/karpenter.ts';
import {
  MachineAllocations,
  MachineClasses,
  MachineOps,
  unboundedCrd,
} from '../../src/sandbox/stand-ins/unbounded/machine-ops.ts';
import { idleLauncher } from '../../src/sandbox/stand-ins/workloads.ts';
import { Base64Text } from '../../src/util/schemas.ts';
import { ClusterAdmin } from '../support/cluster-api.ts';
import { useSandbox } from '../support/sandbox.ts';
import { Served } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const { management, workloads } = sandbox;
plugUnboundedInto(sandbox);
const [capi, guest, hosted] = await Promise.all([
  ClusterApi.plugInto(sandbox),
  ClusterApi.startGuest(sandbox, 'demo'),
  sandbox.addHostedCluster({ name: 'openshift', namespace: 'hosted', controllers: false, role: false }),
  sandbox.startOperator({ args: ['--leader-elect=false', '--deletion-timeout=10s'] }),
]);
const tenant = await capi.add(guest);
const admin = new ClusterAdmin(sandbox, tenant);
const karpenter = { namespace: tenant.controlPlaneNamespace, name: KARPENTER };
const running = [];
afterAll(() => Promise.all([...running.map((machineOps) => machineOps.stop()), capi.close()]));

const policy = {
  provider: 'unbounded',
  aws: undefined,
  clusterAPI: undefined,
  karpenter: { image: UNBOUNDED_IMAGE },
};
const read = (cluster, kind, ref) => cluster.client.get(kind, ref, z.any());
const ready = () => admin.condition('Ready');
const clientOf = (access) => namedClient('test', inlineEndpoint(access));
const nodeNames = async (cluster) =>
  (await cluster.client.list(NodeClaims, z.any())).flatMap(({ status }) => status?.nodeName ?? []);

async function startMachineOps(cluster) {
  const machineOps = await MachineOps.start(cluster, (problem) => sandbox.problems.add(problem));
  running.push(machineOps);
  return machineOps;
}

test('needs an image, and both of the CRDs that Unbounded installs', async () => {
  await admin.applyPolicy({ ...policy, karpenter: undefined });
  await expect
    .poll(ready)
    .toMatchObject({ reason: 'SettingMissing', message: expect.stringContaining('karpenter.image') });
  await guest.apply([unboundedCrd(MachineClasses)]);
  await admin.applyPolicy(policy);
  await expect.poll(ready).toMatchObject({
    reason: 'UnboundedCrdsMissing',
    message: 'the guest does not serve machineallocations.unbounded-cloud.io as unbounded-cloud.io/v1alpha3',
  });
  expect(await read(management, kinds.Deployments, karpenter)).toBeUndefined();
});

test('runs two replicas that elect a leader, with no shim and no cloud setting', async () => {
  await startMachineOps(guest);
  await expect.poll(ready).toMatchObject({ status: 'True' });
  const { spec } = await read(management, kinds.Deployments, karpenter);
  const env = Object.fromEntries(
    spec.template.spec.containers[0].env.map(({ name, value }) => [name, value]),
  );
  expect(spec.replicas).toBe(2);
  expect(spec.template.spec.topologySpreadConstraints).toMatchObject([
    { topologyKey: 'kubernetes.io/hostname' },
  ]);
  expect(env).toMatchObject({ DISABLE_LEADER_ELECTION: 'false', LEADER_ELECTION_NAME: KARPENTER });
  expect(env.FEATURE_GATES).toContain('CapacityBuffer=false');
  expect(Object.keys(env).filter((name) => /AWS|AZURE/.test(name))).toEqual([]);
  expect([await admin.objects(KubeadmConfigs), await admin.tokens()]).toEqual([[], []]);
});

test('switching off takes back the rights and the policy', async () => {
  await admin.applyPolicy({ ...policy, featureGates: { Autoprovision: false } });
  await expect.poll(ready).toMatchObject({ reason: 'GateDisabled' });
  await expect.poll(() => guest.client.list(kinds.AdmissionPolicies, z.any())).toEqual([]);
  await expect.poll(() => read(guest, kinds.ClusterRoles, { name: KARPENTER })).toBeUndefined();
  // No controller here finishes the deletion of the cluster's namespace.
  const home = { name: karpenter.namespace };
  await expect
    .poll(async () => (await read(management, kinds.Namespaces, home)).status.phase)
    .toBe('Terminating');
  const finalized = manifest(kinds.Namespaces, home, { spec: { finalizers: [] } });
  await management.client.request('PUT', pathOf(kinds.Namespaces, home, 'finalize'), finalized);

  await admin.applyPolicy(policy);
  await expect.poll(ready).toMatchObject({ status: 'True' });
});

describe('with the token that was minted for Karpenter', () => {
  const consumerRef = { apiGroup: 'karpenter.sh', kind: 'NodeClaim', name: 'a', uid: '1' };
  const allocation = (name, consumer, metadata = {}) =>
    manifest(MachineAllocations, { name, ...metadata }, { spec: { consumerRef: consumer } });
  const fixtures = [
    allocation('nodeclaim-1', consumerRef, { finalizers: ['example.com/held'] }),
    allocation('nodeclaim-2', { ...consumerRef, kind: 'Machine', uid: '2' }),
    allocation('manual', undefined),
  ];
  const [own, others, manual] = fixtures.map(({ metadata }) => pathOf(MachineAllocations, metadata));
  const all = pathOf(MachineAllocations);
  const defaultClass = pathOf(MachineClasses, { name: 'default' });
  const system = { namespace: 'kube-system' };
  const fresh = { ...consumerRef, uid: '3' };
  const [RBAC, OWNER, FINALIZERS] = [
    /cannot \w+ resource/,
    /only the allocation of a NodeClaim/,
    /finalizers/,
  ];

  /** Resolves to the refusal, if there is one. */
  async function send(method, path, body) {
    const { data } = await read(management, kinds.Secrets, karpenter);
    const token = Base64Text.parse(data['guest-token']);
    const client = clientOf({ server: guest.server, ca: guest.authority.cert, token });
    const headers = method === 'PATCH' ? { 'content-type': 'application/merge-patch+json' } : {};
    try {
      await client.request(method, method === 'GET' ? path : `${path}?dryRun=All`, body, headers);
      return undefined;
    } catch (error) {
      return `${error.code} ${error.message}`;
    } finally {
      client.close();
    }
  }

  test('the policy is in force, and does not bind others', async () => {
    await guest.apply(fixtures);
    await expect.poll(() => send('DELETE', manual)).toMatch(OWNER);
  });

  test.each([
    ['reads a class', 'GET', defaultClass],
    ['lists classes', 'GET', pathOf(MachineClasses)],
    ['lists allocations', 'GET', all],
    ["reads another's allocation", 'GET', others],
    ["creates a claim's allocation", 'POST', all, allocation('nodeclaim-3', fresh)],
    ['releases it', 'PATCH', own, { spec: { lifecycle: 'Released' } }],
    ['labels it', 'PATCH', own, { metadata: { labels: { a: 'b' }, finalizers: ['example.com/held'] } }],
    ['deletes it', 'DELETE', own],
    ['lists claims', 'GET', pathOf(NodeClaims)],
    ['renews its Lease', 'PATCH', pathOf(kinds.Leases, { ...system, name: KARPENTER }), { spec: {} }],
  ])('it %s', async (_, method, path, body) => {
    expect(await send(method, path, body)).toBeUndefined();
  });

  test.each([
    ['list Secrets', RBAC, 'GET', pathOf(kinds.Secrets)],
    ['read a Secret', RBAC, 'GET', pathOf(kinds.Secrets, { ...system, name: 'a' })],
    ['list ConfigMaps', RBAC, 'GET', pathOf(kinds.ConfigMaps, system)],
    ['read a ConfigMap', RBAC, 'GET', pathOf(kinds.ConfigMaps, { ...system, name: 'kubeadm-config' })],
    ['create a class', RBAC, 'POST', pathOf(MachineClasses), manifest(MachineClasses, { name: 'a' })],
    ['change a class', RBAC, 'PATCH', defaultClass, {}],
    ["change a class's status", RBAC, 'PATCH', `${defaultClass}/status`, {}],
    ['delete a class', RBAC, 'DELETE', defaultClass],
    ["write an allocation's status", RBAC, 'PATCH', `${own}/status`, {}],
    ['replace an allocation', RBAC, 'PUT', own, fixtures[0]],
    ['delete all allocations', RBAC, 'DELETE', all],
    ['take another Lease', RBAC, 'PATCH', pathOf(kinds.Leases, { ...system, name: 'kube-scheduler' }), {}],
    [
      'remove the policy',
      RBAC,
      'DELETE',
      pathOf(kinds.AdmissionPolicies, { name: 'autoprovision-machine-allocations' }),
    ],
    ['create one under another name', OWNER, 'POST', all, allocation('nodeclaim-4', fresh)],
    [
      'create one for another kind',
      OWNER,
      'POST',
      all,
      allocation('nodeclaim-3', { ...fresh, kind: 'Machine' }),
    ],
    [
      'create one for another group',
      OWNER,
      'POST',
      all,
      allocation('nodeclaim-3', { ...fresh, apiGroup: 'a' }),
    ],
    ['create one for nobody', OWNER, 'POST', all, allocation('nodeclaim-3', undefined)],
    ["release another's", OWNER, 'PATCH', others, { spec: { lifecycle: 'Released' } }],
    ["take over another's", OWNER, 'PATCH', others, { spec: { consumerRef: { kind: 'NodeClaim' } } }],
    ['give its own away', OWNER, 'PATCH', own, { spec: { consumerRef: { kind: 'Machine' } } }],
    ["delete another's", OWNER, 'DELETE', others],
    ['remove a finalizer', FINALIZERS, 'PATCH', own, { metadata: { finalizers: null } }],
    [
      'add a finalizer',
      FINALIZERS,
      'PATCH',
      own,
      { metadata: { finalizers: ['example.com/held', 'example.com/b'] } },
    ],
  ])('it cannot %s', async (_, cause, method, path, body) => {
    const refusal = await send(method, path, body);
    expect(refusal).toMatch(/^403 /);
    expect(refusal).toMatch(cause);
  });

  test("an admin can change that finalizer, and delete Karpenter's allocation", async () => {
    await guest.client.patch(MachineAllocations, fixtures[0].metadata, { metadata: { finalizers: null } });
    await guest.client.delete(MachineAllocations, fixtures[0].metadata);
    expect(await read(guest, MachineAllocations, fixtures[0].metadata)).toBeUndefined();
  });
});

test("approves only what an allocation's record supports", async () => {
  await guest.apply([nodePool({ nodeClasses: MachineClasses }), pod('a'), pod('b')]);
  await expect.poll(() => nodeNames(guest)).toHaveLength(2);
  const [nodeName, otherName] = await nodeNames(guest);

  async function outcomeOf(csr) {
    const node = clientOf(await guest.accessAsUser(`system:node:${csr.nodeName}`, ['system:nodes']));
    const { name } = await submitCsr(node, csr).finally(() => node.close());
    const selection = { fieldSelector: `involvedObject.name=${name}` };
    const outcome = async () =>
      (await read(guest, kinds.Csrs, { name })).status.conditions?.[0].type ??
      (await guest.client.list(kinds.Events, z.any(), selection))[0]?.reason;
    await expect.poll(outcome).toBeDefined();
    return outcome();
  }
  const serving = { kind: 'serving', nodeName, dnsNames: [nodeName] };
  expect(await outcomeOf({ kind: 'client', nodeName })).toBe('Approved');
  expect(await outcomeOf(serving)).toBe('Approved');
  expect(await outcomeOf({ ...serving, ipAddresses: ['10.0.0.1'] })).toBe('NameNotInRecord');
  expect(await outcomeOf({ ...serving, dnsNames: [otherName] })).toBe('NameNotInRecord');
  expect(await outcomeOf({ kind: 'client', nodeName: 'unknown' })).toBe('NoMachine');
});

test("stands down for the Karpenter of Unbounded's own manifest", async () => {
  const spec = {
    holderIdentity: 'a',
    leaseDurationSeconds: 15,
    renewTime: new Date().toISOString().replace('Z', '000Z'),
  };
  const lease = manifest(kinds.Leases, { namespace: 'default', name: 'unbounded-karpenter' }, { spec });
  await guest.apply([lease]);
  await expect.poll(ready).toMatchObject({ reason: 'Conflict' });
  await expect.poll(() => workloads.isRunning(karpenter.namespace)).toBe(false);
  await guest.client.delete(kinds.Leases, lease.metadata);
  await expect.poll(ready).toMatchObject({ status: 'True' });
  expect(await nodeNames(guest)).toHaveLength(2);
});

test('serves a HyperShift guest too, whose deletion has Karpenter release the host', async () => {
  const { hosts } = await startMachineOps(hosted.guest);
  const spec = { ...policy, namespaces: ['hosted'], featureGates: { Autoprovision: true } };
  await management.apply([manifest(Policies, { name: 'hosted' }, { spec })]);
  await expect
    .poll(async () => (await read(management, Autoprovisioners, hosted.ref)).status?.phase)
    .toBe('Active');
  await hosted.guest.apply([nodePool({ nodeClasses: MachineClasses }), pod('a')]);
  await expect.poll(() => nodeNames(hosted.guest)).toHaveLength(1);

  await hosted.delete();
  await expect.poll(() => hosts.size).toBe(0);
  const releases = await hosted.guest.writes({ resource: 'machineallocations', verb: 'delete' });
  expect(new Set(releases.map(({ userAgent }) => userAgent))).toEqual(new Set(['karpenter']));
  expect(
    await management.writes({ userAgent: 'autoprovision', resource: 'nodepools', verb: 'patch' }),
  ).toEqual([]);
});

test("deletion releases every host even if Karpenter does not, and nobody else's", async () => {
  const [{ hosts }] = running;
  const { launcher } = workloads;
  onTestFinished(() => void (workloads.launcher = launcher));
  workloads.launcher = idleLauncher;
  await workloads.restart(karpenter.namespace);
  expect(hosts.size).toBe(2);
  const allocations = [...hosts.keys()];
  await management.client.delete(Clusters, tenant.ref);
  await expect.poll(() => read(management, ControlPlanes, tenant.ref)).toBeUndefined();
  expect(hosts.size).toBe(0);
  const writes = await guest.writes({ userAgent: 'autoprovision', resource: 'machineallocations' });
  expect(new Set(writes.map(({ name }) => name))).toEqual(new Set(allocations));
});

test('hosts that cannot be listed, or that machine-ops does not free, are never taken for gone', async () => {
  const stranded = await Served.add(sandbox, {
    name: 'stranded',
    namespace: 'hosted',
    controllers: false,
    role: false,
  });
  const machineOps = await MachineOps.start(stranded.tenant.guest, (problem) =>
    sandbox.problems.add(problem),
  );
  await stranded.ready();
  await stranded.tenant.guest.apply([nodePool({ nodeClasses: MachineClasses }), pod('a')]);
  await expect.poll(() => nodeNames(stranded.tenant.guest)).toHaveLength(1);
  const [{ metadata }] = await stranded.guest.list(MachineAllocations, z.any());
  await machineOps.stop();

  const crd = await read(stranded.tenant.guest, kinds.Crds, {
    name: 'machineallocations.unbounded-cloud.io',
  });
  const serve = (served) =>
    stranded.guest.patch(kinds.Crds, crd.metadata, {
      spec: { versions: [{ ...crd.spec.versions[0], served }] },
    });
  await serve(false);
  await expect
    .poll(() => stranded.guest.list(MachineAllocations, z.any()).catch(({ code }) => code))
    .toBe(404);
  await stranded.tenant.delete();
  expect(await stranded.shows('Ready', 'CloudCallFailed')).toContain('does not serve');
  await serve(true);

  const fieldSelector = 'reason=MachinesLeft,involvedObject.name=stranded';
  const messages = async () =>
    (await management.client.list(kinds.Events, z.any(), { fieldSelector })).map(({ message }) => message);
  await expect.poll(messages).toEqual([expect.stringContaining(metadata.uid)]);
});
