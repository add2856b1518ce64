import { issuerOf } from '../api/settings.ts';
import type { Services } from '../cluster/context.ts';
import { decideDeletion } from '../cluster/deletion/decide.ts';
import { CLOUD_POLL_MS } from '../cluster/deletion/execute.ts';
import { DID_NOT_END, reportMachinesLeft } from '../cluster/deletion/machines-left.ts';
import { PROVIDERS } from '../cluster/providers.ts';
import { Backups, cloudAccount, type Backup, type MachinesLeft } from '../cluster/runtime/backups.ts';
import { mintForAccount, type MintedToken } from '../cluster/runtime/tokens.ts';
import { ClusterEvents } from '../cluster/status/events.ts';
import type { Cloud } from '../contracts/cloud.ts';
import { asConditionError, ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { CloudScope } from '../contracts/provider.ts';
import { messageOf } from '../util/errors.ts';
import { log } from '../util/log.ts';
import { WorkQueue } from '../util/queue.ts';
import { Stopwatch } from '../util/stopwatch.ts';
import { errorOf } from './platforms.ts';

/** Once machines have been reported, the cloud is asked only to learn when the alert can end. */
const REPORTED_POLL_MS = 5 * 60_000;
const NOT_DELETED = 'the cluster is gone but was not seen to be deleted, and may live on elsewhere';

interface Orphan {
  since: number;
  cloud: Cloud | undefined;
  /** Set if the management cluster issues the cluster's tokens. */
  minted?: MintedToken;
  emptyCloud: Stopwatch;
}

/** Looks after the backups whose cluster has gone: ends the machines of a deleted one, and reports any others. */
export class Orphans {
  readonly #services: Services;
  readonly #abort = new AbortController();
  readonly #orphans = new Map<string, Orphan>();
  readonly #queue: WorkQueue;

  constructor(services: Services) {
    this.#services = services;
    this.#queue = new WorkQueue({
      clock: services.client.clock,
      concurrency: 4,
      slowAfterMs: 1000,
      work: (name) => this.#reconcile(name),
      onError: (error, name) => log.error({ secret: name }, messageOf(error)),
    });
  }

  /** Call it when a backup, or the cluster that it is of, has changed. */
  wake(backup: string): void {
    this.#queue.add(backup);
  }

  stop(): void {
    this.#queue.stop();
    this.#abort.abort();
  }

  async #reconcile(name: string): Promise<number | undefined> {
    const { view, workloads } = this.#services;
    const isOurs = (): boolean => backup !== undefined && this.#services.owns(backup.cluster);
    const client = this.#services.client.writingWhile(isOurs);
    const backups = new Backups(client, workloads.Secret, view.namespace);
    const backup = backups.named(name);
    const isOrphan = backup && isOurs() && orConditionError(() => this.#isOrphan(backup));
    // No watch tells when a platform that could not be listed turns out not to have the cluster.
    if (isOrphan instanceof ConditionError) return CLOUD_POLL_MS;
    if (!isOrphan) {
      this.#orphans.delete(name);
      return undefined;
    }
    const now = client.clock.now();
    const orphan: Orphan = this.#orphans.get(name) ?? {
      since: now,
      cloud: this.#cloudOf(backup, () => orphan.minted?.token ?? backup.cloudToken),
      emptyCloud: new Stopwatch(),
    };
    this.#orphans.set(name, orphan);
    // The watch of backups can be ahead of the watch that shows the record, or behind a `release`.
    if (now < orphan.since + CLOUD_POLL_MS || !(await backups.readLive(backup))) return CLOUD_POLL_MS;

    const audience = PROVIDERS.find((each) => each.name === backup.record.provider)?.tokenAudience;
    if (audience && issuerOf(backup.record.settings) === 'Management' && now >= (orphan.minted?.renewAt ?? 0))
      orphan.minted = await mintForAccount(client, cloudAccount(view.namespace, backup), audience);
    const outcome = await this.#endMachines(backup, orphan, now);
    if (outcome === 'done') await backups.remove(backup);
    else if (outcome !== 'waiting' && !backup.left)
      await reportMachinesLeft(backup, outcome, backups, new ClusterEvents(backup.cluster, client, view));
    return outcome !== 'waiting' ? REPORTED_POLL_MS : CLOUD_POLL_MS;
  }

  async #endMachines(
    backup: Backup,
    orphan: Orphan,
    now: number,
  ): Promise<'waiting' | 'done' | MachinesLeft> {
    const { cloud, emptyCloud } = orphan;
    const { deletedAt } = backup.record;
    if (!cloud) return { machines: [], cause: 'no cloud token was saved' };
    const machines = await cloud.listOwned().catch(asConditionError);
    const ids = machines instanceof ConditionError ? [] : machines.map(({ id }) => id);
    const isEmpty = !(machines instanceof ConditionError) && ids.length === 0;
    if (deletedAt === undefined) return isEmpty ? 'done' : { machines: ids, cause: NOT_DELETED };
    // Machines that were reported are the admin's, who may since have restored their cluster elsewhere.
    if (backup.left && !isEmpty) return backup.left;

    const sharer = this.#clusterWithTagsOf(backup);
    const step = decideDeletion({
      now,
      deletedAt: Date.parse(deletedAt),
      timeoutMs: this.#services.deletionTimeoutMs,
      terminatingSince: orphan.since,
      emptySince: emptyCloud.startedAt,
      sharedTags: sharer && !isEmpty ? `hosted cluster ${sharer} has the same infraID` : undefined,
      machines,
      claims: undefined,
      karpenter: 'removed',
      machineID: (providerID) => cloud.machineID(providerID),
    });
    emptyCloud.update(step.action === 'confirm', now);
    if (step.action === 'give up') return { machines: ids, cause: step.cause };
    if (step.action === 'terminate') {
      const failure = await cloud.terminate(step.machines).catch(asConditionError);
      if (step.isLastAttempt) return { machines: ids, cause: failure?.message ?? DID_NOT_END };
    }
    if (step.action !== 'finish') return 'waiting';
    const failure = sharer ? undefined : await cloud.removeLeftovers?.().catch(asConditionError);
    if (failure) log.warn({ cluster: backup.cluster }, failure.message);
    return 'done';
  }

  /** A cluster that is still there has its own passes, which also put a lost record back. Throws if that is unknown. */
  #isOrphan({ cluster: key, record, left }: Backup): boolean {
    const { platform } = this.#services.view;
    const cluster = platform.cluster(key);
    if (cluster?.record) return cluster.infraID !== record.infraID;
    if (cluster && cluster.uid === record.uid && !left) return false;
    const error = errorOf(platform);
    if (error) throw new ConditionError('ClusterUnreadable', error);
    return true;
  }

  #clusterWithTagsOf({ record }: Backup): string | undefined {
    const { view } = this.#services;
    return view.platform.keys().find((key) => {
      const cluster = view.readableCluster(key);
      return cluster?.infraID === record.infraID && cluster?.uid !== record.uid;
    });
  }

  #cloudOf({ record, cloudToken }: Backup, token: CloudScope['token']): Cloud | undefined {
    const provider = PROVIDERS.find(({ name }) => name === record.provider);
    if (!provider || (!cloudToken && issuerOf(record.settings) === 'Guest')) return undefined;
    const { infraID = '', region = '', settings } = record;
    const { clock } = this.#services.client;
    const scope = { clock, token, onHealth: () => undefined, signal: this.#abort.signal };
    return provider.cloud({ infraID, region }, settings, scope);
  }
}
