import * as z from 'zod';
import type { Autoprovisioner } from '../api/autoprovisioner.ts';
import { ANNOTATIONS, KARPENTER } from '../api/names.ts';
import type { ClusterRecord } from '../api/record.ts';
import type { Claim } from '../contracts/claim.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { ClusterHandle, Platform } from '../contracts/platform.ts';
import type { Resolution } from '../gates/resolve.ts';
import { ClaimObject, NodeClaims } from '../karpenter/claims.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';
import { Identified } from '../kube/objects/metadata.ts';
import { ClusterRoles, pathOf } from '../kube/objects/resources.ts';
import { timestamp } from '../util/text.ts';
import type { Inputs, Services } from './context.ts';
import { recoveredGateRecord } from './decide/drain-orders.ts';
import { identityOf, proposedSettings, providerFor } from './decide/settings.ts';
import { claimedMachines, reportMachinesLeft } from './deletion/machines-left.ts';
import { Backups } from './runtime/backups.ts';
import { withGuest, withHandle } from './runtime/one-off.ts';
import type { ClusterEvents } from './status/events.ts';

/** A pass of a cluster that is switched off should not wait long for its guest. */
const GUEST_TIMEOUT_MS = 3000;
const LOOK_AGAIN_MS = { living: 5 * 60_000, deleted: 3000 };
const MOST_CLAIMS = 150;
const ClaimPage = z.object({ items: z.array(ClaimObject) });

/** Gives a record back to a cluster that has lost it, since without one nothing would end its machines. */
export class Recovery {
  readonly #key: string;
  readonly #client: KubeClient;
  readonly #platform: Platform;
  readonly #backups: Backups;
  readonly #events: ClusterEvents;
  /** The guest is searched once while the cluster lives, and once more when it is deleted. */
  #searched: { stage: string; againAt: number } | undefined;
  #hasSeenDeletion = false;

  constructor(key: string, client: KubeClient, { view, workloads }: Services, events: ClusterEvents) {
    this.#key = key;
    this.#client = client;
    this.#platform = view.platform;
    this.#backups = new Backups(client, workloads.Secret, view.namespace);
    this.#events = events;
  }

  /** Puts back a record that was deleted from a cluster that is still there. Resolves to whether it did. */
  async fromBackup(cluster: HostedCluster, provisioner: Autoprovisioner | undefined): Promise<boolean> {
    if (cluster.record) {
      this.#searched = undefined;
      this.#hasSeenDeletion = cluster.deletedAt !== undefined;
      return false;
    }
    const known = this.#backups
      .all(cluster.key)
      .find(({ record, left }) => record.uid === cluster.uid && !left);
    const backup = known && (await this.#backups.readLive(known));
    if (!backup) return false;
    if (provisioner?.metadata.annotations[ANNOTATIONS.released] === (backup.record.since ?? '')) {
      await this.#backups.remove(backup);
      return false;
    }
    await this.#withHandle((handle) => handle.saveRecord(backup.record));
    return true;
  }

  /**
   * For a management cluster that was restored to a time before the gate was on: only the guest still shows that
   * we launched machines there. Resolves to when the next pass is due, if one is.
   */
  async fromGuest({ cluster, provisioner, resolution }: Inputs): Promise<number | undefined> {
    if (cluster.record ?? this.#platform.cluster(this.#key)?.record) return undefined;
    const isReleased = provisioner?.metadata.annotations[ANNOTATIONS.leftInGuest] !== undefined;
    if (isReleased || cluster.conflict || cluster.pausedUntil !== undefined) return undefined;
    const blocksDeletion =
      cluster.deletedAt !== undefined && this.#platform.recordState(this.#key) === 'remains';
    const reported = this.#backups.all(cluster.key).find(({ record }) => record.uid === cluster.uid);
    // A finished deletion leaves our objects in the guest, and they are no sign of a lost record.
    if (reported?.record.deletedAt ?? (this.#hasSeenDeletion && cluster.deletedAt !== undefined))
      return undefined;

    const claims = reported ? [] : await this.#search(cluster);
    if (!reported && claims.length === 0 && !blocksDeletion) {
      const againAt = this.#searched?.againAt ?? Infinity;
      return againAt === Infinity ? undefined : Math.max(0, againAt - this.#client.clock.now());
    }
    const { record, problem } = recoveredRecord(cluster, resolution);
    if (!problem) {
      const since = timestamp(this.#client.clock.now());
      await this.#withHandle((handle) => handle.saveRecord({ ...record, since }));
      return 0;
    }
    if (!reported) {
      const cause = `the cluster's record was lost, and its settings cannot be used: ${problem}`;
      const left = { machines: claimedMachines(claims), cause };
      await reportMachinesLeft({ cluster: cluster.key, record }, left, this.#backups, this.#events);
    }
    if (blocksDeletion) await this.#withHandle((handle) => handle.removeFinalizer());
    return undefined;
  }

  /** The guest's claims, if a Karpenter of ours has been installed there and a search is due. */
  async #search(cluster: HostedCluster): Promise<Claim[]> {
    const stage = cluster.deletedAt === undefined ? 'living' : 'deleted';
    if (this.#searched?.stage === stage && this.#client.clock.now() < this.#searched.againAt) return [];
    try {
      const claims = await this.#withHandle((handle) =>
        withGuest(handle, GUEST_TIMEOUT_MS, this.#client.clock, ourClaims),
      );
      // With claims, the search is repeated until they are in a record or a report.
      this.#searched = claims.length > 0 ? undefined : { stage, againAt: Infinity };
      return claims;
    } catch {
      this.#searched = { stage, againAt: this.#client.clock.now() + LOOK_AGAIN_MS[stage] };
      return [];
    }
  }

  #withHandle<T>(work: (handle: ClusterHandle) => Promise<T>): Promise<T> {
    return withHandle(this.#platform, this.#key, this.#client, work);
  }
}

async function ourClaims(guest: KubeClient): Promise<Claim[]> {
  if (!(await guest.get(ClusterRoles, { name: KARPENTER }, Identified))) return [];
  // One page names enough of them, and bounds what a guest that we do not serve can make us read.
  const page = await ignoring([404], guest.request('GET', `${pathOf(NodeClaims)}?limit=${MOST_CLAIMS}`));
  return page === undefined ? [] : ClaimPage.parse(page).items;
}

/** The record that the sources give. With a `problem`, it has no settings that could reach the cloud. */
function recoveredRecord(
  cluster: HostedCluster,
  resolution: Resolution,
): { record: ClusterRecord; problem?: string } {
  const record: ClusterRecord = {
    format: 1,
    provider: '',
    settings: {},
    recovered: true,
    ...identityOf(cluster),
    ...recoveredGateRecord(cluster, resolution),
  };
  const provider = orConditionError(() => providerFor(cluster, resolution));
  if (provider instanceof ConditionError) return { record, problem: provider.message };
  const settings = proposedSettings(cluster, resolution, provider);
  if (settings instanceof ConditionError) return { record, problem: settings.message };
  const awake = { ...settings, hibernate: undefined, schedules: undefined };
  return { record: { ...record, provider: provider.name, settings: awake } };
}
