import type { Services } from '../cluster/context.ts';
import { decideDeletion } from '../cluster/deletion/decide.ts';
import { CLOUD_POLL_MS } from '../cluster/deletion/execute.ts';
import { DID_NOT_END, reportMachinesLeft } from '../cluster/deletion/machines-left.ts';
import { PROVIDERS } from '../cluster/providers.ts';
import { Backups, type Backup } from '../cluster/runtime/backups.ts';
import { readableCluster } from '../cluster/runtime/one-off.ts';
import { ClusterEvents } from '../cluster/status/events.ts';
import type { Cloud } from '../contracts/cloud.ts';
import { asConditionError, ConditionError, orConditionError } from '../contracts/condition-error.ts';
import { messageOf } from '../util/errors.ts';
import { log } from '../util/log.ts';
import { WorkQueue } from '../util/queue.ts';

/** Once machines have been reported, the cloud is asked only to learn when the alert can end. */
const REPORTED_POLL_MS = 5 * 60_000;
/** The watch of backups can be ahead of the watch that shows the record. */
const GRACE_MS = 2000;
const NOT_DELETED = 'the cluster is gone but was not seen to be deleted, and may live on elsewhere';
const NO_TOKEN = 'no cloud token was saved';

interface OrphanState {
  since: number;
  cloud: Cloud | undefined;
  emptySince?: number | undefined;
}

/** Looks after the backups whose cluster has gone: ends the machines of a deleted one, and reports any others. */
export class Orphans {
  readonly #services: Services;
  readonly #abort = new AbortController();
  readonly #progress = new Map<string, OrphanState>();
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
    const backup = new Backups(this.#services.client, workloads.Secret, view.namespace).named(name);
    if (!backup || !this.#services.owns(backup.cluster) || !this.#isOrphan(backup)) {
      this.#progress.delete(name);
      return undefined;
    }
    const client = this.#services.client.writingWhile(() => this.#services.owns(backup.cluster));
    const backups = new Backups(client, workloads.Secret, view.namespace);
    const progress = this.#progress.get(name) ?? {
      since: this.#services.client.clock.now(),
      cloud: this.#cloudOf(backup),
    };
    this.#progress.set(name, progress);
    if (this.#services.client.clock.now() < progress.since + GRACE_MS) return GRACE_MS;
    if (!(await backups.readLive(backup))) return undefined;

    const events = new ClusterEvents(backup.cluster, client, view);
    const outcome = await this.#endMachines(backup, progress, backups);
    if (outcome === 'done') await backups.remove(backup);
    else if (outcome !== 'waiting' && !backup.left)
      await reportMachinesLeft(backup, outcome, backups, events);
    return backup.left && progress.emptySince === undefined ? REPORTED_POLL_MS : CLOUD_POLL_MS;
  }

  async #endMachines(
    backup: Backup,
    progress: OrphanState,
    backups: Backups,
  ): Promise<'waiting' | 'done' | NonNullable<Backup['left']>> {
    const { cloud } = progress;
    const { record } = backup;
    const machines = cloud
      ? await cloud.listOwned().catch(asConditionError)
      : new ConditionError('CloudCallFailed', NO_TOKEN);
    const ids = machines instanceof ConditionError ? [] : machines.map(({ id }) => id);
    const isEmpty = !(machines instanceof ConditionError) && ids.length === 0;
    if (record.deletedAt === undefined) return isEmpty ? 'done' : { machines: ids, cause: NOT_DELETED };
    if (!cloud) return { machines: [], cause: NO_TOKEN };

    const now = this.#services.client.clock.now();
    const heir = this.#clusterWithTagsOf(backup);
    const step = decideDeletion({
      now,
      deletedAt: Date.parse(record.deletedAt),
      timeoutMs: this.#services.deletionTimeoutMs,
      terminatingSince: progress.since,
      emptySince: progress.emptySince,
      sharedTags: heir && !isEmpty ? `hosted cluster ${heir} has the same infraID` : undefined,
      machines,
      claims: undefined,
      karpenter: 'removed',
      machineID: (providerID) => cloud.machineID(providerID),
    });
    progress.emptySince = step.action === 'confirm' ? (progress.emptySince ?? now) : undefined;
    // The other cluster may later move away, and its machines must not be ended then either.
    if (heir && !isEmpty) {
      record.deletedAt = undefined;
      await backups.store(backup);
    }

    if (step.action === 'give up') return { machines: ids, cause: step.cause };
    if (step.action === 'terminate') {
      const failure = await cloud.terminate(step.machines).catch(asConditionError);
      if (step.isLastAttempt) return { machines: ids, cause: failure?.message ?? DID_NOT_END };
    }
    if (step.action !== 'finish') return 'waiting';
    if (!heir)
      await cloud
        .removeLeftovers?.()
        .catch((error: unknown) => log.warn({ cluster: backup.cluster }, messageOf(error)));
    return 'done';
  }

  /** A cluster that is still there has its own passes, which also put a lost record back. */
  #isOrphan({ cluster: key, record, left }: Backup): boolean {
    const cluster = orConditionError(() => this.#services.view.platform.cluster(key));
    if (cluster instanceof ConditionError) return false;
    if (cluster?.record) return cluster.infraID !== record.infraID;
    return !cluster || cluster.uid !== record.uid || left !== undefined;
  }

  #clusterWithTagsOf({ record }: Backup): string | undefined {
    const { view } = this.#services;
    return view.platform.keys().find((key) => {
      const cluster = readableCluster(view.platform, key);
      return cluster?.infraID === record.infraID && cluster?.uid !== record.uid;
    });
  }

  #cloudOf(backup: Backup): Cloud | undefined {
    const { record, cloudToken } = backup;
    const provider = PROVIDERS.find(({ name }) => name === record.provider);
    if (!provider || !cloudToken) return undefined;
    const location = { infraID: record.infraID ?? '', region: record.region ?? '' };
    const scope = {
      clock: this.#services.client.clock,
      token: () => cloudToken,
      onHealth: () => undefined,
      signal: this.#abort.signal,
    };
    return provider.cloud(location, record.settings, scope);
  }
}
