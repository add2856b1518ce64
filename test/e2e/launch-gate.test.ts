// With the real Karpenter: no machine is launched that cannot join, and no node ends that cannot be replaced.
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import * as z from 'zod';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { refusesLaunch } from '../../src/karpenter/launch-policy.ts';
import { Events, manifest, Pods } from '../../src/kube/objects/resources.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { NodeClaims, NodeClasses, NodePools } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { letTimeOut, watchLaunches } from './karpenter/launches.ts';
import { expectClosed, gateOf, karpenterLogs, liveClaims, SKIPS_POOL } from './karpenter/gate.ts';
import { holds } from './karpenter/guest.ts';
import { Policies, Rig } from './karpenter/rig.ts';

const KEEP_DRIFTED = { disruption: { budgets: [{ nodes: '0', reasons: ['Drifted'] }] } };
const FLAGS = ['--trial-interval=20s', '--rotation-settle=4s'];
const ELDERS = Array.from({ length: 8 }, (_, index) => `elder-${index}`);
const rig = new Rig();
let guest;
let launches;

// The first run builds Karpenter.
beforeAll(async () => {
  await rig.start(false);
  await rig.startOperator(...FLAGS);
  launches = watchLaunches(rig.sandbox);
  guest = await rig.addCluster('gate');
  await guest.addPool('default', KEEP_DRIFTED);
  await guest.cluster.apply(ELDERS.map((name) => invalidClass(name)));
}, 30 * 60_000);
afterEach(({ task }) => {
  if (task.result?.state === 'fail') console.error(rig.diagnosis());
});
afterAll(() => rig.close());

const expectReady = (reason = 'AsExpected') =>
  expect.poll(() => guest.condition('Ready')).toMatchObject({ reason });
const booting = (pool) =>
  liveClaims(guest, pool).filter(({ status }) => status?.providerID && !status.nodeName);

/** It gets no userdata, so Karpenter has little to ask the cloud about it. */
function invalidClass(name) {
  return manifest(NodeClasses, { name }, { spec: { kubelet: { clusterDNS: ['10.0.0.10'] } } });
}

async function eventsOn(kind, name) {
  const fieldSelector = `involvedObject.kind=${kind},involvedObject.name=${name}`;
  return (await guest.client.list(Events, z.any(), { fieldSelector })).map(({ reason }) => reason);
}

async function removePool(name) {
  const pods = await guest.client.list(Pods, z.any(), { labelSelector: `pool=${name}` });
  for (const { metadata } of pods) await guest.client.delete(Pods, metadata);
  await guest.client.delete(NodePools, { name });
}

test('a new class with an image of its own and a mistyped pin launches nothing, and starves no pod', async () => {
  const annotations = { [ANNOTATIONS.version]: '4.21.O' };
  const spec = {
    ...(await guest.get(NodeClasses, 'default')).spec,
    userData: undefined,
    amiSelectorTerms: [{ id: rig.sandbox.cloud.image('another', 'amd64') }],
  };
  await guest.cluster.apply([manifest(NodeClasses, { name: 'typo', annotations }, { spec })]);
  await expect.poll(async () => holds(await guest.get(NodeClasses, 'typo'), 'Ready')).toBe(true);
  await expect
    .poll(() => gateOf(guest, 'typo'))
    .toMatchObject({ launchesAllowed: false, reason: 'UnknownRelease' });
  await expectReady();

  // Karpenter prefers this pool, and the pod could use either.
  const preferred = nodePool({ name: 'typo', nodeClass: 'typo' });
  await guest.cluster.apply([{ ...preferred, spec: { ...preferred.spec, weight: 100 } }, pod('anywhere')]);
  await expectClosed(guest, 'typo', 'UnknownRelease');
  await expectReady('UnknownRelease');
  await expect.poll(async () => (await guest.get(Pods, 'anywhere', 'default')).spec.nodeName).toBeDefined();
  expect(launches.of('typo')).toEqual([]);
  await expect.poll(() => eventsOn('NodePool', 'typo')).toContain('UnknownRelease');
  await expect.poll(() => eventsOn('EC2NodeClass', 'typo')).toContain('UnknownRelease');

  await guest.client.patch(
    NodeClasses,
    { name: 'typo' },
    { metadata: { annotations: { [ANNOTATIONS.version]: null } } },
  );
  await guest.addNodes('typo', 1);
  await expectReady();
  await removePool('typo');
});

