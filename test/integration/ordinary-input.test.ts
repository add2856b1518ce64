import { expect, test } from 'vitest';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { Secrets } from '../../src/kube/objects/resources.ts';
import { ControlPlanes } from '../../src/platforms/hypershift/objects.ts';
import { kubeconfigText } from '../../src/sandbox/servers/clients.ts';
import { openCrd } from '../../src/sandbox/stand-ins/hypershift/api.ts';
import { hostedCluster, withDefaults } from '../../src/sandbox/stand-ins/hypershift/cluster-objects.ts';
import { base64 } from '../../src/util/schemas.ts';
import { ordinaryForms } from '../support/ordinary-forms.ts';
import { useSandbox } from '../support/sandbox.ts';
import { deletePolicy, ON, read, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const management = sandbox.management.client;
const { region, rolesRef } = hostedCluster(withDefaults({ name: 'bare' }), '').spec.platform.aws;
const [longest, bare] = await Promise.all([
  // Its control plane namespace has the 63 characters that Kubernetes allows.
  Served.add(sandbox, {
    namespace: 'c',
    name: 'n'.repeat(61),
    infraID: 'longest',
    workers: false,
    multiArch: true,
  }),
  Served.add(sandbox, {
    name: 'bare',
    workers: false,
    installed: false,
    spec: { platform: { type: 'AWS', aws: { region, rolesRef } }, issuerURL: undefined },
  }),
]);
await sandbox.startOperator();
await setPolicy(sandbox, 'all', { ...ON, aws: { ...ON.aws, instanceProfile: '${infraID}-worker' } });

test.each([
  ['the longest name', longest],
  ['no optional field, no NodePool and no completed release', bare],
])('a cluster with %s gets a node', async (_what, cluster) => {
  await cluster.ready();
  expect(await cluster.addNodes(1)).toHaveLength(1);
});

test("a guest's kubeconfig works however it was saved, and is refused with a file path", async () => {
  const ref = { namespace: bare.tenant.controlPlaneNamespace, name: 'admin-kubeconfig' };
  const publish = (text) => management.patch(Secrets, ref, { data: { kubeconfig: base64(text) } });
  const clean = kubeconfigText(bare.tenant.guest.access);
  for (const text of Object.values(ordinaryForms(clean))) {
    await publish(clean.replace('client-key-data', 'client-key'));
    expect(await bare.shows('GuestReady', 'KubeconfigRefused')).toContain('must not have client-key');
    await publish(text);
    await bare.ready();
  }
});

test('a cluster that cannot be read is named, keeps its Karpenter, and holds up no other', async () => {
  const { metadata } = await bare.controlPlane();
  const store = (text) =>
    management.patch(ControlPlanes, metadata, { metadata: { annotations: { [ANNOTATIONS.record]: text } } });
  await store('{"format":');
  expect(await bare.shows('Ready', 'ClusterUnreadable')).toContain(ANNOTATIONS.record);
  await longest.addNodes(1);
  expect((await sandbox.cli(['status'])).stdout).toMatch(
    /n{61}.{0,200}Active[^]{0,2000}bare.{0,200}ClusterUnreadable/,
  );
  expect(await bare.replicas()).toBe(1);
  await store(metadata.annotations[ANNOTATIONS.record]);
  await bare.ready();
});

test("a policy that only a later version's CRD allows holds its own clusters, and no others", async () => {
  await sandbox.management.apply([openCrd(Policies, 'Cluster')]);
  const later = {
    namespaces: ['clusters'],
    featureGates: { Autoprovision: false },
    whenDisabled: 'Hibernate',
  };
  await expect.poll(() => setPolicy(sandbox, 'later', later).then(() => true)).toBe(true);
  expect(await bare.shows('GateEnabled', 'InvalidPolicy')).toContain('whenDisabled');
  await expect
    .poll(async () => (await read(management, Policies, { name: 'later' })).status?.conditions)
    .toMatchObject([{ type: 'Valid', status: 'False' }]);
  await longest.ready();
  await longest.addNodes(1);
  expect([await bare.replicas(), bare.instances().length]).toEqual([1, 1]);
  await deletePolicy(sandbox, 'later');
  await bare.ready();
});
