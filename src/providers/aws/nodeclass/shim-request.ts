import * as z from 'zod';
import { BASE_SHIM, DEFAULT_MAX_PODS, type ShimRequest } from '../../../contracts/bootstrap.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import { digest } from '../../../util/digest.ts';
import { sameJson } from '../../../util/json.ts';
import { describeIssues } from '../../../util/schemas.ts';

export const DEFAULT_KUBELET = { maxPods: DEFAULT_MAX_PODS };
export const BASE_REQUEST: ShimRequest = { id: BASE_SHIM, kubelet: DEFAULT_KUBELET };

const Count = z.int().optional();
const Amounts = z.record(z.string().max(32), z.string().max(32)).optional();

// A guest's admin can change the CRD, and this ends up on the management cluster, so it is checked again here.
const KubeletSettings = z.strictObject({
  maxPods: Count,
  podsPerCore: Count,
  systemReserved: Amounts,
  kubeReserved: Amounts,
  evictionHard: Amounts,
  evictionSoft: Amounts,
  evictionSoftGracePeriod: Amounts,
  evictionMaxPodGracePeriod: Count,
  imageGCHighThresholdPercent: Count,
  imageGCLowThresholdPercent: Count,
  cpuCFSQuota: z.boolean().optional(),
  clusterDNS: z.never({ error: 'it is the same for all nodes of a cluster' }).optional(),
});
const MAX_SETTINGS_BYTES = 4096;

/** With a custom image, Karpenter uses spec.kubelet only for scheduling. A shim is needed to configure the kubelet. */
export function shimRequest(
  classKubelet: object | undefined,
  version: string | undefined,
  profile?: string,
): ShimRequest {
  const result = KubeletSettings.safeParse({ ...DEFAULT_KUBELET, ...classKubelet });
  if (!result.success)
    throw new ConditionError('NodeClassInvalid', `spec.kubelet: ${describeIssues(result.error)}`);
  const kubelet = result.data;
  if (JSON.stringify([kubelet, version, profile]).length > MAX_SETTINGS_BYTES) {
    const message = `spec.kubelet, the version pin and the profile exceed ${MAX_SETTINGS_BYTES} bytes`;
    throw new ConditionError('NodeClassInvalid', message);
  }
  if (version === undefined && profile === undefined && sameJson(kubelet, DEFAULT_KUBELET))
    return BASE_REQUEST;
  return {
    id: digest({ kubelet, version, profile }, 12),
    kubelet,
    version,
    ...(profile !== undefined && { profile }),
  };
}