test('a mistyped karpenter.image holds up no rotation', async () => {
  const nodes = liveClaims(guest, 'default').map(({ metadata }) => metadata.name);
  const setImage = (image) =>
    rig.sandbox.management.client.patch(Policies, { name: 'all' }, { spec: { karpenter: { image } } });
  rig.sandbox.workloads.brokenImages.add('images.example/karpenter:typo');
  await setImage('images.example/karpenter:typo');
  await expectReady('KarpenterFailed');
  for (let round = 0; round < 2; round += 1) await guest.rotationDone(await guest.rotateToken());
  await guest.addNodes('default', 1);
  expect(liveClaims(guest, 'default').map(({ metadata }) => metadata.name)).toEqual(
    expect.arrayContaining(nodes),
  );
  await setImage(null);
  await expectReady();
});

test('a launch that would overlap the swap of a token waits for it', async () => {
  const old = guest.nodeClass().spec.userData;
  const first = await guest.startLaunch();
  const userData = await guest.rotateToken();
  await expect.poll(() => refusesLaunch(guest.client, 'default')).toBe(true);
  // Karpenter plans nothing while a launch is in flight, so this stands for a second claim of the same batch.
  const { metadata, spec } = first.claim();
  const { labels, annotations, ownerReferences } = metadata;
  const waits = karpenterLogs(guest, /waits a moment for autoprovision/);
  await guest.client.create(
    manifest(NodeClaims, { name: 'second', labels, annotations, ownerReferences }, { spec }),
  );
  await waits();

  const launchedFirst = await first.finish();
  await expect.poll(async () => holds(await guest.get(NodeClaims, 'second'), 'Initialized')).toBe(true);
  await guest.rotationDone(userData);
  expect((await guest.instanceOf(launchedFirst)).userData).toBe(old);
  expect((await guest.instanceOf(await guest.get(NodeClaims, 'second'))).userData).toBe(userData);
  await guest.checkDrift();
  expect([...guest.drifted]).toEqual([]);
  await guest.client.delete(NodeClaims, { name: 'second' });
  await expect.poll(() => guest.get(NodeClaims, 'second')).toBeUndefined();
});

test("a machine that is booting keeps its token when the class's kubelet settings are edited", async () => {
  await guest.addPool('edited', { ...KEEP_DRIFTED, classSpec: { kubelet: { maxPods: 100 } } });
  launches.cutOff.add('edited');
  await guest.addPods('edited', 1);
  await expect.poll(() => booting('edited')).toHaveLength(1);
  const [slow] = launches.of('edited');

  await guest.client.patch(NodeClasses, { name: 'edited' }, { spec: { kubelet: { maxPods: 120 } } });
  await expect.poll(() => guest.nodeClass('edited').spec.userData).not.toBe(slow.userData);
  await guest.classObserved('edited');
  // A rotation is over only after the class has settled, and the operator has made many passes.
  await guest.rotationDone(await guest.rotateToken());
  launches.resume(slow);
  await expect.poll(() => guest.claims('edited').map((claim) => holds(claim, 'Initialized'))).toEqual([true]);
  expect(launches.of('edited')).toEqual([slow]);
  await expect
    .poll(() => guest.nodeClass('edited').metadata.annotations[ANNOTATIONS.injected])
    .not.toContain('earlierShims');
});

