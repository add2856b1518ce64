// Draining and deletion with upstream's Karpenter, which is what evicts the pods and ends the machines.
import pMap from 'p-map';
import { beforeAll, expect, test } from 'vitest';
import * as z from 'zod';
import { Nodes, manifest, Pods, resource } from '../../src/kube/resources.ts';
import { KARPENTER_USER } from './karpenter/guest.ts';
import { onBothCrdSets } from './karpenter/rig.ts';

const Budgets = resource('policy/v1', 'PodDisruptionBudget');
const CLUSTERS = ['drain', 'plain', 'paused', 'protected', 'dead', 'neighbour'];

onBothCrdSets((rig) => {
  const guests = {};

  async function addClusterWithNodes(name) {
    guests[name] = await rig.addCluster(name);
    await guests[name].addPool('default');
    await guests[name].addNodes('default', 2);
  }

  beforeAll(() => pMap(CLUSTERS, addClusterWithNodes, { concurrency: 3 }));

  /** A budget that allows no eviction of the pods that are there. */
  async function protectPods(guest) {
    const spec = { minAvailable: 2, selector: { matchLabels: { pool: 'default' } } };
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
    expect(guest.karpenters().filter(({ program }) => program.running)).toEqual([]);
    return [...callers];
  }

  test('a drain honours a PodDisruptionBudget, launches nothing, and ends in Disabled', async () => {
    const guest = guests.drain;
    const budget = await protectPods(guest);
    const ready = { conditions: [{ type: 'Ready', status: 'True' }] };
    await guest.client.create(manifest(Nodes, { name: 'worker' }, { status: ready }));
    const instances = await guest.instanceIDs();
    const launched = rig.sandbox.cloud.instances.size;

    await rig.override(guest.tenant, { featureGates: { Autoprovision: false }, whenDisabled: 'Drain' });
    const refusedWrites = async (filter) =>
      (await guest.cluster.writes({ user: KARPENTER_USER, ...filter })).length;
    await expect.poll(() => refusedWrites({ resource: 'pods/eviction', code: 429 })).toBeGreaterThan(2);
    // Karpenter tries to make room for the pod that it has to evict.
    await expect
      .poll(() => refusedWrites({ resource: 'nodeclaims', verb: 'create', code: 403 }))
      .toBeGreaterThan(0);
    expect((await guest.status()).phase).toBe('Draining');
    expect(await guest.instanceIDs()).toEqual(instances);
    expect(await guest.client.list(Pods, z.any())).toHaveLength(2);
    expect(guest.claims().filter(({ metadata }) => metadata.deletionTimestamp)).toHaveLength(1);

    await guest.client.delete(Budgets, budget.metadata);
    await expect.poll(async () => (await guest.status()).phase).toBe('Disabled');
    expect(await guest.instances()).toEqual([]);
    expect(rig.sandbox.cloud.instances.size).toBe(launched);
    await guest.tenant.delete();
  });

  test('deletion leaves no instance', async () => {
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

  test("nor with the guest's API dead, and another cluster keeps its machines", async () => {
    const { dead: guest, neighbour } = guests;
    await rig.startOperator('--deletion-timeout=5s');
    await guest.cluster.stop();
    expect(await deleteCluster(guest)).toEqual(['operator']);
    expect(await neighbour.instances()).toHaveLength(2);
  });
});
