import { beforeAll, describe, expect, test } from 'vitest';
import * as z from 'zod';
import { Autoprovisioner, Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { FINALIZER, GUEST_ACCOUNT, KARPENTER, MANAGED } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import * as kinds from '../../src/kube/objects/resources.ts';
import { ROLE_ARN_TEMPLATE } from '../../src/sandbox/sandbox.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import {
  HostedClusters,
  HostedControlPlanes,
  HostedNodePools,
} from '../../src/sandbox/stand-ins/hypershift/api.ts';
import { useSandbox } from '../support/sandbox.ts';

const { ConfigMaps, Deployments, manifest, Secrets } = kinds;

const sandbox = await useSandbox({ controllers: false });
const [demo, operator] = await Promise.all([
  sandbox.addHostedCluster({ name: 'demo' }),
  sandbox.startOperator({ args: ['--feature-gates=Autoprovision=true'] }),
]);
const admin = sandbox.management.client;
const account = namedClient('test', inlineEndpoint(await sandbox.management.accessAs(OPERATOR_ACCOUNT)));

const namespace = demo.controlPlaneNamespace;
const controlPlane = { namespace, name: demo.name };
const karpenter = { namespace, name: KARPENTER };
const shim = { namespace: demo.namespace, name: 'demo-autoprovision' };
const workers = { namespace: demo.namespace, name: 'demo-workers' };
const adminsFile = { namespace: OPERATOR_ACCOUNT.namespace, name: 'autoprovision-crds' };

const read = (kind, ref) => admin.get(kind, ref, z.any());
const phase = async () => (await admin.get(Autoprovisioners, demo.ref, Autoprovisioner))?.status?.phase;
const patchPod = (spec) => account.patch(Deployments, karpenter, { spec: { template: { spec } } });
const patchControlPlane = (metadata) => account.patch(HostedControlPlanes, controlPlane, { metadata });
const ours = (kind, ref, fields = {}) => manifest(kind, { ...ref, labels: MANAGED }, fields);

beforeAll(async () => {
  await sandbox.management.apply([
    manifest(Policies, { name: 'all' }, { spec: { aws: { roleARN: ROLE_ARN_TEMPLATE } } }),
    manifest(ConfigMaps, adminsFile),
  ]);
  await admin.patch(HostedControlPlanes, controlPlane, { metadata: { annotations: { theirs: 'kept' } } });
  await waitFor('the cluster to be Active', async () => (await phase()) === 'Active');
});

