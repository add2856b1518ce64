// What a policy gives a cluster beyond its Karpenter: NodePools, hibernation and the management cluster's tokens.
import { decodeJwt } from 'jose';
import { expect, test } from 'vitest';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { mintCloudToken } from '../../src/cluster/runtime/tokens.ts';
import { NodePools } from '../../src/karpenter/node-pools.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { Pods, Secrets } from '../../src/kube/objects/resources.ts';
import { ControlPlanes } from '../../src/platforms/hypershift/objects.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { managementIssuer, printedSubjects } from '../support/management-issuer.ts';
import { useSandbox } from '../support/sandbox.ts';
import { deletePolicy, ON, operatorWrites, read, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox();
const { cloud, management } = sandbox;
const demo = await Served.add(sandbox, { name: 'demo' });
const { tenant, guest } = demo;
const FLAGS = ['--leader-elect=false', '--deletion-timeout=2s'];
let operator = await sandbox.startOperator({ args: FLAGS });

const pool = (name) => read(guest, NodePools, { name });
const weightOf = async (name) => (await pool(name))?.spec.weight;
const weighing = (weight, ...names) => names.map((name) => ({ name, spec: { weight } }));
const givePools = (nodePools) => setPolicy(sandbox, 'all', { ...ON, nodePools });

test('one policy takes a new cluster to a running pod', async () => {
  await guest.create(pod('web'));
  await givePools([{ name: 'general', spec: {} }]);
  await expect.poll(async () => (await read(guest, Pods, pod('web').metadata)).spec.nodeName).toBeDefined();
  await demo.ready();
});

test('a pool follows its policy, an edit is undone, and a deleted one comes back', async () => {
  await givePools(weighing(10, 'general', 'spare'));
  await expect.poll(() => weightOf('general')).toBe(10);
  await guest.patch(NodePools, { name: 'general' }, { spec: { weight: 20, limits: { cpu: 1 } } });
  await expect.poll(async () => (await pool('general')).spec).not.toHaveProperty('limits');
  expect(await weightOf('general')).toBe(10);
  await expect.poll(() => weightOf('spare')).toBe(10);
  await guest.delete(NodePools, { name: 'spare' });
  await expect.poll(() => weightOf('spare')).toBe(10);
});

test('an edit is undone even if it comes while the operator is still writing the pool', async () => {
  for (let round = 0; round < 10; round += 1) {
    await guest.patch(NodePools, { name: 'spare' }, { spec: { weight: 20 } });
    await expect.poll(() => weightOf('spare'), { interval: 1 }).toBe(10);
  }
});

test.each([
  ['client-side', []],
  ['server-side', ['--server-side']],
])('a tenant takes a pool over by a %s apply', async (name, flags) => {
  await givePools(weighing(10, 'general', name));
  await expect
    .poll(async () => (await pool(name))?.metadata.annotations)
    .toHaveProperty([ANNOTATIONS.applied]);
  const own = nodePool({ name });
  const apply = () =>
    tenant.guest.kubectl(
      ['apply', ...flags, '-f', '-'],
      JSON.stringify({ ...own, spec: { ...own.spec, weight: 30 } }),
    );
  await expect.poll(() => apply().then(() => true)).toBe(true);
  await expect.poll(async () => (await pool(name)).metadata.labels).toEqual({});
  await givePools(weighing(11, name, 'general'));
  await expect.poll(() => weightOf('general')).toBe(11);
  expect(await weightOf(name)).toBe(30);
});

test('a spec that the guest refuses is reported with its cause, and changes nothing', async () => {
  await givePools([{ name: 'general', spec: { wieght: 5 } }]);
  expect(await demo.shows('NodePoolsReady', 'NodePoolRefused')).toContain('wieght');
  expect(await weightOf('general')).toBe(11);
  await demo.ready();
  await givePools(weighing(1000, 'heavy'));
  expect(await demo.shows('Ready', 'NodePoolRefused')).toContain('spec.weight');

  await givePools([]);
  await demo.ready();
  expect([await weightOf('general'), demo.instances().length]).toEqual([11, 1]);
});

test('neither a changed label nor a deleted policy hibernates, and an order does', async () => {
  const always = [{ schedule: '* * * * *', duration: '1h', hibernate: true }];
  await setPolicy(sandbox, 'nights', { selector: { matchLabels: { tier: 'dev' } }, schedules: always });
  await expect
    .poll(async () => (await read(management.client, Policies, { name: 'nights' })).status)
    .toBeDefined();
  await tenant.patch({ metadata: { labels: { tier: 'dev' } } });
  expect(await demo.shows('NothingIgnored', 'HibernationNotOrdered')).toContain('policy/nights');
  await deletePolicy(sandbox, 'nights');

  await setPolicy(sandbox, 'awake', { priority: 2, hibernate: false });
  await setPolicy(sandbox, 'forgotten', { priority: 1, hibernate: true });
  const record = async () => (await demo.controlPlane()).metadata.annotations[ANNOTATIONS.record];
  await expect.poll(record).toContain('"overruledHibernations":["policy/forgotten"]');
  await deletePolicy(sandbox, 'awake');
  await expect
    .poll(() => demo.shows('NothingIgnored', 'HibernationNotOrdered'))
    .toContain('policy/forgotten');
  expect((await sandbox.cli(['gates', tenant.key])).stdout).toContain('does not hibernate the cluster');
  await demo.shows('LaunchesAllowed', 'AsExpected');
  expect((await demo.claims()).map(({ deleting }) => deleting)).toEqual([false]);

  await demo.override({ hibernate: true });
  await demo.shows('LaunchesAllowed', 'Hibernating');
  await expect.poll(() => demo.instances()).toEqual([]);
  await demo.ready();
  await demo.override({ hibernate: false });
  await demo.shows('LaunchesAllowed', 'AsExpected');

  // An override that is broken does not get its cluster out of an enforced order.
  await demo.override({ schedules: [{ ...always[0], timeZone: 'Nowhere' }] });
  await demo.shows('GateEnabled', 'InvalidOverride');
  await setPolicy(sandbox, 'forced', { enforce: true, hibernate: true });
  await demo.shows('LaunchesAllowed', 'Hibernating');
  await demo.override({ hibernate: false });
  await deletePolicy(sandbox, 'forced');
  await demo.addNodes(1, { name: 'general' });
});

test('a cluster moves between issuers only once the cloud accepts the new one, and a restart writes nothing', async () => {
  const issuerInUse = async () => {
    const { data } = await read(management.client, Secrets, demo.karpenterRef);
    return decodeJwt(Buffer.from(data['cloud-token'], 'base64').toString()).iss;
  };
  const settings = { ...ON, nodePools: weighing(11, 'general'), limits: { nodes: 9 } };
  const moveTo = (tokenIssuer) => setPolicy(sandbox, 'all', { ...settings, tokenIssuer });
  await moveTo('Management');
  await demo.shows('CloudReady', 'CloudCallFailed');
  expect(await issuerInUse()).toBe(tenant.guest.issuer.url);
  const subjects = await printedSubjects(sandbox, tenant.key);
  cloud.iam.trust(tenant.roleARN, managementIssuer(sandbox, subjects[management.issuer.url]));
  await expect.poll(issuerInUse).toBe(management.issuer.url);
  await moveTo('Guest');
  await expect.poll(issuerInUse).toBe(tenant.guest.issuer.url);
  await moveTo('Management');
  await expect.poll(issuerInUse).toBe(management.issuer.url);
  cloud.iam.distrust(tenant.roleARN, tenant.guest.issuer);
  await demo.ready();

  await operator.stop();
  const restart = async () => {
    operator = await sandbox.startOperator({ args: [...FLAGS, '--log-level=debug'] });
    await expect.poll(() => operator.logs()).toContain('finished a pass');
    await operator.stop();
    return operatorWrites(sandbox, tenant);
  };
  const settled = await restart();
  expect(await restart()).toEqual(settled);
});

test('the operator may ask for no other token of its namespace', async () => {
  const client = namedClient('operator', inlineEndpoint(await management.accessAs(OPERATOR_ACCOUNT)));
  await expect(mintCloudToken(client, OPERATOR_ACCOUNT, 'any')).rejects.toThrow(
    'may ask only for the tokens',
  );
  client.close();
});

test("with its guest dead and all of its objects gone, a deleted cluster's machines are still ended", async () => {
  expect(demo.instances()).toHaveLength(1);
  await tenant.guest.stop();
  operator = await sandbox.startOperator({ args: ['--leader-elect=false'] });
  await tenant.delete();
  await demo.inPhase('Deleting', 'Deleting');
  await operator.stop();
  await management.client.patch(ControlPlanes, (await demo.controlPlane()).metadata, {
    metadata: { finalizers: null },
  });
  await expect.poll(() => tenant.exists()).toBe(false);

  await sandbox.startOperator({ args: FLAGS });
  await expect.poll(() => demo.instances()).toEqual([]);
});
