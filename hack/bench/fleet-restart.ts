import pMap from 'p-map';
import { Csr, isPendingKubeletCsr } from '../../src/approval/csr.ts';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { Csrs, pathOf } from '../../src/kube/objects/resources.ts';
import type { GuestPool } from './guest-pool.ts';
import { addClaim, launch, submit } from './machines.ts';
import { csrOf } from './objects.ts';
import { Observer } from './observe.ts';
import { timed } from './results.ts';
import type { Rig } from './rig.ts';
import { cpuMsOf, memoryOf, untilQuiet } from './usage.ts';

export interface Restart {
  ms: number;
  /** Until every cluster's objects have been checked too, to within a second or two. */
  quietMs: number;
  cpuMs: number;
  peakMiB: number;
  writes: Map<string, number>;
}

const CONCURRENCY = { concurrency: 16 };

/** A cluster counts as served once the CSR that was made in it while the operator was down is approved. */
export async function measureRestart(rig: Rig, pool: GuestPool): Promise<Restart> {
  const { cloud } = rig.sandbox;
  const machines = pool.tenants.map((tenant) => ({
    guest: tenant.guest.client,
    instance: launch(cloud, tenant),
  }));
  const untilClaims = async (count: number): Promise<void> => {
    await rig.provisioners.untilCount(machines.length, ({ status }) => status?.nodeClaims === count);
    await untilQuiet(rig.operator);
  };
  await pMap(machines, ({ guest, instance }) => addClaim(guest, instance, false), CONCURRENCY);
  await untilClaims(1);
  await rig.stopOperator();

  const observers = await pMap(
    machines,
    async ({ guest, instance }) => {
      await submit(guest, await csrOf(instance, 'client'));
      const observer = new Observer(guest, { resource: Csrs, schema: Csr, keep: isPendingKubeletCsr });
      await observer.until(({ size }) => size === 1);
      return observer;
    },
    CONCURRENCY,
  );
  const writesSince = await pool.countWrites();
  const ms = await timed(async () => {
    await rig.startOperator();
    await Promise.all(observers.map((observer) => observer.until(({ size }) => size === 0)));
  });
  const quietMs = ms + (await timed(() => untilQuiet(rig.operator)));
  const used = { cpuMs: cpuMsOf(rig.operator), peakMiB: memoryOf(rig.operator).peakMiB };
  const writes = await writesSince();
  writes.delete(`${Csrs.plural}/approval`);

  for (const observer of observers) observer.stop();
  await pMap(
    machines,
    async ({ guest, instance }) => {
      cloud.terminate(instance.id);
      for (const resource of [Csrs, NodeClaims]) await guest.request('DELETE', pathOf(resource));
    },
    CONCURRENCY,
  );
  await untilClaims(0);
  return { ms, quietMs, ...used, writes };
}
