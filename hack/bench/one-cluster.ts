import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import { Identity } from '../../src/kube/objects.ts';
import { NodeClassResource } from '../../src/providers/aws/node-class.ts';
import type { Tenant } from '../../src/sandbox/hypershift/tenant.ts';
import type { Operator } from '../../src/sandbox/operator.ts';
import { run } from '../../src/sandbox/processes.ts';
import type { Sandbox } from '../../src/sandbox/sandbox.ts';
import { Observer } from './observe.ts';
import { medianOf, timed, type Row } from './results.ts';

const IDLE_MS = 60_000;

const TaggedClass = z.object({
  metadata: Identity,
  spec: z.object({ tags: z.record(z.string(), z.string()).optional() }),
});

export async function residentMiB({ pid }: Operator): Promise<number> {
  return Number(await run('ps', ['-o', 'rss=', '-p', String(pid)])) / 1024;
}

export async function idleRows(sandbox: Sandbox, tenant: Tenant, operator: Operator): Promise<Row[]> {
  const writes = async (): Promise<number> => {
    const clusters = [sandbox.management, tenant.guest];
    const all = await Promise.all(clusters.map((cluster) => cluster.writes({ userAgent: 'autoprovision' })));
    return all.flat().filter(({ resource }) => resource !== 'leases').length;
  };
  const before = await writes();
  await sleep(IDLE_MS);
  return [
    {
      measure: 'Writes in an idle minute, but for Leases',
      ours: (await writes()) - before,
      unit: 'writes',
      peer: 0,
      atMost: 0,
    },
    { measure: 'Resident memory, one cluster', ours: await residentMiB(operator), unit: 'MiB', peer: 78.5 },
  ];
}

export async function injectionRows(tenant: Tenant): Promise<Row[]> {
  const { client } = tenant.guest;
  const observer = new Observer(client, { resource: NodeClassResource, schema: TaggedClass });
  const ours = await medianOf(21, async (round) => {
    const value = String(round);
    const ms = await timed(async () => {
      await tenant.patch({ spec: { platform: { aws: { resourceTags: [{ key: 'round', value }] } } } });
      await observer.until((cache) => cache.get('default')?.spec.tags?.round === value);
    });
    await sleep(100);
    return ms;
  });
  observer.cache.stop();
  return [{ measure: "A cluster's new tag to its updated class, p50", ours, unit: 'ms' }];
}
