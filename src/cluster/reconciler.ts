import type { Autoprovisioner, OperatorAnswers } from '../api/autoprovisioner.ts';
import { GUEST_STATUS } from '../api/names.ts';
import type { ClusterRecord } from '../api/record.ts';
import type { OverrideSpec } from '../api/settings.ts';
import type { Stored } from '../api/stored.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import { act } from '../fleet/act.ts';
import { resolveLive } from '../fleet/live.ts';
import { withHandle } from '../fleet/platforms.ts';
import type { UpgradeSlots } from '../fleet/upgrade-slots.ts';
import type { FleetView } from '../fleet/view.ts';
import type { Resolution } from '../gates/resolve.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { isConflict } from '../kube/client/errors.ts';
import { isTrue } from '../kube/objects/metadata.ts';
import { ConfigMaps, manifest } from '../kube/objects/resources.ts';
import { backoffAfter } from '../util/backoff.ts';
import { messageOf } from '../util/errors.ts';
import { log } from '../util/log.ts';
import { soonest } from '../util/queue.ts';
import type { Decision } from './decide/phase.ts';
import { Recovery } from './recovery.ts';
import { Backups } from './runtime/backups.ts';
import type { Guest } from './runtime/guest.ts';
import { LONGEST_PASS_MS, RunningPass } from './runtime/running-pass.ts';
import { Installation } from './runtime/runtime.ts';
import type { Workloads } from './runtime/workloads.ts';
import { buildStatus, guestStatus, notReadyStatus } from './status/build.ts';
import { ClusterEvents } from './status/events.ts';
import { Report } from './status/report.ts';
import { StatusWriter } from './status/writer.ts';

export interface TenantContext {
  client: KubeClient;
  view: FleetView;
  workloads: Workloads;
  upgrades: UpgradeSlots;
  settleMs: number;
  deletionTimeoutMs: number;
  operatorAnswers(cluster: HostedCluster): OperatorAnswers;
  owns(key: string): boolean;
  wake(key: string): void;
}

/** Lost races in a row that are retried before the status hears of them. */
const QUIET_RACES = 3;
const MISSING_OVERRIDE_RETRY_MS = 30_000;

/** What a pass acts on, and where its outcome goes. */
interface Round {
  cluster: HostedCluster;
  provisioner: Autoprovisioner | undefined;
  resolution: Resolution;
  operatorAnswers: OperatorAnswers;
  report: Report;
}

/** Brings one hosted cluster to what its gate and settings ask for, a pass at a time. */
export class Tenant {
  readonly status: StatusWriter;
  /** What the latest pass acted on. */
  inputs: { resolution: Resolution; operatorAnswers: OperatorAnswers } | undefined;
  readonly #key: string;
  readonly #context: TenantContext;
  readonly #client: KubeClient;
  readonly #events: ClusterEvents;
  readonly #recovery: Recovery;
  readonly #abort = new AbortController();
  #installation: Installation | undefined;
  #running: RunningPass | undefined;
  #races = 0;
  #failingSince: number | undefined;