describe("the operator's ServiceAccount", () => {
  const NOT_OURS = 'only its own objects';
  const ONLY_FINALIZER = 'only the finalizer';
  const BY_RBAC = 'cannot';

  test.each([
    ['scale a NodePool', NOT_OURS, () => account.patch(HostedNodePools, workers, { spec: { replicas: 0 } })],
    ['delete a NodePool', NOT_OURS, () => account.delete(HostedNodePools, workers)],
    [
      'claim a NodePool by labelling it',
      NOT_OURS,
      () => account.patch(HostedNodePools, workers, { metadata: { labels: MANAGED } }),
    ],
    ["delete an admin's ConfigMap", NOT_OURS, () => account.delete(ConfigMaps, adminsFile)],
    [
      'create an object without its label',
      'marked as its own',
      () => account.create(manifest(ConfigMaps, { namespace, name: 'autoprovision-bare' })),
    ],
    [
      'create a ConfigMap of any name',
      'in their name',
      () => account.create(ours(ConfigMaps, { namespace, name: 'settings' })),
    ],
    [
      'scale up a shim',
      'zero replicas',
      () => account.patch(HostedNodePools, shim, { spec: { replicas: 1 } }),
    ],
    [
      'autoscale a shim',
      'zero replicas',
      () =>
        account.patch(HostedNodePools, shim, { spec: { replicas: null, autoScaling: { min: 1, max: 2 } } }),
    ],
    [
      'create a pool with machines',
      'zero replicas',
      async () => {
        const spec = { ...(await read(HostedNodePools, shim)).spec, replicas: 2 };
        return account.create(ours(HostedNodePools, { ...shim, name: 'more' }, { spec }));
      },
    ],
    [
      'pause a control plane',
      ONLY_FINALIZER,
      () => account.patch(HostedControlPlanes, controlPlane, { spec: { pausedUntil: 'true' } }),
    ],
    [
      "drop another's finalizer",
      ONLY_FINALIZER,
      async () => {
        const setAsAdmin = (finalizers) =>
          admin.patch(HostedControlPlanes, controlPlane, { metadata: { finalizers } });
        await setAsAdmin([FINALIZER, 'example.com/theirs']);
        return patchControlPlane({ finalizers: [FINALIZER] }).finally(() => setAsAdmin([FINALIZER]));
      },
    ],
    ['label a control plane', ONLY_FINALIZER, () => patchControlPlane({ labels: MANAGED })],
    ['add another annotation', ONLY_FINALIZER, () => patchControlPlane({ annotations: { new: '' } })],
    ['change an annotation', ONLY_FINALIZER, () => patchControlPlane({ annotations: { theirs: 'x' } })],
    ['remove an annotation', ONLY_FINALIZER, () => patchControlPlane({ annotations: { theirs: null } })],
    ['run a pod under another account', 'unprivileged', () => patchPod({ serviceAccountName: 'default' })],
    ["use the host's processes", 'unprivileged', () => patchPod({ hostPID: true })],
    [
      "mount the host's files",
      'unprivileged',
      () => {
        const volumes = ['credentials', 'tmp'].map((name) => ({ name, hostPath: { path: '/data' } }));
        return patchPod({ volumes });
      },
    ],
    [
      'run Karpenter outside a control plane',
      'control plane namespace',
      async () => {
        const { spec } = await read(Deployments, karpenter);
        return account.apply(ours(Deployments, { ...karpenter, namespace: 'default' }, { spec }));
      },
    ],
    [
      'write a Secret that Kubernetes would fill',
      'Opaque',
      async () => {
        const labels = { 'hypershift.openshift.io/hosted-control-plane': 'true' };
        await admin.apply(manifest(kinds.Namespaces, { name: 'empty', labels }));
        const annotations = { 'kubernetes.io/service-account.name': 'default' };
        const ref = { namespace: 'empty', name: KARPENTER, annotations };
        return account.apply(ours(Secrets, ref, { type: 'kubernetes.io/service-account-token' }));
      },
    ],
    [
      'create an override',
      'override nothing',
      () =>
        account.create(ours(Autoprovisioners, { ...demo.ref, name: 'next' }, { spec: { suspend: true } })),
    ],
    ['change an override', BY_RBAC, () => account.patch(Autoprovisioners, demo.ref, { spec: {} })],
    ['change a policy', BY_RBAC, () => account.patch(Policies, { name: 'all' }, { spec: {} })],
    ['change a HostedCluster', BY_RBAC, () => account.patch(HostedClusters, demo.ref, { spec: {} })],
    ['delete a control plane', BY_RBAC, () => account.delete(HostedControlPlanes, controlPlane)],
    ['delete a Secret', BY_RBAC, () => account.delete(Secrets, { namespace, name: 'admin-kubeconfig' })],
    ['change its own Deployment', BY_RBAC, () => account.patch(Deployments, OPERATOR_ACCOUNT, {})],
    [
      'lift its confinement',
      BY_RBAC,
      () => account.delete(kinds.AdmissionPolicyBindings, { name: 'autoprovision-confinement' }),
    ],
    ['take a Lease elsewhere', BY_RBAC, () => account.create(ours(kinds.Leases, karpenter))],
  ])('cannot %s', async (_what, refusal, attempt) => {
    await expect(attempt()).rejects.toMatchObject({ code: 403, message: expect.stringContaining(refusal) });
  });

  test("can take over the private link's ConfigMap, but not delete one that is not its own", async () => {
    const subnets = { namespace, name: 'karpenter-subnets' };
    await admin.create(manifest(ConfigMaps, subnets));
    await expect(account.delete(ConfigMaps, subnets)).rejects.toThrow(NOT_OURS);
    await account.apply(ours(ConfigMaps, subnets, { data: { subnetIDs: '[]' } }));
    await account.delete(ConfigMaps, subnets);
    expect(await read(ConfigMaps, subnets)).toBeUndefined();
  });

  test('can restore a shim that lost its label and was scaled up', async () => {
    await admin.patch(HostedNodePools, shim, { metadata: { labels: null }, spec: { replicas: 3 } });
    await expect
      .poll(() => read(HostedNodePools, shim))
      .toMatchObject({ metadata: { labels: MANAGED }, spec: { replicas: 0 } });
  });
});

