// The servers that seeds share, since starting them costs more than a seed's steps. No seed leaves a trace in them.
import { ignoring } from '../../src/kube/client/errors.ts';
import { Identified } from '../../src/kube/objects/metadata.ts';
import { grant, rule } from '../../src/kube/objects/rbac.ts';
import {
  Csrs,
  manifest,
  Nodes,
  pathOf,
  Pods,
  Secrets,
  type Resource,
} from '../../src/kube/objects/resources.ts';
import { Sandbox } from '../../src/sandbox/sandbox.ts';
import type { Cluster } from '../../src/sandbox/servers/cluster.ts';
import { Azure } from '../../src/sandbox/stand-ins/azure/azure.ts';
import { AksNodeClasses } from '../../src/sandbox/stand-ins/azure/karpenter.ts';
import { ClusterApi } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { NodeClaims, NodeClasses, NodePools } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { condition, withConditions } from '../../src/sandbox/stand-ins/loop.ts';
import { startScheduler } from '../../src/sandbox/stand-ins/scheduler.ts';
import { plugUnboundedInto } from '../../src/sandbox/stand-ins/unbounded/karpenter.ts';
import { MachineAllocations, MachineOps } from '../../src/sandbox/stand-ins/unbounded/machine-ops.ts';
import { AuditTail } from './audit-tail.ts';
import { FaultProxy } from './proxy.ts';
import { BOOTSTRAP_TOKEN_TYPE } from './tokens.ts';
import { UnleashStandIn } from './unleash.ts';

/** A platform with a provider. All but the first are on Cluster API. */
export const KINDS = ['hypershift', 'cluster-api', 'azure', 'unbounded'] as const;
export type Kind = (typeof KINDS)[number];
export const ON_AWS: Kind[] = ['hypershift', 'cluster-api'];

/** Ready, untainted and not Karpenter's, which a drain needs. No pod selects it. */
export const OWN_NODE = 'own-node';

/** An API server, the operator's route to it, and its log. */
export interface Site {
  cluster: Cluster;
  proxy: FaultProxy;
  audit: AuditTail;
}

export interface Stage {
  sandbox: Sandbox;
  clusterApi: ClusterApi;
  azure: Azure;
  machineOps: MachineOps;
  unleash: UnleashStandIn;
  management: Site;
  guests: Record<Kind, Site>;
  close(): Promise<void>;
}

export async function startStage(): Promise<Stage> {
  const sandbox = await Sandbox.start();
  const reporter = (source: string) => (message: string) => sandbox.problems.add(`${source}: ${message}`);
  const [clusterApi, azure, unleash, ...sites] = await Promise.all([
    ClusterApi.plugInto(sandbox),
    Azure.plugInto(sandbox),
    UnleashStandIn.start(),
    ...KINDS.map((kind) => startGuest(sandbox, kind)),
  ]);
  const guests = Object.fromEntries(sites.map((site) => [site.cluster.name, site])) as Stage['guests'];
  await sandbox.install();
  plugUnboundedInto(sandbox);
  const machineOps = await MachineOps.start(guests.unbounded.cluster, reporter('machine-ops'));
  const scheduler = startScheduler(guests.hypershift.cluster.client, reporter('scheduler'));
  const management = await siteOf(sandbox.management);

  async function close(): Promise<void> {
    scheduler.stop();
    machineOps.stop();
    unleash.close();
    azure.close();
    await clusterApi.close();
    for (const { proxy } of [management, ...sites]) proxy.close();
    await Promise.all(sites.map(({ cluster }) => cluster.close()));
    await sandbox.close();
  }
  return { sandbox, clusterApi, azure, machineOps, unleash, management, guests, close };
}

async function siteOf(cluster: Cluster): Promise<Site> {
  return { cluster, proxy: await FaultProxy.start(cluster), audit: new AuditTail(cluster) };
}

async function startGuest(sandbox: Sandbox, kind: Kind): Promise<Site> {
  const guest = await ClusterApi.startGuest(sandbox, kind);
  const status = { conditions: withConditions([], [condition('Ready', true, 'KubeletReady')]) };
  await guest.client.create(manifest(Nodes, { name: OWN_NODE }, { status }));
  // The API server taints a new Node as not ready, and no controller here takes that off.
  await guest.client.patch(Nodes, { name: OWN_NODE }, { spec: { taints: null } });
  // So that a forged request is always stored, and it is the operator that must turn it down.
  const mayAsk = rule('certificates.k8s.io', [Csrs.plural], ['create']);
  await guest.apply(grant({ group: 'system:authenticated' }, { name: 'anyone-may-ask' }, [mayAsk]));
  return siteOf(guest);
}

/** Leaves the CRDs, which take long to install. */
export async function emptyGuest({ client }: Cluster): Promise<void> {
  const removeAll = async (kind: Resource, fieldSelector?: string): Promise<void> => {
    const objects = await ignoring([404], client.list(kind, Identified, { fieldSelector }));
    for (const { metadata } of objects ?? []) {
      // In this order, no controller can put a finalizer back.
      await ignoring([404], client.request('DELETE', pathOf(kind, metadata), { gracePeriodSeconds: 0 }));
      await ignoring([404], client.patch(kind, metadata, { metadata: { finalizers: null } }));
    }
  };
  for (const kind of [Pods, NodeClaims, NodePools, NodeClasses, AksNodeClasses, MachineAllocations])
    await removeAll(kind);
  await removeAll(Nodes, `metadata.name!=${OWN_NODE}`);
  await removeAll(Secrets, BOOTSTRAP_TOKEN_TYPE);
  await client.request('DELETE', pathOf(Csrs));
}
