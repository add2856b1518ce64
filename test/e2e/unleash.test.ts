// The built operator against a real Unleash server. The tests are one story, and run in order.
import { afterAll, expect, test } from 'vitest';
import * as z from 'zod';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { Policies } from '../../src/api/policy.ts';
import { Deployments, manifest } from '../../src/kube/objects/resources.ts';
import { ROLE_ARN_TEMPLATE } from '../../src/sandbox/sandbox.ts';
import { HostedClusters } from '../../src/sandbox/stand-ins/hypershift/api.ts';
import { useSandbox } from '../support/sandbox.ts';
import { UnleashServer } from '../support/unleash-server.ts';

const unleash = await UnleashServer.create();
afterAll(() => unleash.close());
const sandbox = await useSandbox();
const { management } = sandbox;

const FLAGS = 'projects/default/features';
const FLAG = `${FLAGS}/Autoprovision`;
const ENVIRONMENT = `${FLAG}/environments/${UnleashServer.environment}`;

// One cluster has a guest, and so a Karpenter to lose. The others only need a gate.
const live = await sandbox.addHostedCluster({ name: 'live' });
const guestless = Array.from({ length: 19 }, (_, index) => `tenant-${index}`);
for (const name of guestless) await sandbox.addHostedCluster({ name, guest: false });
const names = ['live', ...guestless].sort();

await sandbox.install();
await management.apply([
  manifest(Policies, { name: 'role' }, { spec: { aws: { roleARN: ROLE_ARN_TEMPLATE } } }),
]);
// Archiving the only flag would leave an empty list, which the operator does not believe.
await unleash.admin('POST', FLAGS, { name: 'Unrelated' });

const startOperator = () =>
  sandbox.startOperator({
    args: [`--unleash-url=${unleash.url}`, '--unleash-interval=250ms'],
    env: { UNLEASH_API_TOKEN: unleash.token },
  });
let operator = await startOperator();

const provisioners = () => management.client.list(Autoprovisioners, z.any());
const gates = async () => (await provisioners()).map(({ status }) => status?.gate);
const everywhere = (enabled, source) => names.map(() => ({ enabled, source }));
const enabledNames = async () =>
  (await provisioners()).filter(({ status }) => status.gate.enabled).map(({ metadata }) => metadata.name);
const livePhase = async () =>
  (await provisioners()).find(({ metadata }) => metadata.name === 'live').status.phase;
const karpenter = () =>
  management.client.get(
    Deployments,
    { namespace: live.controlPlaneNamespace, name: 'autoprovision-karpenter' },
    z.any(),
  );

async function setStrategy({ rollout = 100, stickiness = 'default', constraints = [] }) {
  const [{ id }] = await unleash.admin('GET', `${ENVIRONMENT}/strategies`);
  const parameters = { rollout: String(rollout), stickiness, groupId: 'Autoprovision' };
  await unleash.admin('PUT', `${ENVIRONMENT}/strategies/${id}`, {
    name: 'flexibleRollout',
    parameters,
    constraints,
  });
}

/** Who Unleash itself puts in the rollout, by its playground. */
async function rolloutMembers() {
  const members = [];
  for (const name of names) {
    const { features } = await unleash.admin('POST', 'playground', {
      environment: UnleashServer.environment,
      projects: ['default'],
      context: { appName: 'autoprovision', userId: `clusters/${name}` },
    });
    if (features.find((feature) => feature.name === 'Autoprovision').isEnabled) members.push(name);
  }
  return members;
}

/** Waits for a pass over every cluster, by a change to each override that decides nothing. */
async function passOverAll() {
  for (const { metadata, spec } of await provisioners()) {
    const suspend = spec?.suspend === false ? null : false;
    await management.client.patch(Autoprovisioners, metadata, { spec: { suspend } });
  }
  const isBehind = ({ metadata, status }) => status.observedGeneration !== metadata.generation;
  await expect.poll(async () => (await provisioners()).filter(isBehind)).toEqual([]);
}

test('a server without the flag has no opinion', async () => {
  await expect.poll(gates).toEqual(everywhere(false, 'default'));
});

test('switching the flag starts and removes Karpenter, with no restart', async () => {
  await unleash.admin('POST', FLAGS, { name: 'Autoprovision' });
  await expect.poll(gates).toEqual(everywhere(false, 'unleash'));

  await unleash.admin('POST', `${ENVIRONMENT}/on`);
  await expect.poll(gates).toEqual(everywhere(true, 'unleash'));
  await expect.poll(livePhase).toBe('Active');
  expect(await karpenter()).toMatchObject({ spec: { replicas: 1 } });

  await unleash.admin('POST', `${ENVIRONMENT}/off`);
  await expect.poll(gates).toEqual(everywhere(false, 'unleash'));
  await expect.poll(karpenter).toBeUndefined();
});

test('a gradual rollout only adds clusters, and keeps them across a restart and random stickiness', async () => {
  await setStrategy({ rollout: 30 });
  await unleash.admin('POST', `${ENVIRONMENT}/on`);
  const few = await rolloutMembers();
  expect(few.length).toBeGreaterThan(0);
  await expect.poll(enabledNames).toEqual(few);

  await setStrategy({ rollout: 70 });
  const more = await rolloutMembers();
  expect(more).toEqual(expect.arrayContaining(few));
  expect(more.length).toBeGreaterThan(few.length);
  await expect.poll(enabledNames).toEqual(more);

  await setStrategy({ rollout: 30, stickiness: 'random' });
  await expect.poll(enabledNames).toEqual(few);
  await operator.stop();
  operator = await startOperator();
  await passOverAll();
  expect(await enabledNames()).toEqual(few);
});

test("a constraint follows the cluster's labels", async () => {
  const contextName = 'label.example.com~tier';
  const label = (name, tier) =>
    management.client.patch(
      HostedClusters,
      { namespace: 'clusters', name },
      { metadata: { labels: { 'example.com/tier': tier } } },
    );
  await unleash.admin('POST', 'context', { name: contextName });
  await label('tenant-1', 'canary');
  await label('tenant-2', 'stable');
  await setStrategy({ constraints: [{ contextName, operator: 'IN', values: ['canary'] }] });
  await expect.poll(enabledNames).toEqual(['tenant-1']);

  await label('live', 'canary');
  await expect.poll(enabledNames).toEqual(['live', 'tenant-1']);
});

test('an outage changes nothing, across an operator restart too, and a later change arrives', async () => {
  await expect.poll(livePhase).toBe('Active');
  const before = { gates: await gates(), karpenter: (await karpenter()).metadata };

  await unleash.stop();
  await expect.poll(() => operator.logs()).toContain('cannot read flags from Unleash');
  expect((await operator.stop()).stderr).not.toContain(unleash.token);
  operator = await startOperator();
  await passOverAll();
  expect(await gates()).toEqual(before.gates);
  await expect.poll(livePhase).toBe('Active');
  const { uid, generation } = before.karpenter;
  expect((await karpenter()).metadata).toMatchObject({ uid, generation });

  await unleash.start();
  await setStrategy({});
  await expect.poll(gates).toEqual(everywhere(true, 'unleash'));
});

test('archiving the flag leaves the decision to the other sources', async () => {
  await unleash.admin('DELETE', FLAG);
  await expect.poll(gates).toEqual(everywhere(false, 'default'));
});
