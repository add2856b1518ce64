// Reads what `status` shows of one guest cluster.
import {
  overviewOf,
  type GuestFacts,
  type Overview,
  type UnjoinedMachine,
} from '../cluster/status/overview.ts';
import type { Bootstrapper } from '../contracts/platform.ts';
import { NodePool, NodePools } from '../karpenter/node-pools.ts';
import { countPendingPods } from '../karpenter/pending-pods.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';
import { readGuestRecords, traceJoins, type Joins } from './joins.ts';
import { listReadable } from './list-readable.ts';

export interface GuestReport extends Omit<Joins, 'clientRequests'>, Overview {
  unjoinedMachines: (UnjoinedMachine & { ageSeconds: number })[];
  /** Missing if the pods could not be listed. */
  pendingPods: number | undefined;
}

export async function readGuestReport(
  guest: KubeClient,
  bootstrapper: Bootstrapper,
  known: Pick<GuestFacts, 'nodeClasses' | 'isOperatorAbsent'>,
): Promise<GuestReport> {
  const [records, nodePools = [], pendingPods] = await Promise.all([
    readGuestRecords(guest),
    ignoring([404], listReadable(guest, NodePools, NodePool)),
    countPendingPods(guest).catch(() => undefined),
  ]);
  const { clientRequests, ...joins } = traceJoins(records, bootstrapper);
  const now = guest.clock.now();
  const overview = overviewOf({ ...known, claims: records.claims, nodePools, requests: clientRequests, now });
  const unjoinedMachines = overview.unjoinedMachines.map((machine) => {
    const ageSeconds = Math.max(0, Math.floor((now - Date.parse(machine.createdAt)) / 1000));
    return { ...machine, ageSeconds };
  });
  return { ...joins, ...overview, unjoinedMachines, pendingPods };
}
