import { MANAGED } from '../api/names.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { Leases, manifest } from '../kube/objects/resources.ts';
import { messageOf } from '../util/errors.ts';
import { log } from '../util/log.ts';
import { microTime } from './lease.ts';
import { LEASE_SECONDS, STOP_TIMEOUT_MS, type Ownership } from './ownership.ts';
import { SOLE_LEASE } from './shards.ts';

const RENEW_MS = (LEASE_SECONDS * 1000) / 3;

/**
 * For a process that runs alone. It renews a Lease only so that `autoprovision status` can tell that it is running.
 * It never waits for that Lease, and works just the same if it cannot write it.
 */
export function soleOwnership(client: KubeClient, namespace: string, identity: string): Ownership {
  const { clock } = client;
  const ref = { namespace, name: SOLE_LEASE };
  let isFailing = false;
  let renewal: Promise<void> | undefined;

  async function renew(): Promise<void> {
    const spec = {
      holderIdentity: identity,
      leaseDurationSeconds: LEASE_SECONDS,
      renewTime: microTime(clock.now()),
    };
    try {
      await client.apply(manifest(Leases, { ...ref, labels: MANAGED }, { spec }));
      isFailing = false;
    } catch (error) {
      if (!isFailing) log.warn(`cannot renew a Lease, so \`status\` sees no operator: ${messageOf(error)}`);
      isFailing = true;
    }
  }

  function renewUnlessBusy(): void {
    renewal ??= renew().finally(() => (renewal = undefined));
  }

  async function leave(): Promise<void> {
    await renewal;
    // A Lease that cannot be deleted expires.
    await client.delete(Leases, ref).catch(() => undefined);
  }

  renewUnlessBusy();
  const timer = clock.every(RENEW_MS, renewUnlessBusy);
  return {
    owns: () => true,
    ownsFleetDuties: () => true,
    heldShards: () => [0],
    stop() {
      timer.cancel();
      return Promise.race([leave(), clock.sleep(STOP_TIMEOUT_MS, { ref: false })]);
    },
  };
}
