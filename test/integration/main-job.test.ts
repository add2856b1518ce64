import { X509Certificate } from 'node:crypto';
import { expect, test } from 'vitest';
import { Policies } from '../../src/api/policy.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import * as kinds from '../../src/kube/objects/resources.ts';
import { NodePools } from '../../src/platforms/hypershift/objects.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { kubeconfigText } from '../../src/sandbox/servers/clients.ts';
import { base64 } from '../../src/util/schemas.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, operatorWrites, read, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const spec = {
  labels: { team: 'a' },
  nodeSelector: { role: 'planes' },
  tolerations: [{ key: 'own', operator: 'Exists' }],
};
const demo = await Served.add(sandbox, { name: 'demo', role: false, spec });
const { tenant, guest } = demo;
const management = sandbox.management.client;
let operator = await sandbox.startOperator({ args: ['--log-level=debug', '--rotation-settle=300ms'] });

const shim = { namespace: 'clusters', name: 'demo-autoprovision' };
const secret = () => read(management, kinds.Secrets, demo.karpenterRef);
const file = async (name) => Buffer.from((await secret()).data[name], 'base64').toString();
const claimsOf = (token) => JSON.parse(Buffer.from(token.split('.')[1], 'base64url').toString());

test('with the gate off, a cluster gets an Autoprovisioner and nothing else', async () => {
  await demo.inPhase('Disabled', 'GateDisabled');
  expect((await demo.status()).gate).toEqual({ enabled: false, source: 'default' });
  expect(await tenant.guest.writes({ userAgent: 'autoprovision' })).toEqual([]);
  expect((await demo.controlPlane()).metadata.finalizers).not.toContain('autoprovision.dev/nodes');
});

test('a missing role is named, and nothing is installed', async () => {
  await setPolicy(sandbox, 'all', { featureGates: { AutoProvision: true } });
  expect(await demo.inPhase('Pending', 'RoleMissing')).toContain('aws.roleARN');
  expect(await demo.shims()).toEqual([]);
});

test('a role that cannot be assumed is named, holds Karpenter back, and clears by itself', async () => {
  await setPolicy(sandbox, 'all', ON);
  expect(await demo.shows('CloudReady', 'CloudCallFailed')).toContain(
    `AssumeRoleWithWebIdentity as ${tenant.roleARN}`,
  );
  await demo.shows('NodeClassesReady', 'AsExpected');
  expect(await demo.deployment()).toBeUndefined();

  sandbox.cloud.iam.trust(tenant.roleARN, tenant.guest.issuer);
  await demo.inPhase('Active', 'AsExpected');
  expect(await demo.status()).toMatchObject({
    gate: { enabled: true, source: 'policy/all' },
    karpenterVersion: '1.14.1',
    nodeVersion: '4.21.0',
  });
});

test("the management cluster's Events tell how it got there", async () => {
  const reasons = async () =>
    (await management.list(kinds.Events, WholeObject, { namespace: 'clusters' })).map(({ reason }) => reason);
  await expect
    .poll(reasons)
    .toEqual(expect.arrayContaining(['Pending', 'RoleMissing', 'CloudCallFailed', 'Active']));
});

test('a sound shim is never reported invalid on its way up', async () => {
  const created = await sandbox.management.writes({ userAgent: 'autoprovision', name: shim.name });
  expect(created.map(({ resource }) => resource).slice(0, 2)).toEqual(['configmaps', 'nodepools']);
  expect(operator.logs()).not.toContain('ShimInvalid');
});

test("Karpenter's pod follows HyperShift's conventions", async () => {
  const { metadata, spec: pod } = (await demo.deployment()).spec.template;
  const namespace = tenant.controlPlaneNamespace;
  expect(metadata.labels).toMatchObject({
    team: 'a',
    'hypershift.openshift.io/hosted-control-plane': namespace,
  });
  expect(pod).toMatchObject({
    priorityClassName: 'hypershift-control-plane',
    nodeSelector: { role: 'planes' },
    imagePullSecrets: [{ name: 'pull-secret' }],
    automountServiceAccountToken: false,
  });
  expect(pod.tolerations.map(({ key, value }) => [key, value])).toEqual([
    ['hypershift.openshift.io/control-plane', 'true'],
    ['hypershift.openshift.io/cluster', namespace],
    ['own', undefined],
  ]);
  expect((await demo.controlPlane()).metadata.finalizers).toContain('autoprovision.dev/nodes');
});

test("Karpenter's pod passes the restricted pod security level", async () => {
  const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' };
  await management.apply(kinds.manifest(kinds.Namespaces, { name: 'strict', labels }));
  const { priorityClassName, ...podSpec } = (await demo.deployment()).spec.template.spec;
  expect(priorityClassName).toBeDefined();
  const pod = kinds.manifest(kinds.Pods, { namespace: 'strict', name: 'karpenter' }, { spec: podSpec });
  await expect(management.create(pod)).resolves.toBeDefined();
});

