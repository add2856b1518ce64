// Which NodePools one shim consists of, and which release and config they get. Pure.
import { ANNOTATIONS } from '../../api/names.ts';
import type { Settings } from '../../api/settings.ts';
import { BASE_SHIM, type ShimRequest } from '../../contracts/bootstrap.ts';
import { clusterArch, releaseArch, type Architecture } from './architectures.ts';
import type { HostedClusterObject, NodePoolObject } from './objects.ts';
import { nodeRelease } from './releases.ts';
import { shimName, type PoolPlan } from './shim-manifests.ts';

export interface ShimPlan {
  /** The pool that provides the userdata, and the machine image of its own architecture. */
  main: PoolPlan;
  /** Whether the release runs on arm64 as well as on the main pool's amd64. */
  isMultiArch: boolean;
  /** The pool that only resolves the arm64 image. Absent if it is not needed, or if HyperShift would refuse it. */
  arm64: PoolPlan | undefined;
}

export interface PlanInput {
  cluster: HostedClusterObject;
  /** All of the cluster's shim pools. */
  shims: NodePoolObject[];
  nodes: Settings['nodes'];
  /** The names of the admin's ConfigMaps for this shim. */
  configNames: string[];
  /** Whether existing shims keep their release and config. A new shim then takes those of the base shim. */
  holds: boolean;
}

export function planShim(
  request: ShimRequest,
  { cluster, shims, nodes, configNames, holds }: PlanInput,
): ShimPlan {
  const existing = mainPoolOf(shims, request.id);
  const model = holds ? (existing ?? mainPoolOf(shims, BASE_SHIM)) : undefined;
  // The first ConfigMap of a shim is its own.
  const config = model?.spec.config.slice(1).flatMap(({ name }) => name ?? []) ?? configNames;

  const keptRelease = existing || request.version === undefined ? model?.spec.release.image : undefined;
  const release =
    keptRelease ??
    nodeRelease(cluster, { class: request.version, cluster: nodes?.release }, existing?.spec.release.image);

  const pool = (architecture: Architecture): PoolPlan => {
    const name = shimName(cluster.metadata.name, request.id, architecture);
    return { id: request.id, name, architecture, release, config: [name, ...config] };
  };
  const arch = releaseArch(cluster, release, shims);
  if (arch !== 'multi') return { main: pool(arch), isMultiArch: false, arm64: undefined };
  const allowed = clusterArch(cluster);
  if (allowed === 'arm64') return { main: pool('arm64'), isMultiArch: false, arm64: undefined };
  return { main: pool('amd64'), isMultiArch: true, arm64: allowed === 'amd64' ? undefined : pool('arm64') };
}

/** The amd64 pool of a shim if it has one, and otherwise its arm64 pool. */
export function mainPoolOf(shims: NodePoolObject[], id: string): NodePoolObject | undefined {
  const pools = shims.filter(({ metadata }) => metadata.annotations[ANNOTATIONS.shim] === id);
  return pools.find(({ spec }) => spec.arch === 'amd64') ?? pools[0];
}
