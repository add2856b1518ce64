// With the real Karpenter: nodes are replaced only in their window and their cluster's turn.
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import * as z from 'zod';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { ConfigMaps, manifest, Pods } from '../../src/kube/objects/resources.ts';
import { NodeClaims, NodeClasses, NodePools, TYPE_LABEL } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { CLOSED_WINDOW, machineConfig, OPEN_WINDOW } from '../support/rollouts.ts';
import { liveClaims } from './karpenter/gate.ts';
import { holds } from './karpenter/guest.ts';
import { letTimeOut, watchLaunches } from './karpenter/launches.ts';
import { Policies, Rig } from './karpenter/rig.ts';

const rig = new Rig();
let small;
let large;
let launches;

// The first run builds Karpenter.
beforeAll(async () => {
  await rig.start(false);
  launches = watchLaunches(rig.sandbox);
  [small, large] = await Promise.all([rig.addCluster('small'), rig.addCluster('large')]);
  await Promise.all([small.addPool('default'), large.addPool('default')]);
  await Promise.all([small.addNodes('default', 1), large.addNodes('default', 2)]);
  await rig.sandbox.management.apply(
    ['bad', 'good'].map((name) => manifest(ConfigMaps, { ...small.tenant.ref, name }, machineConfig(name))),
  );
}, 30 * 60_000);
afterEach(({ task }) => {
  if (task.result?.state === 'fail') console.error(rig.diagnosis());
});
afterAll(() => rig.close());

const setNodes = (nodes) =>
  rig.sandbox.management.client.patch(Policies, { name: 'all' }, { spec: { nodes } });
const rolloutOf = async (guest) => (await guest.status()).rollout;
const shows = (guest, rollout) => expect.poll(() => rolloutOf(guest)).toMatchObject(rollout);
const isDone = (guest) => expect.poll(() => rolloutOf(guest)).toBeUndefined();
const drifting = (guest) => guest.claims().filter((claim) => holds(claim, 'Drifted'));
const allowDisruptions = (guest, nodes) =>
  guest.client.patch(NodePools, { name: 'default' }, { spec: { disruption: { budgets: [{ nodes }] } } });

/** An evicted pod does not come back, and Karpenter launches no replacement for a node that is empty. */
async function occupyNodes(guest) {
  const pods = () => guest.client.list(Pods, z.any(), { labelSelector: 'pool=default' });
  await guest.addPods('default', guest.claims('default').length - (await pods()).length);
  await expect.poll(async () => (await pods()).filter(({ spec }) => !spec.nodeName)).toEqual([]);
}

async function isReplaced(guest, old: string[]) {
  const state = async () => ({
    old: (await guest.instanceIDs()).filter((id) => old.includes(id)),
    drifting: drifting(guest).length,
    hasNode: liveClaims(guest, 'default').some((claim) => holds(claim, 'Initialized')),
  });
  await expect.poll(state).toEqual({ old: [], drifting: 0, hasNode: true });
}

test('outside the window a new release replaces no node, and a new machine gets it', async () => {
  await setNodes({ maintenanceWindows: [CLOSED_WINDOW] });
  const before = await large.instanceIDs();
  await large.tenant.startUpgrade('4.22.0');
  await large.tenant.completeUpgrade();
  const imageId = rig.sandbox.cloud.image('4.22.0', 'amd64');
  // It is killed as soon as it has begun to write.
  await expect
    .poll(() => large.nodeClass().spec.amiSelectorTerms, { interval: 5 })
    .toEqual([{ id: imageId }]);
  await rig.startOperator();
  await shows(large, { reason: 'OutsideWindow', nodesLeft: 2 });
  await large.tenant.expireRetiredTokens();
  await large.rotationDone(await large.rotateToken());

  const [added] = await large.addNodes('default', 1);
  expect(await large.instanceOf(added)).toMatchObject({ imageId });
  await large.checkDrift();
  expect([...large.drifted]).toEqual([]);
  expect(await large.instanceIDs()).toEqual(expect.arrayContaining(before));
  expect((await rig.sandbox.cli(['status'])).stdout).toMatch(
    /OutsideWindow +the platform.* 2 +clusters\/large/,
  );
});

