// Any change but the token's drifts nodes as usual.
import { beforeAll, expect, test } from 'vitest';
import { findCondition } from '../../src/kube/objects/metadata.ts';
import { ConfigMaps, manifest } from '../../src/kube/objects/resources.ts';
import { NodeClasses, NodePools } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { fitBrakes, holdRotation, STEPS } from './karpenter/brakes.ts';
import { holds } from './karpenter/guest.ts';
import { onBothCrdSets } from './karpenter/rig.ts';

const MARK_ONLY = { disruption: { budgets: [{ nodes: '0' }] } };
const EDITS_IN_ROTATION = Object.keys(STEPS).map((step, index) => ({ step, name: `edited-${index}` }));

onBothCrdSets((rig) => {
  let guest;

  beforeAll(async () => {
    guest = await rig.addCluster('drift');
    const pairs = ['edited', ...EDITS_IN_ROTATION.map(({ name }) => name)];
    await Promise.all(['default', ...pairs].map((name) => guest.addPool(name, MARK_ONLY)));
    await Promise.all([guest.addNodes('default', 1), ...pairs.map((name) => guest.addNodes(name, 2))]);
    await fitBrakes(guest);
  });

  const driftOf = (pool) =>
    guest.claims(pool).map(({ status }) => findCondition(status.conditions, 'Drifted')?.reason);
  const edit = (name) => guest.client.patch(NodeClasses, { name }, { spec: { tags: { team: 'blue' } } });

  async function expectOnlyDrift(pool, userData) {
    await expect
      .poll(() => guest.nodeClass(pool).spec.userData === userData && !guest.rotation(pool).pending)
      .toBe(true);
    await expect.poll(() => guest.shielded()).toEqual([]);
    await guest.checkDrift();
    await expect.poll(() => driftOf(pool)).toEqual(['NodeClassDrift', 'NodeClassDrift']);
    expect(driftOf('default')).toEqual([undefined]);
  }

  test("a tenant's edit drifts the nodes of that class, and a later rotation does not forgive it", async () => {
    await edit('edited');
    await expectOnlyDrift('edited', await guest.shimUserData());
    await expectOnlyDrift('edited', await guest.rotateToken());
  });

  test.each(EDITS_IN_ROTATION)("so does a tenant's edit $step", async ({ step, name }) => {
    await guest.rotationDone(await guest.shimUserData(), name);
    expect(driftOf(name)).toEqual([undefined, undefined]);
    const { userData, release } = await holdRotation(guest, step, name);
    await edit(name);
    await release();
    await expectOnlyDrift(name, userData);
  });

  test('a new release changes userdata and image in one write, and Karpenter replaces the node', async () => {
    await guest.rotationDone(await guest.shimUserData());
    const [old] = guest.claims('default');
    expect(guest.drifted.has(old.metadata.name)).toBe(false);
    const contentOf = ({ spec }) => JSON.stringify([spec.userData, spec.amiSelectorTerms]);
    const before = contentOf(guest.nodeClass());
    guest.classVersions.length = 0;

    await guest.tenant.startUpgrade('4.22.0');
    await guest.tenant.completeUpgrade();
    await expect.poll(() => driftOf('default')[0]).toMatch(/^(NodeClass|AMI)Drift$/);
    const userData = await guest.shimUserData();
    const imageId = rig.sandbox.cloud.image('4.22.0', 'amd64');
    const after = contentOf({ spec: { userData, amiSelectorTerms: [{ id: imageId }] } });
    const versions = guest.classVersions.filter(({ metadata }) => metadata.name === 'default').map(contentOf);
    expect(new Set([before, ...versions])).toEqual(new Set([before, after]));

    await guest.classObserved();
    await guest.client.patch(
      NodePools,
      { name: 'default' },
      { spec: { disruption: { budgets: [{ nodes: '1' }] } } },
    );
    await expect
      .poll(() => guest.claims('default'))
      .toSatisfy(
        (claims) =>
          claims.length === 1 &&
          claims[0].metadata.name !== old.metadata.name &&
          holds(claims[0], 'Initialized'),
      );
    expect(await guest.instanceOf(old)).toBeUndefined();
    expect(await guest.instanceOf(guest.claims('default')[0])).toMatchObject({ userData, imageId });
  });

  test('new machine config drifts the node that replaced it', async () => {
    const [{ metadata }] = guest.claims('default');
    await guest.checkDrift();
    expect(guest.drifted.has(metadata.name)).toBe(false);
    const config = JSON.stringify({
      apiVersion: 'machineconfiguration.openshift.io/v1',
      kind: 'MachineConfig',
      metadata: { name: 'chrony' },
      spec: { config: { ignition: { version: '3.2.0' } } },
    });
    await rig.sandbox.management.apply([
      manifest(ConfigMaps, { ...guest.tenant.ref, name: 'chrony' }, { data: { config } }),
    ]);
    await rig.override(guest.tenant, { nodes: { config: [{ name: 'chrony' }] } });
    await expect.poll(() => guest.drifted.get(metadata.name)).toBe('NodeClassDrift');
    expect(guest.refusals()).toEqual([]);
  });
});
