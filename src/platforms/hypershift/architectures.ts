// Which architectures the nodes' release runs on. Pure.
// HyperShift tells that only for the release in the HostedCluster's spec. Nodes are on another during an upgrade and
// when they are pinned, and the field is absent for a while after a restore.
import { ANNOTATIONS } from '../../api/names.ts';
import { findCondition } from '../../kube/objects/metadata.ts';
import type { HostedClusterObject, NodePoolObject } from './objects.ts';

export type Architecture = 'amd64' | 'arm64';
/** A release runs on one architecture, or on both. */
export type ReleaseArch = Architecture | 'multi';

const BY_PAYLOAD_ARCH = new Map<string | undefined, ReleaseArch>([
  ['AMD64', 'amd64'],
  ['ARM64', 'arm64'],
  ['Multi', 'multi'],
]);
const BY_TAG_SUFFIX = new Map<string | undefined, ReleaseArch>([
  ['x86_64', 'amd64'],
  ['aarch64', 'arm64'],
  ['multi', 'multi'],
]);

/** What HyperShift checks every NodePool's architecture against, whichever release the pool has. */
export function clusterArch({ status }: HostedClusterObject): ReleaseArch | undefined {
  return BY_PAYLOAD_ARCH.get(status?.payloadArch);
}

/** Asks each source in turn, the surest first. `shims` are all of the cluster's shim pools. */
export function releaseArch(
  cluster: HostedClusterObject,
  release: string,
  shims: NodePoolObject[],
): ReleaseArch {
  const reported = clusterArch(cluster);
  if (reported && release === cluster.spec.release.image && isStatusCurrent(cluster)) return reported;

  const pools = shims.filter(({ spec }) => spec.release.image === release);
  if (pools.some(({ metadata }) => metadata.annotations[ANNOTATIONS.multiArch])) return 'multi';
  const tagged = BY_TAG_SUFFIX.get(release.split('-').at(-1));
  if (tagged) return tagged;
  const [arch, otherArch] = new Set(pools.map(({ spec }) => spec.arch));
  if (otherArch) return 'multi';
  if (arch) return arch === 'arm64' ? 'arm64' : 'amd64';

  // The history can name the spec's release by another reference, such as its digest.
  if (reported && release === cluster.status?.version?.history?.[0]?.image) return reported;
  return reported === 'arm64' ? 'arm64' : 'amd64';
}

/** Just after a change of the spec, the status still describes the release before. */
function isStatusCurrent({ metadata, status }: HostedClusterObject): boolean {
  const observed = findCondition(status?.conditions ?? [], 'ReconciliationActive')?.observedGeneration;
  return observed === undefined || observed >= metadata.generation;
}
