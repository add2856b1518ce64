// A new token alone replaces no node. Every test here shares one fleet, which would be replaced at once if it drifted.
import { afterEach, beforeAll, describe, expect, test } from 'vitest';
import { OPERATOR } from '../../src/api/names.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { findCondition } from '../../src/kube/objects/metadata.ts';
import { manifest } from '../../src/kube/objects/resources.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { HASH_VERSION, NodeClasses } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { fitBrakes, holdRotation, STEPS } from './karpenter/brakes.ts';
import { eventually, holds } from './karpenter/guest.ts';
import { onBothCrdSets } from './karpenter/rig.ts';

const FLEET = 20;
const ROOT = { deviceName: '/dev/xvda', ebs: { volumeSize: '120Gi' } };
/** The same two disks, to Karpenter. */
const SPELLINGS = [
  [ROOT, { deviceName: '/dev/xvdb', ebs: { volumeSize: '1Ti' } }],
  [{ deviceName: '/dev/xvdb', ebs: { volumeSize: '1024Gi' }, rootVolume: false }, ROOT],
];

onBothCrdSets((rig) => {
  let guest;
  let fleet;

  beforeAll(async () => {
    guest = await rig.addCluster('rotation');
    await guest.addPool('default');
    // Applying a manifest makes the class the tenant's, so that edits to it stay.
    await guest.client.apply(
      manifest(NodeClasses, { name: 'default' }, { spec: { blockDeviceMappings: SPELLINGS[0] } }),
    );
    await eventually(async () => {
      const { metadata, status } = await guest.get(NodeClasses, 'default');
      expect(findCondition(status.conditions, 'Ready').observedGeneration).toBe(metadata.generation);
    });
    fleet = (await guest.addNodes('default', FLEET)).map(({ metadata }) => metadata.name);
    await fitBrakes(guest);
  });

  function respell() {
    const [{ deviceName }] = guest.nodeClass().spec.blockDeviceMappings;
    const blockDeviceMappings = SPELLINGS.find(([first]) => first.deviceName !== deviceName);
    return guest.client.patch(NodeClasses, { name: 'default' }, { spec: { blockDeviceMappings } });
  }

  describe('no node drifts or ends', () => {
    afterEach(async () => {
      await guest.checkDrift();
      expect(guest.drifted).toEqual(new Map());
      expect(rig.sandbox.cloud.instances.size).toBe((await guest.instances()).length);
      expect(guest.claims().filter(({ metadata }) => metadata.deletionTimestamp)).toEqual([]);
      expect(guest.refusals()).toEqual([]);
    });

    test('in ten rotations', async () => {
      for (let rotation = 0; rotation < 10; rotation += 1)
        await guest.rotationDone(await guest.rotateToken());
      expect(await guest.instances()).toHaveLength(FLEET);
    });

    test('when the operator is killed before it begins', async () => {
      const userData = await guest.rotateToken();
      await rig.operator.kill();
      await rig.startOperator();
      await guest.rotationDone(userData);
    });

    test.each(Object.keys(STEPS))('when the operator is killed %s', async (step) => {
      const { userData, release } = await holdRotation(guest, step);
      await rig.operator.kill();
      await release();
      await guest.checkDrift();
      await rig.startOperator();
      await guest.rotationDone(userData);
    });

    test.each(Object.keys(STEPS))('when the class is respelt %s', async (step) => {
      const { userData, release } = await holdRotation(guest, step);
      await respell();
      await guest.classObserved();
      await release();
      await guest.rotationDone(userData);
    });

    test('when the cluster is released and installed again before Karpenter has seen the swap', async () => {
      await rig.override(guest.tenant, { suspend: true });
      await guest.karpenters().at(-1).program.exited;
      const userData = await guest.rotateToken();
      await expect.poll(() => guest.nodeClass().spec.userData === userData).toBe(true);
      await rig.operator.kill();
      expect(await rig.sandbox.cli(['release', guest.tenant.key])).toMatchObject({ code: 0 });
      await expect.poll(() => guest.shielded()).toEqual([]);

      await rig.override(guest.tenant, { suspend: null });
      await rig.startOperator();
      await guest.classObserved();
      await expect.poll(() => guest.condition('Ready')).toMatchObject({ status: 'True' });
      await guest.rotationDone(await guest.shimUserData());
      const versionOf = ({ metadata }) => metadata.annotations[HASH_VERSION];
      await expect
        .poll(() => new Set([guest.nodeClass(), ...guest.claims()].map(versionOf)))
        .toEqual(new Set(['v5']));
    });

    test('when the operator is killed after the swap, and the token rotates again meanwhile', async () => {
      const { release } = await holdRotation(guest, 'after the swap');
      await rig.operator.kill();
      await release();
      const userData = await guest.rotateToken();
      await rig.startOperator();
      await guest.rotationDone(userData);
    });

    test('when two rotations come while Karpenter has crashed', async () => {
      const { workloads } = rig.sandbox;
      const { launcher } = workloads;
      workloads.launcher = () => Promise.reject(new Error('kept down by the test'));
      await guest.karpenters().at(-1).program.kill();
      let userData;
      for (let rotation = 0; rotation < 2; rotation += 1) {
        userData = await guest.rotateToken();
        await expect.poll(() => guest.nodeClass().spec.userData === userData).toBe(true);
      }
      workloads.launcher = launcher;
      await guest.rotationDone(userData);
    });

    test('when a rotation comes while the cluster is suspended', async () => {
      await rig.override(guest.tenant, { suspend: true });
      await guest.karpenters().at(-1).program.exited;
      const userData = await guest.rotateToken();
      await expect.poll(() => guest.nodeClass().spec.userData === userData).toBe(true);
      await rig.override(guest.tenant, { suspend: null });
      await guest.rotationDone(userData);
    });

    test('and new machines get the new token', async () => {
      const userData = await guest.rotateToken();
      await guest.rotationDone(userData);
      const [claim] = await guest.addNodes('default', 1);
      expect((await guest.instanceOf(claim)).userData).toBe(userData);
    });

    test('when a launch is in flight, which the rotation waits for', async () => {
      const old = guest.nodeClass().spec.userData;
      const launch = await guest.startLaunch();
      const userData = await guest.rotateToken();
      // Three settle times: a rotation that did not wait would be over.
      const until = Date.now() + 3000;
      await expect.poll(() => Date.now() > until || guest.nodeClass().spec.userData !== old).toBe(true);
      expect(guest.nodeClass().spec.userData).toBe(old);
      const claim = await launch.finish();
      await guest.rotationDone(userData);
      expect((await guest.instanceOf(claim)).userData).toBe(old);
    });
  });

  test('a launch that outlasts the whole rotation is repaired, and kept', async () => {
    const old = guest.nodeClass().spec.userData;
    const launch = await guest.startLaunch();
    const userData = await guest.rotateToken();
    await expect
      .poll(() => guest.nodeClass().spec.userData === userData && !guest.rotation().pending)
      .toBe(true);
    const claim = await launch.finish();
    await guest.rotationDone(userData);
    await guest.checkDrift();

    expect((await guest.instanceOf(claim)).userData).toBe(old);
    expect(fleet.filter((name) => guest.drifted.has(name))).toEqual([]);
    await expect
      .poll(() => guest.claims().filter((one) => holds(one, 'Drifted') || one.metadata.deletionTimestamp))
      .toEqual([]);
    expect(rig.sandbox.cloud.instances.size).toBe((await guest.instances()).length);
  });

  test('control: a plain write of the new token drifts every node, and Karpenter replaces them', async () => {
    const before = await guest.instanceIDs();
    await rig.operator.kill();
    const userData = await guest.rotateToken();
    const naiveOperator = namedClient(OPERATOR, inlineEndpoint(guest.cluster.access));
    await naiveOperator.patch(NodeClasses, { name: 'default' }, { spec: { userData } });
    naiveOperator.close();
    await expect
      .poll(() => fleet.map((name) => guest.drifted.get(name)))
      .toEqual(fleet.map(() => 'NodeClassDrift'));

    // Replacements need their certificates approved.
    await rig.startOperator();
    await expect.poll(() => guest.instanceIDs()).toSatisfy((now) => before.some((id) => !now.includes(id)));
  });
});