test('a window that closes starts no further node, and the next one finishes the work', async () => {
  const imageId = rig.sandbox.cloud.image('4.22.0', 'amd64');
  const old = (await large.instances()).filter((each) => each.imageId !== imageId).map(({ id }) => id);
  await allowDisruptions(large, '0');
  await setNodes({ maintenanceWindows: [OPEN_WINDOW] });
  await expect.poll(() => drifting(large)).toHaveLength(2);
  await setNodes({ maintenanceWindows: [CLOSED_WINDOW] });
  await expect.poll(() => drifting(large)).toEqual([]);
  await allowDisruptions(large, '100%');

  const opensAt = Math.ceil((Date.now() + 15_000) / 60_000) * 60_000;
  const schedule = `${new Date(opensAt).getUTCMinutes()} ${new Date(opensAt).getUTCHours()} * * *`;
  await setNodes({ maintenanceWindows: [{ schedule, duration: '2h' }] });
  const { length } = launches.all;
  await expect.poll(() => launches.all.length).toBeGreaterThan(length);
  expect(Date.now()).toBeGreaterThan(opensAt);
  await rig.startOperator();
  await isReplaced(large, old);
  await isDone(large);
});

test('a bad config stops after its first cluster, with no node lost, until it is undone', async () => {
  const before = [await small.instanceIDs(), await large.instanceIDs()];
  const { userData } = large.nodeClass().spec;
  const { length: launchedBefore } = launches.all;
  launches.cutOff.add('default');
  await setNodes({ maintenanceWindows: null, config: [{ name: 'bad' }] });
  await shows(large, { reason: 'RolloutQueued', changes: ['nodes.config'] });
  await rig.startOperator();
  await shows(small, { reason: 'NodesBeingReplaced' });
  await rig.startOperator();

  const joining = () => small.claims().find(({ status }) => status?.providerID && !status.nodeName);
  await expect.poll(joining).toBeDefined();
  await shows(small, { message: 'waiting for the first new node to be Ready' });
  await letTimeOut(small.client, joining().metadata.name);
  await shows(small, { reason: 'RolloutFailed' });
  await rig.startOperator();
  await shows(large, { reason: 'RolloutHalted', message: 'the change failed in clusters/small' });
  await expect.poll(() => rig.operator.metrics()).toContain('reason="RolloutFailed"} 1');
  expect(large.nodeClass().spec.userData).toBe(userData);
  expect(await small.instanceIDs()).toEqual(expect.arrayContaining(before[0]));

  launches.cutOff.clear();
  const halted = launches.all.slice(launchedBefore + 1);
  await setNodes({ config: null });
  for (const instance of halted) launches.resume(instance);
  await isDone(large);
  await isDone(small);
  expect(await large.instanceIDs()).toEqual(before[1]);
  await expect.poll(() => drifting(small)).toEqual([]);
  await expect.poll(() => small.instanceIDs()).toHaveLength(1);
});

test('a tenant who blocks their own drain holds up nobody else', async () => {
  await allowDisruptions(small, '0');
  await Promise.all([small, large].map(occupyNodes));
  const [kept, old] = [await small.instanceIDs(), await large.instanceIDs()];
  await setNodes({ config: [{ name: 'good' }] });
  await isReplaced(large, old);
  await isDone(large);
  expect(await small.instanceIDs()).toEqual(kept);
  await shows(small, { reason: 'NodesBeingReplaced', nodesLeft: 1 });
  await allowDisruptions(small, '100%');
  await isReplaced(small, kept);
});