test('Karpenter gets a guest token for under an hour, a cloud token for a day, and not the admin kubeconfig', async () => {
  expect(await file('kubeconfig')).not.toMatch(/client-key|token:/);
  for (const [name, seconds] of [
    ['guest-token', 58 * 60],
    ['cloud-token', 24 * 3600],
  ]) {
    const { sub, exp, iat } = claimsOf(await file(name));
    expect(sub).toBe('system:serviceaccount:kube-system:karpenter');
    expect(exp - iat).toBe(seconds);
  }
  expect(claimsOf(await file('cloud-token')).aud).toEqual(['openshift']);
  const { renewAt, renewCloudAt } = JSON.parse(
    (await secret()).metadata.annotations['autoprovision.dev/tokens'],
  );
  expect((renewCloudAt - Date.now()) / 3600_000).toBeCloseTo(12, 0);
  expect((renewAt - Date.now()) / 60_000).toBeCloseTo(38, -1);
});

test('a pending pod becomes a node with signed certificates and the registration taint', async () => {
  const [id] = await demo.addNodes(1);
  const machine = sandbox.machines.get(id);
  expect(new X509Certificate(machine.servingCertificate.cert).subject).toContain(machine.identity.nodeName);
  expect(machine.kubeletConfig.registerWithTaints).toEqual([
    { key: 'karpenter.sh/unregistered', value: 'true', effect: 'NoExecute' },
  ]);
  expect(sandbox.cloud.instances.get(id)).toMatchObject({
    userData: await tenant.userData(shim.name),
    imageId: sandbox.cloud.image('4.21.0', 'amd64'),
  });
  await expect.poll(() => demo.status()).toMatchObject({ nodes: 1, nodeClaims: 1, vCPUs: 4 });
  await expect
    .poll(
      async () =>
        (await read(guest, kinds.ConfigMaps, { namespace: 'kube-system', name: 'autoprovision-status' }))
          .data,
    )
    .toMatchObject({ phase: 'Active', ready: 'True' });
});

test('tokens that are due are renewed in place, without a new pod', async () => {
  const before = {
    token: await file('guest-token'),
    deployment: (await demo.deployment()).metadata.generation,
  };
  const renewal = JSON.parse((await secret()).metadata.annotations['autoprovision.dev/tokens']);
  const annotations = {
    'autoprovision.dev/tokens': JSON.stringify({ ...renewal, renewAt: Date.now() + 300 }),
  };
  await management.patch(kinds.Secrets, demo.karpenterRef, { metadata: { annotations } });
  await expect.poll(() => file('guest-token')).not.toBe(before.token);
  expect((await demo.deployment()).metadata.generation).toBe(before.deployment);
});

const role = { name: 'autoprovision-karpenter' };
const policy = { name: 'autoprovision-node-classes' };
const crd = { name: 'nodepools.karpenter.sh' };
const everything = { apiGroups: ['*'], resources: ['*'], verbs: ['*'] };
test.each([
  ['a paused shim', management, NodePools, shim, { spec: { pausedUntil: 'true' } }],
  ['a scaled shim', management, NodePools, shim, { spec: { replicas: 3 } }],
  ['a shim without our label', management, NodePools, shim, { metadata: { labels: null } }],
  ["a shim's edited config", management, kinds.ConfigMaps, shim, { data: { more: 'text' } }],
  ['a widened role', guest, kinds.ClusterRoles, role, { rules: [everything] }],
  [
    'a policy that matches nothing',
    guest,
    kinds.AdmissionPolicyBindings,
    policy,
    { spec: { matchResources: { objectSelector: { matchLabels: { a: 'b' } } } } },
  ],
  ['an edited CRD', guest, kinds.Crds, crd, { spec: { names: { shortNames: ['np'] } } }],
  [
    'an edited default class',
    guest,
    NodeClassResource,
    { name: 'default' },
    { spec: { detailedMonitoring: true } },
  ],
])('%s is restored', async (_what, client, resource, ref, patch) => {
  const content = async () => {
    const { metadata, spec, rules, data } = await read(client, resource, ref);
    return { labels: metadata.labels, spec, rules, data };
  };
  const before = await content();
  await client.patch(resource, ref, patch);
  await expect.poll(content).toEqual(before);
});

test.each([
  ['shim', management, NodePools, shim],
  ['Deployment', management, kinds.Deployments, demo.karpenterRef],
  ['role', guest, kinds.ClusterRoles, role],
  ['admission policy', guest, kinds.AdmissionPolicies, policy],
  ['ServiceAccount', guest, kinds.ServiceAccounts, { namespace: 'kube-system', name: 'karpenter' }],
])('a deleted %s comes back', async (_what, client, resource, ref) => {
  const uid = async () => (await read(client, resource, ref))?.metadata.uid;
  const before = await uid();
  await client.delete(resource, ref);
  await expect.poll(async () => (await uid()) ?? before).not.toBe(before);
  await demo.ready();
});

