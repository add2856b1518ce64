// Draining and deletion with upstream's Karpenter, which is what evicts the pods and ends the machines.
import { randomUUID } from 'node:crypto';
import pMap from 'p-map';
import { beforeAll, expect, test } from 'vitest';
import * as z from 'zod';
import { manifest, Nodes, Pods, resource } from '../../src/kube/objects/resources.ts';
import { NodeClasses } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { KARPENTER_USER } from './karpenter/guest.ts';
import { onBothCrdSets } from './karpenter/rig.ts';
import { karpenterLogs, SKIPS_POOL } from './karpenter/gate.ts';

const Budgets = resource('policy/v1', 'PodDisruptionBudget');
const CLUSTERS = ['drain', 'plain', 'paused', 'protected', 'dead', 'neighbour'];
/** In these, the nodes' class gives `role`, so Karpenter creates an instance profile. */
const WITH_ROLE = ['drain', 'plain', 'dead', 'neighbour'];
const NOTHING = { templates: [], profiles: [] };

onBothCrdSets((rig) => {
  const guests = {};

  async function addClusterWithNodes(name) {
    guests[name] = await rig.addCluster(name);
    const pool = WITH_ROLE.includes(name) ? 'with-role' : 'default';
    await guests[name].addPool(pool, { classSpec: { role: 'nodes' } });
    await guests[name].addNodes(pool, 2);
  }

  beforeAll(async () => {
    await rig.real.moto.addNodeRole('nodes');
    await pMap(CLUSTERS, addClusterWithNodes, { concurrency: 3 });
  });

  /** Karpenter deletes a template that has been idle for a minute or two, so this has it use one again. */
  async function expectTemplateAndProfile(guest) {
    const touch = { metadata: { annotations: { 'example.com/touched': randomUUID() } } };
    await guest.client.patch(NodeClasses, { name: 'with-role' }, touch);
    await expect
      .poll(() => guest.cloudResources())
      .toSatisfy(({ templates, profiles }) => templates.length > 0 && profiles.length === 1);
  }

  /** A budget that allows no eviction of the pods that are there. */
  async function protectPods(guest) {
    const spec = { minAvailable: 2, selector: {} };
    const budget = manifest(Budgets, { namespace: 'default', name: 'never' }, { spec });
    await guest.cluster.apply([budget]);
    await expect
      .poll(() => guest.get(Budgets, 'never', 'default'))
      .toMatchObject({ status: { currentHealthy: 2, disruptionsAllowed: 0 } });
    return budget;
  }

  /** Deletes the cluster, and resolves to who ended its machines, of which none may be left when it is gone. */
  async function deleteCluster(guest) {
    const callers = new Set();
    rig.real.moto.beforeCall = (action, _parameters, userAgent) => {
      if (action === 'TerminateInstances')
        callers.add(userAgent.includes('aws-sdk-go') ? 'karpenter' : 'operator');
    };
    expect(await guest.instances()).toHaveLength(2);
    await guest.tenant.delete();
    await expect.poll(() => guest.tenant.exists()).toBe(false);
    expect(await guest.instances()).toEqual([]);
    expect(await guest.cloudResources()).toEqual(NOTHING);
    expect(guest.karpenters().filter(({ program }) => program.running)).toEqual([]);
    return [...callers];
  }

  test('a drain honours a PodDisruptionBudget, launches nothing, and ends in Disabled', async () => {
    const guest = guests.drain;
    await expectTemplateAndProfile(guest);
    const budget = await protectPods(guest);
    const ready = { conditions: [{ type: 'Ready', status: 'True' }] };
    await guest.client.create(manifest(Nodes, { name: 'worker' }, { status: ready }));
    const instances = await guest.instanceIDs();
    const launched = rig.sandbox.cloud.instances.size;

    await rig.override(guest.tenant, { featureGates: { Autoprovision: false }, whenDisabled: 'Drain' });
    const refusedWrites = async (filter) =>
      (await guest.cluster.writes({ user: KARPENTER_USER, ...filter })).length;
    await expect.poll(() => refusedWrites({ resource: 'pods/eviction', code: 429 })).toBeGreaterThan(2);
    // Karpenter looks for room for the pod that it has to evict, and finds its NodePool closed.
    await karpenterLogs(guest, SKIPS_POOL)();
    expect((await guest.status()).phase).toBe('Draining');
    expect(await guest.instanceIDs()).toEqual(instances);
    expect(await guest.client.list(Pods, z.any())).toHaveLength(2);
    expect(guest.claims().filter(({ metadata }) => metadata.deletionTimestamp)).toHaveLength(1);

    await guest.client.delete(Budgets, budget.metadata);
    await expect.poll(async () => (await guest.status()).phase).toBe('Disabled');
    expect(await guest.instances()).toEqual([]);
    expect(rig.sandbox.cloud.instances.size).toBe(launched);
    expect(await guest.cloudResources()).toEqual(NOTHING);
    await guest.tenant.delete();
  });

  test('deletion leaves no instance, launch template or instance profile', async () => {
    await expectTemplateAndProfile(guests.plain);
    expect(await deleteCluster(guests.plain)).toEqual(['karpenter']);
  });

  test('nor when the cluster is paused', async () => {
    const guest = guests.paused;
    await rig.override(guest.tenant, { suspend: true });
    await guest.karpenters()[0].program.exited;
    await expect.poll(async () => (await guest.status()).phase).toBe('Paused');
    expect(await deleteCluster(guest)).toEqual(['karpenter']);
  });

  test('nor with a PodDisruptionBudget that never allows', async () => {
    const guest = guests.protected;
    await protectPods(guest);
    expect(await deleteCluster(guest)).toEqual(['karpenter']);
  });

  test("nor with the guest's API dead, and another cluster keeps all that it has", async () => {
    const { dead: guest, neighbour } = guests;
    await rig.startOperator('--deletion-timeout=5s');
    await Promise.all([guest, neighbour].map(expectTemplateAndProfile));
    // A running Karpenter could delete an idle template of its own accord.
    await rig.override(neighbour.tenant, { suspend: true });
    await neighbour.karpenters().at(-1).program.exited;
    const kept = await neighbour.cloudResources();
    expect(kept.templates).not.toEqual([]);
    await guest.cluster.stop();
    expect(await deleteCluster(guest)).toEqual(['operator']);
    expect(await neighbour.instances()).toHaveLength(2);
    expect(await neighbour.cloudResources()).toEqual(kept);
  });
});
