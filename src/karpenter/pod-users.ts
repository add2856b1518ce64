import type { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';

/** Karpenter's image runs as this user. */
const IMAGE_USER = 65532;

/** Chooses the user of Karpenter's pods. All clusters share one, so the management cluster is asked only once. */
export class PodUsers {
  #isOpenShift: boolean | undefined;

  /** Undefined on OpenShift, which picks a pod's user itself and refuses any other. */
  async choose(client: KubeClient, preferred = IMAGE_USER): Promise<number | undefined> {
    this.#isOpenShift ??=
      (await ignoring([404], client.request('GET', '/apis/security.openshift.io'))) !== undefined;
    return this.#isOpenShift ? undefined : preferred;
  }
}
