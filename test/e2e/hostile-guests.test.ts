import { readFileSync } from 'node:fs';
import { afterEach, expect, onTestFinished, test } from 'vitest';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { Csrs, manifest, Nodes } from '../../src/kube/objects/resources.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { providerIdOf } from '../../src/sandbox/stand-ins/aws/instances.ts';
import { BOOTSTRAPPER, submitCsr } from '../../src/sandbox/stand-ins/csr.ts';
import { idleLauncher } from '../../src/sandbox/stand-ins/workloads.ts';
import {
  addBulkyClass,
  addClaim,
  floodWithBulk,
  floodWithClaims,
  floodWithClasses,
  floodWithCsrs,
  times,
} from '../support/floods.ts';
import { misbehave } from '../support/hostile-server.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, read, Served, setPolicy } from '../support/served.ts';

const MEMORY_LIMIT_MIB = 512;
/** Only a call that lists all of a cluster's machines has this filter. */
const LISTING = 'tag-key';

// The floods add up: by the last test, the guest holds all of them.
const sandbox = await useSandbox({ launcher: idleLauncher, controllers: false });
const hostile = await addCluster('hostile');
const neighbour = await addCluster('neighbour');
let operator = await sandbox.startOperator();
await setPolicy(sandbox, 'all', ON);

async function addCluster(name) {
  const served = await Served.add(sandbox, { name, controllers: false });
  const access = await served.tenant.guest.accessAs(BOOTSTRAPPER);
  return Object.assign(served, { bootstrapper: namedClient('kubelet', inlineEndpoint(access)) });
}

function launch({ tenant }) {
  const tags = { [`kubernetes.io/cluster/${tenant.infraID}`]: 'owned', 'karpenter.sh/nodepool': 'default' };
  return sandbox.cloud.launch({ tags });
}

/** A real machine asks for its first certificate. Resolves to a check that it gets it. */
async function startJoining(cluster) {
  const instance = launch(cluster);
  await addClaim(cluster.guest, instance.id, { providerID: providerIdOf(instance) });
  const { name } = await submitCsr(cluster.bootstrapper, {
    kind: 'client',
    nodeName: instance.privateDnsName,
  });
  const conditions = async () => (await read(cluster.guest, Csrs, { name })).status.conditions;
  return () => expect.poll(conditions).toMatchObject([{ type: 'Approved' }]);
}

async function expectJoin(cluster) {
  const expectApproval = await startJoining(cluster);
  await expectApproval();
}

/** Resolves to a check that a count has since grown by no more than a burst and a rate allow. */
async function budget(count, burst, perSecond) {
  const [before, since] = [await count(), Date.now()];
  return async () => {
    await expect.poll(count).toBeGreaterThan(before);
    const used = (await count()) - before;
    expect(used).toBeLessThanOrEqual(burst + (perSecond * (Date.now() - since)) / 1000);
  };
}

/** The neighbour's machines are looked up too, within a budget of its own. */
function hostileLookups() {
  const neighbours = new Set(neighbour.instances());
  return describeCalls().filter(
    (values) => !values.some((value) => value === LISTING || neighbours.has(value)),
  ).length;
}

/** The machines are also listed for their usage, within another budget. Further pages do not count. */
function hostileListings() {
  const tag = `tag:kubernetes.io/cluster/${hostile.tenant.infraID}`;
  const firstPages = describeCalls(({ NextToken }) => NextToken === undefined);
  return firstPages.filter((values) => values.includes(LISTING) && values.includes(tag)).length;
}

function describeCalls(keep = () => true) {
  return sandbox.cloud.calls
    .filter(({ action, parameters }) => action === 'DescribeInstances' && keep(parameters))
    .map(({ parameters }) => Object.values(parameters));
}

const writesOf = (cluster, resource) => async () =>
  (await cluster.writes({ userAgent: 'autoprovision' })).filter((write) => write.resource === resource)
    .length;

