import { Autoprovisioners } from '../api/autoprovisioner.ts';
import { ANNOTATIONS } from '../api/names.ts';
import { providerFor } from '../cluster/decide/settings.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import type { PlatformPool } from '../contracts/platform-pool.ts';
import type { ConvertedMachines } from '../contracts/provider.ts';
import { NodePools } from '../karpenter/node-pools.ts';
import { ARCHITECTURE } from '../karpenter/requirements.ts';
import { manifest, type Manifest, type Resource } from '../kube/objects/resources.ts';
import { digest } from '../util/digest.ts';
import { sameJson } from '../util/json.ts';
import type { Session } from './session.ts';

export interface Conversion {
  /** To apply on the management cluster: the machine config. Absent if the pools have none. */
  management: Manifest[];
  /** To apply in the guest: a node class and a NodePool for each pool. */
  guest: Manifest[];
  /** What could not be carried over, or needs a further step. */
  notes: string[];
}

/** Karpenter sets the labels of these domains itself, and refuses them in a NodePool. */
const RESERVED_LABEL = /^([^/]*\.)?karpenter\.(sh|k8s\.aws)\/|^kubernetes\.io\/hostname$/;

/** What gives Karpenter's nodes like those of the cluster's own pools. It works while the gate is off. */
export async function convert(session: Session, key: string): Promise<Conversion> {
  const cluster = session.cluster(key);
  const resolution = session.resolve(cluster);
  const provider = providerFor(cluster, resolution);
  const pools = await session.withHandle(key, (handle) => handle.listPools?.());
  if (!pools || !provider.convertPool)
    throw new Error('only the pools of a HyperShift cluster on AWS can be converted');
  if (pools.length === 0) throw new Error(`${key} has no pool of its own`);

  const general = (resolution.settings.nodes?.config ?? []).map(({ name }) => name);
  const profiles = new Map<string, string[]>();
  const notes: string[] = [];
  const guest = pools.flatMap((pool) => {
    const machines = provider.convertPool?.(pool, cluster);
    if (!machines) return [];
    const own = pool.config.filter((name) => !general.includes(name));
    // Pools with the same config share a profile, and so a shim.
    const profile = [...profiles].find(([, config]) => sameJson(config, own))?.[0] ?? nameOf(pool);
    if (own.length > 0) profiles.set(profile, own);
    const reserved = Object.keys(pool.labels).filter((label) => RESERVED_LABEL.test(label));
    const extra = general.filter((name) => !pool.config.includes(name));
    const omitted = [
      ...pool.omitted,
      ...machines.omitted,
      ...reserved.map((label) => `Karpenter does not let a NodePool set the label ${label}`),
      ...extra.map((name) => `its new nodes also get ${name}, which nodes.config gives to all`),
    ];
    notes.push(...omitted.map((sentence) => `${pool.name}: ${sentence}.`));
    const annotations = own.length > 0 ? { [ANNOTATIONS.profile]: profile } : undefined;
    const nodeClass = manifest(
      provider.nodeClassKind,
      { name: nameOf(pool), annotations },
      { spec: machines.classSpec },
    );
    return [nodeClass, toNodePool(pool, machines, provider.nodeClassKind)];
  });
  return { management: profiles.size > 0 ? [profilesOverride(cluster, profiles)] : [], guest, notes };
}

/** A NodePool's name becomes the value of a label. */
function nameOf({ name }: PlatformPool): string {
  const plain = name.replaceAll('.', '-');
  return plain.length <= 63 ? plain : `${plain.slice(0, 54)}-${digest(name, 8)}`;
}

function toNodePool(
  pool: PlatformPool,
  { requirements }: ConvertedMachines,
  { apiVersion, kind }: Resource,
): Manifest {
  const name = nameOf(pool);
  const labels = Object.entries(pool.labels).filter(([label]) => !RESERVED_LABEL.test(label));
  const template = {
    metadata: { labels: Object.fromEntries(labels) },
    spec: {
      nodeClassRef: { group: apiVersion.split('/')[0], kind, name },
      requirements: [{ key: ARCHITECTURE, operator: 'In', values: [pool.architecture] }, ...requirements],
      taints: pool.taints.length > 0 ? pool.taints : undefined,
      terminationGracePeriod: pool.drainTimeout,
    },
  };
  const limits = pool.maxNodes === undefined ? undefined : { nodes: pool.maxNodes };
  return manifest(NodePools, { name }, { spec: { template, limits } });
}

function profilesOverride({ namespace, name }: HostedCluster, profiles: Map<string, string[]>): Manifest {
  const entries = [...profiles].map(
    ([profile, config]) => [profile, { config: config.map((each) => ({ name: each })) }] as const,
  );
  return manifest(
    Autoprovisioners,
    { namespace, name },
    { spec: { nodes: { profiles: Object.fromEntries(entries) } } },
  );
}