test('the tokens belong to the ServiceAccount that exists now', async () => {
  const account = await read(guest, kinds.ServiceAccounts, { namespace: 'kube-system', name: 'karpenter' });
  await expect
    .poll(async () => claimsOf(await file('guest-token'))['kubernetes.io'].serviceaccount.uid)
    .toBe(account.metadata.uid);
});

test('an invalid shim is named, and clears by itself', async () => {
  const userData = (await demo.nodeClass()).spec.userData;
  await demo.override({ nodes: { release: 'releases.example/nonsense' } });
  expect(await demo.shows('ShimReady', 'ShimInvalid')).toContain('ValidReleaseImage=False');
  expect((await demo.nodeClass()).spec.userData).toBe(userData);
  await demo.override({});
  await demo.ready();
});

test('a failing cloud call is named, and clears by itself', async () => {
  sandbox.cloud.fail('DescribeInstances');
  const joined = demo.addNodes(1);
  expect(await demo.shows('CloudReady', 'CloudCallFailed')).toMatch(
    /DescribeInstances.*UnauthorizedOperation/,
  );
  sandbox.cloud.recover();
  await joined;
  await demo.ready();
});

test('a guest kubeconfig that would run a program is refused', async () => {
  const ref = { namespace: tenant.controlPlaneNamespace, name: 'admin-kubeconfig' };
  const { data } = await read(management, kinds.Secrets, ref);
  const withExec = kubeconfigText({ ...tenant.guest.access, token: 'x' }).replace(
    'token: x',
    'exec: {command: "true"}',
  );
  await management.patch(kinds.Secrets, ref, { data: { kubeconfig: base64(withExec) } });
  expect(await demo.shows('GuestReady', 'KubeconfigRefused')).toContain('exec');
  await management.patch(kinds.Secrets, ref, { data });
  await demo.ready();
});

// It is still in force at the restart below, which must not take the server's spelling for a difference.
test('a policy may spell quantities in any way', async () => {
  const resources = { requests: { cpu: 1, memory: '1.5Gi' } };
  await setPolicy(sandbox, 'all', { ...ON, karpenter: { resources } });
  await expect.poll(async () => JSON.stringify((await demo.deployment()).spec)).toContain('1536Mi');
  await demo.ready();
});

test('an unreachable guest is named, changes nothing, and clears by itself', async () => {
  await tenant.guest.stop();
  await demo.shows('GuestReady', 'GuestUnreachable');
  expect(await demo.status()).toMatchObject({ phase: 'Active', nodes: 2 });
  expect(await demo.replicas()).toBe(1);
  await tenant.guest.start();
  await demo.ready();
});

test('SIGTERM ends the operator cleanly, and a restart writes nothing', async () => {
  await expect
    .poll(async () => (await read(management, Policies, { name: 'all' })).status)
    .toMatchObject({ matched: 1, ready: 1 });
  await expect
    .poll(
      async () =>
        (await read(guest, kinds.ConfigMaps, { namespace: 'kube-system', name: 'autoprovision-status' })).data
          .ready,
    )
    .toBe('True');
  await expect.poll(async () => (await demo.status()).usage.nodes).toBe(2);
  expect((await operator.stop()).code).toBe(0);
  const before = await operatorWrites(sandbox, tenant);
  const status = await demo.status();

  operator = await sandbox.startOperator({ args: ['--log-level=debug', '--rotation-settle=300ms'] });
  await expect.poll(() => operator.logs()).toContain('finished a pass');
  expect(await demo.status()).toEqual(status);
  expect(await operatorWrites(sandbox, tenant)).toEqual(before);
});

test('what was removed while no operator ran is put back, though the status stayed Ready', async () => {
  await operator.stop();
  await management.delete(kinds.Deployments, demo.karpenterRef);
  await demo.ready();
  operator = await sandbox.startOperator();
  await expect.poll(() => demo.replicas()).toBe(1);
});

test.each([
  ['--unleash-url=me:hunter2@flags.example', /^error: --unleash-url is not an http or https URL$/m],
  ['--feature-gates=Autoprovison=true', /Autoprovison.*Autoprovision/],
  ['--feature-gates=Autoprovision=yes', /yes.*Autoprovision/],
  ['--feature-set=Preview', /Preview.*TechPreviewNoUpgrade/],
])('%s stops start-up, and names the cause', async (flag, message) => {
  const { code, stderr } = await sandbox.cli(['run', flag]);
  expect([code, stderr.trim().split('\n').length]).toEqual([1, 1]);
  expect(stderr).toMatch(message);
});
