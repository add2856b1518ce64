import { afterAll } from 'vitest';
import * as z from 'zod';
import { KARPENTER } from '../../src/api/names.ts';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { Identified } from '../../src/kube/objects/metadata.ts';
import { ClusterRoles, Events, Nodes } from '../../src/kube/objects/resources.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import type { Sandbox } from '../../src/sandbox/sandbox.ts';
import { Cluster } from '../../src/sandbox/servers/cluster.ts';
import { startScheduler } from '../../src/sandbox/stand-ins/scheduler.ts';
import { ON, Served, setPolicy } from './served.ts';

/** One API server that plays the guest of each cluster in turn, since starting one takes longer than most tests. */
export async function useSharedGuest(sandbox: Sandbox): Promise<Cluster> {
  const guest = await Cluster.create({ etcd: sandbox.etcd, controllers: true });
  const scheduler = startScheduler(guest.client, () => undefined);
  afterAll(async () => {
    scheduler.stop();
    await guest.close();
  });
  return guest;
}

/** Removes what the last cluster left in the guest. */
export async function clearGuest(guest: Cluster): Promise<void> {
  await guest
    .kubectl(['delete', 'pods,nodepools.karpenter.sh', '--all', '--force', '--wait=false'])
    .catch(() => undefined);
  for (const kind of [NodeClaims, Nodes, NodeClassResource]) {
    for (const { metadata } of await guest.client.list(kind, Identified).catch(() => [])) {
      await ignoring([404], guest.client.patch(kind, metadata, { metadata: { finalizers: null } }));
      await guest.client.delete(kind, metadata);
    }
  }
  await guest.client.delete(ClusterRoles, { name: KARPENTER });
}

/** A hosted cluster on that guest, switched on by a policy of its own name. */
export async function addClusterWithNodes(
  sandbox: Sandbox,
  guest: Cluster,
  name: string,
  count = 1,
): Promise<Served> {
  await clearGuest(guest);
  const served = await Served.add(sandbox, { name, guest, labels: { name } });
  await setPolicy(sandbox, name, { ...ON, selector: { matchLabels: { name } } });
  await served.ready();
  await served.addNodes(count);
  return served;
}

/** The messages of the Events that name machines which a cluster may have left. */
export async function machinesLeft({ management }: Sandbox, name: string): Promise<string[]> {
  const fieldSelector = `reason=MachinesLeft,involvedObject.name=${name}`;
  const events = await management.client.list(Events, z.object({ message: z.string() }), { fieldSelector });
  return events.map(({ message }) => message);
}
