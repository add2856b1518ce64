import type { KubeClient } from '../../kube/client/client.ts';
import { ignoring } from '../../kube/client/errors.ts';

/** Karpenter's image runs as this user. */
export const IMAGE_USER = 65532;

// Whether the management cluster is OpenShift does not change while we run.
let isOpenShift: boolean | undefined;

/** OpenShift picks a pod's user itself, and refuses any other. */
export async function assignsUserIDs(client: KubeClient): Promise<boolean> {
  isOpenShift ??= (await ignoring([404], client.request('GET', '/apis/security.openshift.io'))) !== undefined;
  return isOpenShift;
}