test("a pin that vanishes waits for the window, and a tenant's own edit does not", async () => {
  await occupyNodes(small);
  await rig.override(small.tenant, { nodes: { release: '4.21.0' } });
  await setNodes({ maintenanceWindows: [CLOSED_WINDOW] });
  await expect.poll(async () => (await small.condition('Ready')).observedGeneration).toBe(2);
  await small.tenant.startUpgrade('4.22.0');
  await small.tenant.completeUpgrade();
  const before = await small.instanceIDs();
  small.drifted.clear();
  await rig.sandbox.management.client.delete(Autoprovisioners, small.tenant.ref);
  await expect
    .poll(async () => (await small.status())?.rollout)
    .toMatchObject({
      reason: 'OutsideWindow',
      changes: ['nodes.release'],
    });
  await small.checkDrift();
  expect([...small.drifted]).toEqual([]);

  await small.cluster.apply([
    manifest(NodeClasses, { name: 'default' }, { spec: { tags: { team: 'blue' } } }),
  ]);
  await isReplaced(small, before);
});

test("a new template for a policy's NodePool replaces no further node once the window has closed", async () => {
  const givePool = (edition, nodes, window) => {
    const requirements = [{ key: TYPE_LABEL, operator: 'In', values: ['m6i.xlarge'] }];
    const spec = {
      template: { metadata: { labels: { edition } }, spec: { requirements } },
      disruption: { consolidateAfter: 'Never', budgets: [{ nodes }] },
    };
    const patch = { spec: { nodePools: [{ name: 'given', spec }], nodes: { maintenanceWindows: [window] } } };
    return rig.sandbox.management.client.patch(Policies, { name: 'all' }, patch);
  };
  const budgets = async () => (await large.get(NodePools, 'given'))?.spec.disruption.budgets;
  await givePool('first', '0', CLOSED_WINDOW);
  await expect.poll(budgets).toHaveLength(1);
  const [{ metadata }] = await large.addNodes('given', 1);
  await givePool('second', '0', OPEN_WINDOW);
  await expect.poll(() => large.drifted.get(metadata.name)).toBe('NodePoolDrifted');

  await givePool('second', '1', CLOSED_WINDOW);
  await expect.poll(budgets).toEqual([{ nodes: '1' }, { nodes: '0', reasons: ['Drifted'] }]);
  await shows(large, { reason: 'OutsideWindow', nodesLeft: 1 });
  expect(liveClaims(large, 'given')).toMatchObject([{ metadata: { name: metadata.name } }]);
  await givePool('second', '1', OPEN_WINDOW);
  await expect.poll(() => large.get(NodeClaims, metadata.name)).toBeUndefined();
});

test('after a suspension, scale-up resumes at once, and expired nodes go one at a time', async () => {
  const setExpiry = (expireAfter) =>
    large.client.patch(NodePools, { name: 'brief' }, { spec: { template: { spec: { expireAfter } } } });
  await occupyNodes(large);
  await large.addPool('brief', { disruption: { budgets: [{ nodes: '0' }] } });
  await setExpiry('40s');
  const old = await large.addNodes('brief', 3);
  await rig.override(large.tenant, { suspend: true });
  await setExpiry('Never');
  const expiresAt = Math.max(...old.map(({ metadata }) => Date.parse(metadata.creationTimestamp))) + 40_000;
  await expect.poll(Date.now).toBeGreaterThan(expiresAt);
  const names = old.map(({ metadata }) => metadata.name);
  const nodes = () => liveClaims(large, 'brief').filter((claim) => holds(claim, 'Initialized'));
  expect(nodes()).toHaveLength(3);

  await rig.override(large.tenant, { suspend: null });
  let mostAtOnce = 0;
  const expired = () => {
    const ending = large.claims('brief').filter(({ metadata }) => metadata.deletionTimestamp);
    mostAtOnce = Math.max(mostAtOnce, ending.length);
    return large.claims('brief').filter(({ metadata }) => names.includes(metadata.name));
  };
  await Promise.all([
    large.addNodes('default', 1),
    expect.poll(expired, { timeout: 300_000, interval: 20 }).toEqual([]),
  ]);
  expect(mostAtOnce).toBe(1);
});