/** The peak with no limit set, which is more than it would take under one. */
function expectWithinMemory() {
  const peakKiB = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${operator.pid}/status`, 'utf8'))[1];
  expect(peakKiB / 1024).toBeLessThan(MEMORY_LIMIT_MIB);
}

afterEach(async () => {
  await neighbour.ready();
  await expectJoin(neighbour);
  expectWithinMemory();
});

test.each([
  ['an endless watch line', 'LimitExceeded', 'a watch event is larger than'],
  ['an endless answer', 'LimitExceeded', 'an answer is larger than'],
  ['endless pages', 'LimitExceeded', 'more than 1000 pages'],
  ['lists that always expire', 'GuestUnreachable', 'HTTP status 410'],
  ['a watch that never begins', 'GuestUnreachable', 'no answer within 15 s'],
  ['a byte each second', 'GuestUnreachable', 'no answer within 15 s'],
  ['no answer', 'GuestUnreachable', 'no answer within 15 s'],
])('a guest with %s shows %s, and keeps its Karpenter', async (how, reason, cause) => {
  await hostile.ready();
  onTestFinished(await misbehave(sandbox, hostile.tenant, how));
  expect(await hostile.shows('GuestReady', reason)).toContain(cause);
  expect(await hostile.replicas()).toBe(1);
});

test('a guest with endless watch events holds up no other', async () => {
  await hostile.ready();
  onTestFinished(await misbehave(sandbox, hostile.tenant, 'endless watch events'));
  await hostile.shows('GuestReady', 'RequestFailed');
  await expectJoin(neighbour);
});

test('a tenant that flaps a class causes few writes and shims on the management cluster', async () => {
  await hostile.ready();
  const expectFewStatuses = await budget(writesOf(sandbox.management, 'autoprovisioners/status'), 200, 4);
  const expectFewShims = await budget(writesOf(sandbox.management, 'nodepools'), 2 * 24, 2 / 60);
  const nodeClass = { name: 'flapping' };
  await hostile.guest.create(manifest(NodeClassResource, nodeClass, { spec: {} }));
  for (let maxPods = 10; maxPods < 1500; maxPods += 1) {
    await hostile.guest.patch(NodeClassResource, nodeClass, { spec: { kubelet: { maxPods } } });
  }
  expect(await hostile.shows('NodeClassesReady', 'TooManyShims')).toContain('too often');
  await hostile.guest.delete(NodeClassResource, nodeClass);
  await expectFewStatuses();
  await expectFewShims();
});

test('5,000 nodes meet no limit', async () => {
  await times(5000, async () => {
    const instance = launch(hostile);
    const nodeName = instance.privateDnsName;
    await hostile.guest.create(manifest(Nodes, { name: nodeName }));
    await addClaim(hostile.guest, instance.id, { providerID: providerIdOf(instance), nodeName });
  });
  await expect.poll(async () => (await hostile.status()).nodes).toBe(5000);
  await hostile.ready();
  expect((await hostile.status()).conditions.filter(({ status }) => status !== 'True')).toEqual([]);
  await expectJoin(hostile);
});

test('among 10,000 claims a machine still joins, and the cloud is asked at a bounded rate', async () => {
  const expectFewCalls = await budget(hostileLookups, 60 + 5, 1);
  const listings = hostileListings();
  await floodWithClaims(hostile.guest, 5000);
  expect(await hostile.shows('WithinLimits', 'LimitExceeded')).toContain(
    'NodeClaims: there are more than 7500',
  );
  await expectJoin(hostile);
  await expectFewCalls();
  expect(hostileListings() - listings).toBeLessThanOrEqual(20);
});

test('among 10,000 junk CSRs a machine still joins, and Events are written at a bounded rate', async () => {
  const expectFewEvents = await budget(writesOf(hostile.tenant.guest, 'events'), 50, 0.5);
  const expectFewCalls = await budget(hostileLookups, 60 + 5, 1);
  await floodWithCsrs(hostile.bootstrapper, 10_000);
  await expect
    .poll(() => hostile.shows('WithinLimits', 'LimitExceeded'))
    .toContain('CSRs: there are more than 7500');
  await expectJoin(hostile);
  await expectFewEvents();
  await expectFewCalls();
});

test('megabyte objects are read past, or refused where they would have to be kept', async () => {
  await floodWithBulk(hostile.guest, 60);
  await times(10, (index) => addBulkyClass(hostile.guest, `bulky-${index}`), 4);
  expect(await hostile.shows('NodeClassesReady', 'LimitExceeded')).toContain('together they are larger than');
  await expectJoin(hostile);
  await times(10, (index) => hostile.guest.delete(NodeClassResource, { name: `bulky-${index}` }), 4);
});

test('of 1,000 node classes the first 250 are served, and Karpenter runs on', async () => {
  await floodWithClasses(hostile.guest, 1000);
  await expect.poll(() => hostile.shows('NodeClassesReady', 'TooManyNodeClasses')).toContain('at most 250');
  expect(await hostile.replicas()).toBe(1);
  await expectJoin(hostile);
});

test('an operator that starts into all of this approves a machine that was waiting', async () => {
  await operator.stop();
  const expectApproval = await startJoining(hostile);
  operator = await sandbox.startOperator();
  await expectApproval();
});
