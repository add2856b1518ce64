// A tenant's edit, a new release and new machine config drift nodes as usual. The operator's own changes do not.
import { beforeAll, expect, test } from 'vitest';
import { findCondition } from '../../src/kube/objects/metadata.ts';
import { ConfigMaps, manifest, Nodes } from '../../src/kube/objects/resources.ts';
import { pod } from '../../src/sandbox/stand-ins/demand.ts';
import { NodeClasses, NodePools, TYPE_LABEL } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { examplesIn } from '../support/served.ts';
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

  test("the manual's NodePool gives a worker, which outlasts new cluster tags and the removal of our fields", async () => {
    const [nodeClass, pool] = examplesIn('node-classes.md');
    const { name } = nodeClass.metadata;
    // moto describes only some instance types well enough.
    pool.spec.template.spec.requirements.push({ key: TYPE_LABEL, operator: 'In', values: ['m6i.xlarge'] });
    const nodeSelector = { 'node-role.kubernetes.io/worker': '' };
    await guest.cluster.apply([nodeClass, pool, pod('on-a-worker', { nodeSelector })]);
    await expect.poll(() => holds(guest.claims(name)[0], 'Initialized')).toBe(true);
    const [claim] = guest.claims(name);
    expect((await guest.get(Nodes, claim.status.nodeName)).metadata.labels).toMatchObject({
      ...nodeSelector,
      'hypershift.openshift.io/nodepool-globalps-enabled': 'true',
      'karpenter.sh/capacity-type': 'on-demand',
    });

    await guest.tenant.patch({
      spec: { platform: { aws: { resourceTags: [{ key: 'billing', value: 'a' }] } } },
    });
    await expect.poll(async () => (await guest.instanceOf(claim)).tags.billing).toBe('a');
    await guest.rotationDone(await guest.shimUserData(), name);

    // Helm sends this when those fields leave its manifest. With the operator away, Karpenter is sure to see it.
    const { spec } = guest.nodeClass(name);
    await rig.operator.kill();
    const removal = { userData: null, amiFamily: null, amiSelectorTerms: null, tags: null };
    await guest.client.patch(NodeClasses, { name }, { spec: removal });
    await expect.poll(() => guest.refusals().join()).toContain('has completed it');
    await rig.startOperator();
    await expect.poll(() => guest.nodeClass(name).spec).toEqual(spec);
    await guest.classObserved(name);
    await guest.checkDrift();
    expect(guest.drifted.has(claim.metadata.name)).toBe(false);
  });
});
