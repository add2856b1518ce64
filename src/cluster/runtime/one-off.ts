// Ways to reach a cluster for a few requests, without the watches that an installed cluster keeps.
import type { ClusterHandle, Platform } from '../../contracts/platform.ts';
import { KubeClient } from '../../kube/client/client.ts';
import { inlineEndpoint } from '../../kube/kubeconfig/inline.ts';
import type { Clock } from '../../util/clock.ts';
import { ourApplier } from './workloads.ts';

export async function withHandle<T>(
  platform: Platform,
  key: string,
  client: KubeClient,
  work: (handle: ClusterHandle) => T | Promise<T>,
): Promise<T> {
  const handle = platform.attach(key, { client, applier: ourApplier(client, {}), wake: () => undefined });
  try {
    return await work(handle);
  } finally {
    handle.stop();
  }
}

export async function withGuest<T>(
  handle: ClusterHandle,
  timeoutMs: number,
  clock: Clock,
  work: (guest: KubeClient) => Promise<T>,
): Promise<T> {
  const { operator } = await handle.guestAccess();
  const guest = new KubeClient(inlineEndpoint(operator), { timeoutMs, clock });
  return work(guest).finally(() => guest.close());
}
