// What the operator still does while a kind of the management cluster cannot be watched, or is not served at all.
import { expect, onTestFinished, test } from 'vitest';
import * as z from 'zod';
import { ourCrds } from '../../src/api/crds.ts';
import { UPGRADES_CONFIGMAP } from '../../src/api/names.ts';
import { ClusterRoles, ConfigMaps, Crds, Deployments } from '../../src/kube/objects/resources.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const management = sandbox.management.client;
const served = await Served.add(sandbox, { name: 'demo' });
const MACHINE_DEPLOYMENTS = { name: 'machinedeployments.cluster.x-k8s.io' };
const image = (tag) => ({ karpenter: { image: `images.example/karpenter:${tag}` } });
let operator;

async function restartOperator() {
  await operator?.stop();
  operator = await sandbox.startOperator({
    args: ['--rotation-settle=100ms', '--leader-elect=false'],
    wait: false,
  });
}

async function readiness() {
  const answer = await fetch(`${operator.url}/readyz`);
  return `${answer.status} ${await answer.text()}`;
}

/** Takes rights on one kind from the operator, until the test ends. Watches that are open stay so. */
async function forbid(verbs, resource) {
  const role = await management.get(ClusterRoles, { name: OPERATOR_ACCOUNT.name }, z.any());
  const rules = role.rules.map((rule) =>
    rule.resources.includes(resource) && !rule.resourceNames
      ? { ...rule, verbs: rule.verbs.filter((verb) => !verbs.includes(verb)) }
      : rule,
  );
  await management.patch(ClusterRoles, role.metadata, { rules });
  onTestFinished(() => management.patch(ClusterRoles, role.metadata, { rules: role.rules }));
}

async function expectRotation() {
  const before = (await served.nodeClass()).spec.userData;
  await served.tenant.rotateTokens();
  await expect.poll(async () => (await served.nodeClass()).spec.userData).not.toBe(before);
}

const renewCertificate = () => sandbox.machines.get(served.instances()[0]).renewServingCertificate();

test('MachineDeployments are read in the stored version, which needs no conversion webhook', async () => {
  await sandbox.install();
  await setPolicy(sandbox, 'all', { ...ON, ...image('1') });
  sandbox.hypershift.conversion.isDown = true;
  onTestFinished(() => void (sandbox.hypershift.conversion.isDown = false));
  await restartOperator();
  await served.ready();
  await served.addNodes(1);
  expect(await readiness()).toBe('200 ok\n');
});

test('and in the older version where only that is served', async () => {
  const { versions } = (await management.get(Crds, MACHINE_DEPLOYMENTS, z.any())).spec;
  const older = versions.map((version) => ({ ...version, served: version.name === 'v1beta1' }));
  await management.patch(Crds, MACHINE_DEPLOYMENTS, { spec: { versions: older } });
  onTestFinished(() => management.patch(Crds, MACHINE_DEPLOYMENTS, { spec: { versions } }));
  const before = (await served.nodeClass()).spec.userData;
  await operator.stop();
  await served.tenant.rotateTokens();
  await restartOperator();
  await expect.poll(async () => (await served.nodeClass()).spec.userData).not.toBe(before);
});

test.each(['machinedeployments', 'nodepools'])(
  'while %s cannot be listed, certificates are approved',
  async (kind) => {
    await forbid(['list'], kind);
    await restartOperator();
    await expect.poll(() => served.shows('ShimReady', 'RequestFailed')).toContain(kind);
    await renewCertificate();
    expect(await readiness()).toMatch(new RegExp(`^503 cannot watch ${kind}`));
  },
);

test('while Deployments cannot be watched, a broken upgrade keeps its slot, and suspend works', async () => {
  await restartOperator();
  await served.ready();
  await forbid(['list', 'watch'], 'deployments');
  await sandbox.management.stop();
  await sandbox.management.start();
  await expect.poll(readiness).toMatch(/^503 cannot watch deployments.*forbidden/);

  sandbox.workloads.brokenImages.add(image('bad').karpenter.image);
  await setPolicy(sandbox, 'all', { ...ON, ...image('bad') });
  await served.shows('Ready', 'KarpenterFailed');
  const slots = () => management.get(ConfigMaps, { ...OPERATOR_ACCOUNT, name: UPGRADES_CONFIGMAP }, z.any());
  await expect.poll(async () => (await slots()).data.clusters).toContain('"failed":true');
  await expectRotation();

  await setPolicy(sandbox, 'all', { ...ON, ...image('1'), suspend: true });
  await expect.poll(() => served.replicas()).toBe(0);
  await management.patch(Deployments, served.karpenterRef, { spec: { replicas: 1 } });
  await expect.poll(() => served.replicas()).toBe(0);
  await setPolicy(sandbox, 'all', { ...ON, ...image('1') });
  await expect.poll(() => served.replicas()).toBe(1);
}, 180_000);

test('without the Autoprovisioner CRD, rotation, approvals and suspend go on, also after a restart', async () => {
  await restartOperator();
  await served.ready();
  await setPolicy(sandbox, 'all', { aws: ON.aws, ...image('1') });
  await served.override({ featureGates: ON.featureGates });
  await expect.poll(async () => (await served.status()).gate.source).toBe('override');
  await served.ready();
  const crd = { name: 'autoprovisioners.autoprovision.dev' };
  await management.delete(Crds, crd);
  await expect.poll(readiness).toMatch(/^503 cannot watch autoprovisioners/);
  await expectRotation();
  // The override that switched the gate on went with its CRD.
  expect(await served.replicas()).toBe(1);

  await restartOperator();
  await renewCertificate();
  await setPolicy(sandbox, 'all', { ...ON, ...image('1'), suspend: true });
  await expect.poll(() => served.replicas()).toBe(0);

  await sandbox.management.apply(ourCrds());
  await expect.poll(readiness, { timeout: 60_000 }).toBe('200 ok\n');
  await served.inPhase('Paused', 'Suspended');
});
