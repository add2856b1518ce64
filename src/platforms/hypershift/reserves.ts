// How much of a machine OpenShift keeps from pods. Pure.
import type { Bootstrap, ShimRequest } from '../../contracts/bootstrap.ts';
import { isRecord } from '../../util/json.ts';
import type { HostedClusterObject } from './objects.ts';

/** OpenShift completes a KubeletConfig's `systemReserved` with these. */
const SYSTEM_RESERVED = { cpu: '500m', memory: '1Gi', 'ephemeral-storage': '1Gi' };

export interface ShimKubelet extends Pick<Bootstrap, 'reserves' | 'revision'> {
  kubelet: ShimRequest['kubelet'];
}

/**
 * The kubelet settings for a shim of this release. From 4.23 a node sizes its reserve by its machine, which a node
 * class has no way to tell Karpenter. Any `systemReserved` switches that off, so such a shim always gets one.
 */
export function shimKubelet(
  cluster: HostedClusterObject,
  release: string,
  kubelet: ShimRequest['kubelet'],
): ShimKubelet {
  const reserves = { defaults: { systemReserved: SYSTEM_RESERVED } };
  const hasOwn = isRecord(kubelet.systemReserved) && Object.keys(kubelet.systemReserved).length > 0;
  if (hasOwn || hasFixedReserve(cluster, release)) return { kubelet, reserves };
  return { kubelet: { ...kubelet, systemReserved: SYSTEM_RESERVED }, reserves, revision: 1 };
}

/** False for a release whose version is unknown. */
function hasFixedReserve({ status }: HostedClusterObject, release: string): boolean {
  const known = status?.version?.history?.find(({ image }) => image === release)?.version;
  const [, minor] = /^4\.(\d+)\./.exec(known || (release.split(':').at(-1) ?? '')) ?? [];
  return Number(minor) < 23;
}
