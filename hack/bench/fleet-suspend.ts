import { randomUUID } from 'node:crypto';
import pMap from 'p-map';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { GUEST_STATUS, KARPENTER } from '../../src/api/names.ts';
import { DeploymentObject } from '../../src/cluster/runtime/workloads.ts';
import { ConfigMaps, Deployments, Events, manifest } from '../../src/kube/objects/resources.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import type { GuestPool } from './guest-pool.ts';
import { Observer } from './observe.ts';
import { atBestConcurrency, timed } from './results.ts';
import { GATE_ON, type Rig } from './rig.ts';
import { untilQuiet } from './usage.ts';

export interface Suspension {
  ms: number;
  floorMs: number;
  writes: Map<string, number>;
}

/** Until every Karpenter is at zero replicas and every status says so. It leaves the fleet suspended. */
export async function measureSuspend(rig: Rig, pool: GuestPool): Promise<Suspension> {
  const { client } = rig.sandbox.management;
  const { tenants } = pool;
  const deployments = new Observer(client, {
    resource: Deployments,
    schema: DeploymentObject,
    fieldSelector: `metadata.name=${KARPENTER}`,
  });
  const untilSuspended = async (): Promise<void> => {
    await deployments.untilCount(tenants.length, ({ spec }) => spec.replicas === 0);
    await rig.provisioners.untilCount(tenants.length, ({ status }) => status?.phase === 'Paused');
  };
  await deployments.cache.current();
  const running = new Map(tenants.map(({ key }) => [key, rig.provisioners.cache.get(key)?.status]));

  const writesSince = await pool.countWrites();
  const ms = await timed(async () => {
    await rig.setPolicy({ ...GATE_ON, suspend: true });
    await untilSuspended();
  });
  await untilQuiet(rig.operator);
  const writes = await writesSince();
  await rig.stopOperator();
  const suspended = new Map(tenants.map(({ key }) => [key, rig.provisioners.cache.get(key)?.status]));

  const setState = async (tenant: Tenant, replicas: number): Promise<void> => {
    const status = (replicas > 0 ? running : suspended).get(tenant.key);
    const deployment = { namespace: tenant.controlPlaneNamespace, name: KARPENTER };
    await client.patch(Deployments, deployment, { spec: { replicas } });
    await client.patch(Autoprovisioners, tenant.ref, { status }, 'status');
  };
  const suspend = async (tenant: Tenant): Promise<void> => {
    await setState(tenant, 0);
    const involvedObject = { kind: Autoprovisioners.kind, ...tenant.ref };
    const event = { involvedObject, type: 'Normal', reason: 'Paused', message: 'Paused: suspended' };
    await Promise.all([
      client.create(manifest(Events, { namespace: tenant.namespace, name: randomUUID() }, event)),
      tenant.guest.client.patch(ConfigMaps, GUEST_STATUS, { metadata: { labels: { run: randomUUID() } } }),
    ]);
  };
  const floorMs = await atBestConcurrency(async (concurrency) => {
    await pMap(tenants, (tenant) => setState(tenant, 1), { concurrency });
    await deployments.untilCount(tenants.length, ({ status }) => status.availableReplicas === 1);
    return timed(async () => {
      await pMap(tenants, suspend, { concurrency });
      await untilSuspended();
    });
  });
  deployments.stop();
  return { ms, floorMs, writes };
}
