// How much of a machine OpenShift keeps from pods. Pure.
import * as z from 'zod';
import { DEFAULT_MAX_PODS, type Bootstrap, type ShimRequest } from '../../contracts/bootstrap.ts';
import { isRecord } from '../../util/json.ts';
import { mergeSettings } from './machine-config.ts';
import type { HostedClusterObject } from './objects.ts';

/** OpenShift completes a KubeletConfig's `systemReserved` with these. */
const SYSTEM_RESERVED = { cpu: '500m', memory: '1Gi', 'ephemeral-storage': '1Gi' };

const Amounts = z.record(z.string(), z.coerce.string()).optional().catch(undefined);
/** The settings of an admin's that Karpenter must know, to plan with what a node offers. */
const Planned = z.object({
  maxPods: z.int().optional().catch(undefined),
  systemReserved: Amounts,
  kubeReserved: Amounts,
  evictionHard: Amounts,
});

export interface ShimKubelet extends Pick<Bootstrap, 'reserves' | 'revision' | 'maxPods'> {
  kubelet: ShimRequest['kubelet'];
}

/**
 * The kubelet settings for a shim of this release. From 4.23 a node sizes its reserve by its machine, which a node
 * class has no way to tell Karpenter. Any `systemReserved` switches that off, so such a shim always gets one.
 */
export function shimKubelet(
  cluster: HostedClusterObject,
  release: string,
  requested: ShimRequest['kubelet'],
  admins: ShimRequest['kubelet'] = {},
): ShimKubelet {
  const { maxPods: adminsMaxPods, systemReserved, ...others } = Planned.parse(admins);
  const maxPods = requested.maxPods === DEFAULT_MAX_PODS ? adminsMaxPods : undefined;
  const kubelet: ShimRequest['kubelet'] = {
    ...mergeSettings(admins, requested),
    ...(maxPods !== undefined && { maxPods }),
  };
  const reserves = { defaults: { ...others, systemReserved: { ...SYSTEM_RESERVED, ...systemReserved } } };
  const hasOwn = isRecord(kubelet.systemReserved) && Object.keys(kubelet.systemReserved).length > 0;
  if (hasOwn || hasFixedReserve(cluster, release)) return { kubelet, reserves, maxPods };
  return { kubelet: { ...kubelet, systemReserved: SYSTEM_RESERVED }, reserves, maxPods, revision: 1 };
}

/** False for a release whose version is unknown. */
function hasFixedReserve({ status }: HostedClusterObject, release: string): boolean {
  const known = status?.version?.history?.find(({ image }) => image === release)?.version;
  const [, minor] = /^4\.(\d+)\./.exec(known || (release.split(':').at(-1) ?? '')) ?? [];
  return Number(minor) < 23;
}