describe('when machines do not join for a cause that cannot be seen', () => {
  let old;

  /** Resolves once Karpenter has given up on the launches that are under way. */
  async function failRound(count) {
    await expect.poll(() => booting('cut-off')).toHaveLength(count);
    const names = booting('cut-off').map(({ metadata }) => metadata.name);
    await Promise.all(names.map((name) => letTimeOut(guest.client, name)));
    await expect
      .poll(() => booting('cut-off').filter(({ metadata }) => names.includes(metadata.name)))
      .toEqual([]);
  }

  test('the class closes after three launches, and its nodes outlive their expiry', async () => {
    await guest.addPool('cut-off', KEEP_DRIFTED);
    const expireAfter = (value) =>
      guest.client.patch(
        NodePools,
        { name: 'cut-off' },
        { spec: { template: { spec: { expireAfter: value } } } },
      );
    await expireAfter('100s');
    old = await guest.addNodes('cut-off', 2);
    await expireAfter('Never');
    const triesToEnd = karpenterLogs(guest, /kept past its expiry/);
    // Launches that begin together count as one batch.
    await expect.poll(() => Date.now() - Date.parse(old[1].metadata.creationTimestamp)).toBeGreaterThan(4000);

    launches.cutOff.add('cut-off');
    await guest.addPods('cut-off', 1);
    for (let round = 0; round < 3; round += 1) await failRound(1);
    await expectClosed(guest, 'cut-off', 'LaunchesFailing');
    await expect.poll(() => guest.condition('LaunchesAllowed')).toMatchObject({ reason: 'LaunchesFailing' });
    expect(launches.of('cut-off')).toHaveLength(2 + 3);

    await guest.addNodes('default', 1);
    await triesToEnd();
    expect(liveClaims(guest, 'cut-off').filter((claim) => holds(claim, 'Initialized'))).toHaveLength(2);
  });

  test('a trial is one machine, however many pods wait, and a restart forgets nothing', async () => {
    await guest.addPods('cut-off', 3);
    await failRound(1);
    await expect.poll(() => gateOf(guest, 'cut-off')).toMatchObject({ failedLaunches: 4, trials: 1 });
    await rig.startOperator(...FLAGS);
    await expect.poll(() => booting('cut-off')).toHaveLength(1);
    await expect
      .poll(() => gateOf(guest, 'cut-off'))
      .toMatchObject({ trialClaim: booting('cut-off')[0].metadata.name });
    await karpenterLogs(guest, SKIPS_POOL)();
    expect(launches.of('cut-off')).toHaveLength(2 + 3 + 2);
  });

  test('an expired node whose machine is gone is still cleaned up', async () => {
    const lost = old.pop();
    await rig.real.moto.terminate((await guest.instanceOf(lost)).id);
    await expect.poll(() => guest.get(NodeClaims, lost.metadata.name)).toBeUndefined();
    expect(await guest.instanceOf(old[0])).toBeDefined();
  });

  test('launches resume once a trial joins, and then the expired node is replaced', async () => {
    launches.cutOff.delete('cut-off');
    launches.resume(launches.of('cut-off').at(-1));
    await expectReady();
    await expect.poll(() => guest.instanceOf(old[0])).toBeUndefined();
    const pending = () =>
      guest.client.list(Pods, z.any(), { labelSelector: 'pool=cut-off', fieldSelector: 'spec.nodeName=' });
    await expect.poll(pending).toEqual([]);
    expect(await gateOf(guest, 'cut-off')).not.toHaveProperty('failedLaunches');
  });
});

test('among 260 classes, and with every shim taken, those that have nodes are served', async () => {
  await guest.cluster.apply(Array.from({ length: 260 }, (_, index) => invalidClass(`a-spare-${index}`)));
  for (const [index, name] of ELDERS.entries())
    await guest.client.patch(
      NodeClasses,
      { name },
      { spec: { kubelet: { clusterDNS: null, maxPods: 50 + index } } },
    );
  const reasons = async () => (await guest.status()).nodeClasses.map(({ reason }) => reason);
  await expect.poll(reasons).toEqual(expect.arrayContaining(['TooManyNodeClasses', 'TooManyShims']));
  await expectReady();
  const before = guest.nodeClass('edited').spec.userData;
  await guest.rotationDone(await guest.rotateToken());
  await expect.poll(() => guest.nodeClass('edited').spec.userData).not.toBe(before);
  launches.cutOff.delete('edited');
  await guest.addNodes('edited', 1);
});
