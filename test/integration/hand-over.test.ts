// A rotation that the operator leaves unfinished must neither hide drift nor cause it.
import { expect, test } from 'vitest';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { isTrue, WholeObject } from '../../src/kube/objects/metadata.ts';
import { manifest } from '../../src/kube/objects/resources.ts';
import { HASH, HASH_VERSION, NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const demo = await Served.add(sandbox, { name: 'demo' });
const { tenant, guest } = demo;
const OPTIONS = { args: ['--leader-elect=false', '--rotation-settle=300ms'] };
let operator = await sandbox.startOperator(OPTIONS);
await setPolicy(sandbox, 'all', ON);

const name = 'own';
const autoNode = {
  provisionerConfig: {
    name: 'Karpenter',
    karpenter: { platform: 'AWS', aws: { roleARN: tenant.roleARN } },
  },
};
const claims = () => guest.list(NodeClaims, WholeObject);
const shielded = async () =>
  (await claims()).filter(({ metadata }) => ANNOTATIONS.shieldedHash in metadata.annotations).length;
const drifted = async () =>
  (await claims()).filter(({ status }) => isTrue(status.conditions, 'Drifted')).length;
const edit = (spec) => guest.patch(NodeClassResource, { name }, { spec });

/** With Karpenter stopped, a rotation gets as far as the swap. */
async function swap() {
  await demo.override({ suspend: true });
  await expect.poll(() => sandbox.workloads.isRunning(tenant.controlPlaneNamespace)).toBe(false);
  const { userData } = (await demo.nodeClass(name)).spec;
  await tenant.rotateTokens();
  await expect.poll(async () => (await demo.nodeClass(name)).spec.userData).not.toBe(userData);
  expect(await shielded()).toBe(2);
}

async function release() {
  await operator.stop();
  expect(await sandbox.cli(['release', tenant.key])).toMatchObject({ code: 0 });
  expect(await shielded()).toBe(0);
  operator = await sandbox.startOperator(OPTIONS);
}

async function resume() {
  await demo.override({});
  await demo.ready();
}

/** Karpenter compares the claims with their class again, and finds them equal. */
async function expectInStep() {
  const stamps = async () => {
    const objects = [await demo.nodeClass(name), ...(await claims())];
    return new Set(
      objects.map(({ metadata: { annotations } }) => `${annotations[HASH]} ${annotations[HASH_VERSION]}`),
    );
  };
  await expect.poll(async () => [...(await stamps())]).toEqual([expect.stringMatching(/^\d+ v5$/)]);
  expect([await shielded(), await drifted()]).toEqual([0, 0]);
}

test('a harmless edit during a rotation drifts nothing', async () => {
  const disks = ['a', 'b'].map((letter) => ({ deviceName: `/dev/xvd${letter}`, ebs: { volumeSize: '1Ti' } }));
  await demo.ready();
  await guest.create(manifest(NodeClassResource, { name }, { spec: { blockDeviceMappings: disks } }));
  await expect
    .poll(async () => isTrue((await demo.nodeClass(name)).status?.conditions ?? [], 'Ready'))
    .toBe(true);
  await demo.addNodes(2, { name, nodeClass: name });
  await swap();
  await edit({
    blockDeviceMappings: [
      { ...disks[1], rootVolume: false },
      { ...disks[0], ebs: { volumeSize: '1024Gi' } },
    ],
  });
  await resume();
  await expectInStep();
});

test('a release leaves no claim shielded, and none drifts when Karpenter is installed again', async () => {
  await swap();
  await release();
  await resume();
  await expectInStep();
});

test("a move to HyperShift's own Karpenter does the same", async () => {
  await swap();
  await tenant.patch({ spec: { autoNode } });
  await expect.poll(shielded).toBe(0);
  await tenant.patch({ spec: { autoNode: null } });
  await resume();
  await expectInStep();
});

test('a real edit during the rotation still drifts after a release', async () => {
  await swap();
  await operator.stop();
  await edit({ detailedMonitoring: true });
  await release();
  await resume();
  await expect.poll(drifted).toBe(2);
});

test.each(['being deleted', 'gone'])(
  'the claims of a class that is %s get their hash back',
  async (state) => {
    await guest.delete(NodeClassResource, { name });
    if (state === 'gone') await guest.patch(NodeClassResource, { name }, { metadata: { finalizers: null } });
    const annotations = { [HASH]: null, [ANNOTATIONS.shieldedHash]: '1234' };
    for (const { metadata } of await claims())
      await guest.patch(NodeClaims, metadata, { metadata: { annotations } });
    await expect.poll(shielded).toBe(0);
    expect((await demo.claims()).map((claim) => claim.annotations[HASH])).toEqual(['1234', '1234']);
  },
);
