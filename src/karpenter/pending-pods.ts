import type { KubeClient } from '../kube/client/client.ts';
import { Pods } from '../kube/objects/resources.ts';

/** The count stops here, so that it takes one request or two however many pods a guest has. */
export const MAX_PENDING_PODS = 500;

const UNSCHEDULED = { fieldSelector: 'spec.nodeName=,status.phase=Pending', metadataOnly: true };
const ENOUGH = new Error('enough pods have been counted');

/** Counts the pods that have no node yet. */
export async function countPendingPods(guest: KubeClient): Promise<number> {
  let count = 0;
  try {
    await guest.listEach(Pods, UNSCHEDULED, () => {
      count += 1;
      if (count === MAX_PENDING_PODS) throw ENOUGH;
    });
  } catch (error) {
    if (error !== ENOUGH) throw error;
  }
  return count;
}