test("the operator's pod passes the restricted level, which its namespace enforces", async () => {
  const { spec } = (await read(Deployments, OPERATOR_ACCOUNT)).spec.template;
  const create = (name, changes) =>
    admin.create(manifest(kinds.Pods, { ...OPERATOR_ACCOUNT, name }, { spec: { ...spec, ...changes } }));
  await expect(create('as-installed', {})).resolves.toMatchObject({ kind: 'Pod' });
  await expect(create('weakened', { securityContext: {} })).rejects.toThrow('restricted');
});

test('Karpenter can read nodes in the guest, and no Secret', async () => {
  const client = namedClient('test', inlineEndpoint(await demo.guest.accessAs(GUEST_ACCOUNT)));
  const secret = { namespace: GUEST_ACCOUNT.namespace, name: 'private' };
  await demo.guest.apply([manifest(Secrets, secret)]);
  await expect(client.list(kinds.Nodes, z.unknown())).resolves.toEqual([]);
  await expect(client.get(Secrets, secret, z.unknown())).rejects.toMatchObject({ code: 403 });
  for (const selection of [{}, { namespace: secret.namespace }, { namespace: 'default' }]) {
    await expect(client.list(Secrets, z.unknown(), selection)).rejects.toMatchObject({ code: 403 });
  }
  client.close();
});

test('metrics follow a cluster, and end with it', async () => {
  const series = async () => (await operator.metrics()).split('\n').filter((line) => !line.startsWith('#'));
  const cluster = 'hosted_cluster="clusters/demo"';
  await demo.guest.apply([nodePool(), pod('web')]);
  await expect
    .poll(series)
    .toEqual(
      expect.arrayContaining([
        `autoprovision_cluster_gate_enabled{${cluster},source="flag"} 1`,
        `autoprovision_cluster_phase{${cluster},phase="Active"} 1`,
        `autoprovision_cluster_ready{${cluster}} 1`,
        `autoprovision_cluster_nodes{${cluster}} 1`,
        `autoprovision_cluster_oldest_pending_csr_seconds{${cluster}} 0`,
        'autoprovision_csr_verdicts_total{verdict="Approved"} 2',
        'autoprovision_policy_valid{policy="all"} 1',
        'autoprovision_shards_held 1',
        'kubernetes_feature_enabled{name="Autoprovision",stage="ALPHA"} 1',
      ]),
    );
  expect((await series()).filter((line) => line.includes('unleash'))).toEqual([]);

  await admin.patch(Autoprovisioners, demo.ref, { spec: { suspend: true } });
  await expect
    .poll(async () => (await series()).filter((line) => line.includes('_phase')))
    .toEqual([`autoprovision_cluster_phase{${cluster},phase="Paused"} 1`]);
  expect((await read(Deployments, karpenter)).spec.replicas).toBe(0);

  await demo.delete();
  await expect.poll(async () => (await series()).filter((line) => line.includes(cluster))).toEqual([]);
});

test('none of that needed a right that the operator lacks', async () => {
  const writes = await sandbox.management.writes({ userAgent: 'autoprovision' });
  expect(writes.filter(({ verb }) => verb === 'delete')).not.toEqual([]);
  expect(writes.filter(({ code }) => code === 403)).toEqual([]);
});