  constructor(key: string, context: TenantContext) {
    this.#key = key;
    this.#context = context;
    this.#client = context.client.until(this.#abort.signal).writingWhile(() => context.owns(key));
    const { view, workloads } = context;
    this.#events = new ClusterEvents(key, this.#client, view);
    this.status = new StatusWriter(key, this.#client, view.provisioners, this.#events);
    this.#recovery = new Recovery({
      backups: new Backups(this.#client, workloads.Secret, view.namespace),
      withHandle: (work) => withHandle(view.platform, key, this.#client, work),
      hasRemains: () => view.platform.recordState(key) === 'remains',
      notify: (notice) => this.#events.record(notice),
    });
  }

  get guest(): Guest | undefined {
    return this.#installation?.guest;
  }

  get isClosed(): boolean {
    return this.#abort.signal.aborted;
  }

  /** Resolves to when the next pass is due, if no event brings it sooner. */
  async reconcile(): Promise<number | undefined> {
    const { view } = this.#context;
    const cluster = orConditionError(() => view.platform.cluster(this.#key));
    if (!cluster || cluster instanceof ConditionError) {
      if (!cluster) this.#closeInstallation();
      await this.#markNotReady(
        cluster ?? { reason: 'ClusterNotFound', message: `there is no hosted cluster ${this.#key}` },
      );
      return undefined;
    }
    if (cluster.record) this.#recovery.noteRecord(cluster);
    else if (await this.#recovery.fromBackup(cluster)) return 0;
    const override = await this.#overrideOf(cluster);

    const provisioner = view.provisioners.get(this.#key);
    const operatorAnswers = this.#context.operatorAnswers(cluster);
    const resolution = view.resolve(cluster, operatorAnswers, { override });
    // After a takeover, nodes can join every cluster before the objects of any are checked.
    const isResuming = !this.inputs && this.#isReady;
    this.inputs = { resolution, operatorAnswers };
    const report = new Report();
    report.againAt(cluster.pausedUntil);
    if (override) report.againIn(MISSING_OVERRIDE_RETRY_MS);
    const round = { cluster, provisioner, resolution, operatorAnswers, report };
    const running = new RunningPass(cluster, resolution, () => {
      report.fail('Ready', new Error(`a pass took over ${LONGEST_PASS_MS / 1000} s, and was started again`));
      this.#closeInstallation();
    });
    this.#running = running;
    try {
      const decision = await this.#act(round, running, isResuming);
      if (running.cutShortBy === 'urgency' || (isResuming && decision.action === 'run')) return 0;
      await this.#publish(round, decision);
      if (!cluster.record && !this.#storedRecord())
        report.againIn(await this.#recovery.fromGuest(cluster, provisioner, resolution));
      log.debug({ cluster: this.#key, action: decision.action }, 'finished a pass');
    } finally {
      running.end();
      this.#running = undefined;
    }
    if (running.cutShortBy) return 0;
    return soonest(report.againInMs, this.#failingSince && backoffAfter(Date.now() - this.#failingSince));
  }

  /** Cuts a running pass short if the cluster has since been suspended or deleted, or is being released. */
  preemptIfUrgent(): void {
    const running = this.#running;
    const { view } = this.#context;
    const cluster = running && view.readableCluster(this.#key);
    if (!running || !cluster) return;
    const resolution = view.resolve(cluster, this.#context.operatorAnswers(cluster));
    const isReleased = cluster.record?.removing === true && this.#installation?.isRemoving === false;
    if (!isReleased && !running.isOutdatedBy(cluster, resolution)) return;
    running.cutShortBy = 'urgency';
    this.#closeInstallation();
  }

  /** Ends every request at once, so that another replica can take over. */
  close(): void {
    this.#abort.abort();
    this.#closeInstallation();
  }

  /**
   * Creates the cluster's Autoprovisioner. If that fails, as it does without the CRD, an installed cluster must still be
   * served. It then gets an override that cannot be read, which keeps its last gate and settings.
   */
  async #overrideOf(cluster: HostedCluster): Promise<Stored<OverrideSpec> | undefined> {
    try {
      await this.status.createIfMissing(cluster);
      return undefined;
    } catch (error) {
      if (!cluster.record || isConflict(error)) throw error;
      return { unreadable: `its Autoprovisioner cannot be created: ${messageOf(error)}` };
    }
  }

  async #act(round: Round, running: RunningPass, credentialsOnly: boolean): Promise<Decision> {
    const { cluster, provisioner, resolution, report } = round;
    const { view, upgrades, deletionTimeoutMs } = this.#context;
    const decision = await act({
      cluster,
      provisioner,
      resolution,
      report,
      credentialsOnly,
      services: {
        files: view.files,
        upgrades,
        deletionTimeoutMs,
        notify: (notice) => this.#events.record(notice),
      },
      open: () => this.#open(cluster),
      withdrawReady: () => this.#withdrawReady(),
      withdrawReadySoon: () => running.withdrawSoon(() => this.#withdrawReady()),
      resolveLive: (live) => resolveLive(this.#client, view, live, this.#context.operatorAnswers(live)),
    });
    await running.settleWithdrawal();
    // A cluster that waits for another Karpenter to leave its guest goes on watching it.
    if (decision.action === 'none' && !report.outcomes.has('GuestReady')) this.#closeInstallation();
    return decision;
  }

  async #publish(round: Round, decision: Decision): Promise<void> {
    const { cluster, provisioner, resolution, operatorAnswers, report } = round;
    this.#failingSince = report.needsRetry ? (this.#failingSince ?? Date.now()) : undefined;
    this.#races = report.raced ? this.#races + 1 : 0;
    if (!provisioner || (report.raced && this.#races <= QUIET_RACES)) return;

    const record = this.#storedRecord();
    const current = { ...provisioner, status: this.#context.view.provisioners.get(this.#key)?.status };
    const status = buildStatus({
      provisioner: current,
      decision,
      report,
      resolution,
      operatorAnswers,
      record,
    });
    await this.status.write(status);
    if (record && !record.removing && !cluster.conflict && !report.hasFailed('GuestReady'))
      await this.#tellGuest(guestStatus(status));
  }

  #open(cluster: HostedCluster): Installation {
    this.#abort.signal.throwIfAborted();
    const { view, workloads, settleMs } = this.#context;
    const mayWrite = (): boolean => this.#context.owns(this.#key);
    const wake = (): void => this.#context.wake(this.#key);
    // A new cluster may have taken the name of one that was removed by force.
    if (this.#installation?.infraID !== cluster.infraID || (!cluster.record && this.#installation.isRemoving))
      this.#closeInstallation();
    this.#installation ??= new Installation(cluster, {
      client: this.#client,
      view,
      workloads,
      settleMs,
      mayWrite,
      wake,
    });
    return this.#installation;
  }

  #closeInstallation(): void {
    this.#installation?.close();
    this.#installation = undefined;
  }

  #storedRecord(): ClusterRecord | undefined {
    return this.#context.view.platform.cluster(this.#key)?.record;
  }

  /** Automation waits on Ready, so it must not stay true while a change is being carried out. */
  async #withdrawReady(): Promise<void> {
    if (this.#isReady) await this.#markNotReady({ reason: 'Reconciling', message: 'carrying out a change' });
  }

  get #isReady(): boolean {
    return isTrue(this.#context.view.provisioners.get(this.#key)?.status?.conditions ?? [], 'Ready');
  }

  async #markNotReady({ reason, message }: Pick<ConditionError, 'reason' | 'message'>): Promise<void> {
    const provisioner = this.#context.view.provisioners.get(this.#key);
    if (provisioner) await this.status.write(notReadyStatus(provisioner, { reason, message }));
  }

  async #tellGuest(data: Record<string, string>): Promise<void> {
    await this.guest?.applier.ensure(manifest(ConfigMaps, GUEST_STATUS, { data })).catch((error: unknown) => {
      log.debug({ cluster: this.#key }, `cannot write the status into the guest: ${messageOf(error)}`);
    });
  }
}
