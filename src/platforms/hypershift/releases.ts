import { ConditionError } from '../../contracts/condition-error.ts';
import type { ReplacedNodes, SettingsChange } from '../../contracts/platform.ts';
import { sameJson } from '../../util/json.ts';
import { someOf } from '../../util/text.ts';
import type { HostedClusterObject, Release } from './objects.ts';

const VERSION = /^\d+\.\d+\.\d[-+.\w]*$/;

/** Newest first. */
export function completedReleases(cluster: HostedClusterObject | undefined): Release[] {
  return (cluster?.status?.version?.history ?? []).filter(({ state }) => state === 'Completed');
}

/**
 * Chooses the nodes' release image. A node class's pin wins over the `nodes.release` setting.
 * `current` is the release that the shim has now.
 */
export function nodeRelease(
  cluster: HostedClusterObject,
  pins: { class?: string; cluster?: string },
  current: string | undefined,
): string {
  // A class is written in the guest, so it may only pick from the history, never name an image.
  if (pins.class !== undefined) return imageOf(cluster, pins.class);
  if (pins.cluster !== undefined)
    return VERSION.test(pins.cluster) ? imageOf(cluster, pins.cluster) : pins.cluster;
  // No release completes before the first nodes have joined. Until then the oldest is the one installed.
  const installing = cluster.status?.version?.history?.at(-1);
  // A restored cluster has no history at first, and its spec may name a release that it has not reached.
  return (completedReleases(cluster)[0] ?? installing)?.image ?? current ?? cluster.spec.release.image;
}

/** HyperShift refuses to move a NodePool to an earlier minor version, and then stops refreshing its token. */
export function isMinorDowngrade(
  cluster: HostedClusterObject,
  from: string | undefined,
  toImage: string,
): boolean {
  const known = completedReleases(cluster).find(({ image }) => image === toImage)?.version;
  const minorOf = (version = ''): number => {
    const [, major, minor] = /^(\d+)\.(\d+)\./.exec(version) ?? [];
    return Number(major) * 1000 + Number(minor);
  };
  return minorOf(known ?? toImage.split(':').at(-1)) < minorOf(from);
}

function imageOf(cluster: HostedClusterObject, version: string): string {
  const completed = completedReleases(cluster);
  const release = completed.find((entry) => entry.version === version);
  if (release) return release.image;
  const known = someOf(completed.map((entry) => entry.version)) || 'none';
  const message = `the cluster has not completed version ${version}; it has completed: ${known}`;
  throw new ConditionError('UnknownRelease', message);
}

/** New machine config replaces every node. A new release spares the node classes that pin their own. */
export function replacedNodes({ cluster, nodeVersion, from, to }: SettingsChange): ReplacedNodes {
  if (!sameJson(from.nodes?.config ?? [], to.nodes?.config ?? [])) return 'all';
  // A profile that is added or removed changes no node.
  const profiles = Object.entries(from.nodes?.profiles ?? {});
  if (profiles.some(([name, profile]) => !sameJson(profile, to.nodes?.profiles?.[name] ?? profile)))
    return 'all';
  const release = to.nodes?.release;
  return from.nodes?.release === release || (release ?? cluster.version) === nodeVersion
    ? 'none'
    : 'unpinned';
}
