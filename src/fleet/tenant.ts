import type { OperatorAnswers } from '../api/autoprovisioner.ts';
import { ANNOTATIONS, GUEST_STATUS } from '../api/names.ts';
import type { ClusterRecord } from '../api/record.ts';
import { Blocked, orBlocked } from '../contracts/blocked.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import type { Resolution } from '../gates/resolve.ts';
import { backoffSince } from '../kube/backoff.ts';
import type { KubeClient } from '../kube/client.ts';
import { sameJson } from '../kube/digest.ts';
import { messageOf } from '../kube/errors.ts';
import { log } from '../kube/log.ts';
import { isTrue } from '../kube/objects.ts';
import { soonest } from '../kube/queue.ts';
import { ConfigMaps, manifest } from '../kube/resources.ts';
import type { Guest } from './guest.ts';
import { Installation } from './installation.ts';
import { gateRecord, proposedSettings, providerFor } from './intent.ts';
import { decidePhase, type Action, type Decision, type HasClaims } from './phase.ts';
import { Report } from './report.ts';
import { StatusWriter } from './status-writer.ts';
import { buildStatus, guestStatus, notReadyStatus } from './status.ts';
import { finishDeletion } from './steps/deletion.ts';
import { drain } from './steps/drain.ts';
import type { Pass } from './steps/pass.ts';
import { remove } from './steps/removal.ts';
import { run, upkeep } from './steps/run.ts';
import type { UpgradeSlots } from './upgrade-slots.ts';
import type { FleetView } from './view.ts';
import type { Workloads } from './workloads.ts';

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

const ACTIONS: Record<Exclude<Action, 'none'>, (pass: Pass) => Promise<unknown>> = {
  run,
  hold: upkeep,
  pause: upkeep,
  drain,
  remove,
  delete: finishDeletion,
};

/** Brings one hosted cluster to what its gate and settings ask for, a pass at a time. */
export class Tenant {
  readonly status: StatusWriter;
  /** What the latest pass acted on. */
  inputs: { resolution: Resolution; operatorAnswers: OperatorAnswers } | undefined;
  readonly #key: string;
  readonly #context: TenantContext;
  readonly #client: KubeClient;
  readonly #abort = new AbortController();
  #installation: Installation | undefined;
  #races = 0;
  #failingSince: number | undefined;

  constructor(key: string, context: TenantContext) {
    this.#key = key;
    this.#context = context;
    this.#client = context.client.until(this.#abort.signal).writingWhile(() => context.owns(key));
    this.status = new StatusWriter(key, this.#client, context.view.provisioners);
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
    const cluster = orBlocked(() => view.platform.cluster(this.#key));
    if (!cluster || cluster instanceof Blocked) {
      if (!cluster) this.#closeInstallation();
      await this.#markNotReady(
        cluster ?? { reason: 'ClusterNotFound', message: `there is no hosted cluster ${this.#key}` },
      );
      return undefined;
    }
    await this.status.createIfMissing(cluster);

    const provisioner = view.provisioners.get(this.#key);
    const operatorAnswers = this.#context.operatorAnswers(cluster);
    const resolution = view.resolve(cluster, operatorAnswers);
    this.inputs = { resolution, operatorAnswers };
    const report = new Report();
    report.againAt(cluster.pausedUntil);
    const decision = await this.#act(cluster, resolution, report);

    this.#failingSince = report.needsRetry ? (this.#failingSince ?? Date.now()) : undefined;
    this.#races = report.raced ? this.#races + 1 : 0;
    if (provisioner && !(report.raced && this.#races <= QUIET_RACES)) {
      const record = this.#storedRecord();
      const current = { ...provisioner, status: view.provisioners.get(this.#key)?.status };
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
    log.debug({ cluster: this.#key, action: decision.action }, 'finished a pass');
    return soonest(report.againInMs, this.#failingSince && backoffSince(this.#failingSince));
  }

  /** Ends every request at once, so that another replica can take over. */
  close(): void {
    this.#abort.abort();
    this.#closeInstallation();
  }

  async #act(seen: HostedCluster, resolution: Resolution, report: Report): Promise<Decision> {
    const previous = this.#context.view.provisioners.get(this.#key)?.status?.phase;
    const decide = (cluster: HostedCluster, claims: HasClaims): Decision =>
      decidePhase({ cluster, resolution, claims, previous });
    let decision = decide(seen, 'unknown');
    if (decision.action === 'none') {
      this.#closeInstallation();
      return decision;
    }
    try {
      const provider = providerFor(seen, resolution);
      const proposed = proposedSettings(seen, resolution, provider);
      const settings = seen.record?.settings ?? proposed;
      if (settings instanceof Blocked) {
        report.fail('CloudReady', settings);
        return decision;
      }
      const installation = this.#open(seen);
      // Before anything that can be slow.
      if (decision.action === 'pause') await installation.karpenter.stop();
      else if (decision.action !== 'run' || !sameJson(proposed, settings)) await this.#withdrawReady();

      const guest = await report.step('GuestReady', () => installation.connect());
      const cluster = withRival(seen, guest, report);
      decision = decide(cluster, guest?.hasClaims ?? 'unknown');
      if (decision.action === 'none' || (!guest && !cluster.record)) return decision;
      if (decision.action === 'pause') await installation.karpenter.stop();
      if (guest) countNodes(guest, report);

      const first: ClusterRecord = {
        format: 1,
        provider: provider.name,
        settings,
        ...gateRecord(resolution),
      };
      if (!cluster.record) await installation.handle.hold(first);
      const stored = cluster.record ?? first;
      const record = stored.removing
        ? stored
        : await installation.amendRecord(gateRecord(resolution, stored));
      if (record.removing && (decision.action === 'pause' || decision.action === 'hold')) return decision;

      const { view, upgrades, deletionTimeoutMs } = this.#context;
      const pass: Pass = {
        ...{
          cluster,
          provider,
          installation,
          guest,
          report,
          upgrades,
          deletionTimeoutMs,
          proposed,
          decision,
          record,
        },
        files: view.files,
        acknowledged: view.provisioners.get(this.#key)?.metadata.annotations[ANNOTATIONS.acknowledge],
        notify: (notice) => this.status.notify(cluster, notice),
      };
      await ACTIONS[decision.action](pass);
      return pass.decision;
    } catch (error) {
      report.fail('Ready', error);
      return decision;
    }
  }

  #open(cluster: HostedCluster): Installation {
    this.#abort.signal.throwIfAborted();
    const { view, workloads, settleMs } = this.#context;
    const mayWrite = (): boolean => this.#context.owns(this.#key);
    const wake = (): void => this.#context.wake(this.#key);
    // A new cluster may have taken the name of one that was removed by force.
    if (this.#installation?.infraID !== cluster.infraID) this.#closeInstallation();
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
    const conditions = this.#context.view.provisioners.get(this.#key)?.status?.conditions ?? [];
    if (isTrue(conditions, 'Ready'))
      await this.#markNotReady({ reason: 'Reconciling', message: 'carrying out a change' });
  }

  async #markNotReady({ reason, message }: Pick<Blocked, 'reason' | 'message'>): Promise<void> {
    const provisioner = this.#context.view.provisioners.get(this.#key);
    if (provisioner) await this.status.write(notReadyStatus(provisioner, { reason, message }));
  }

  async #tellGuest(data: Record<string, string>): Promise<void> {
    await this.guest?.applier.ensure(manifest(ConfigMaps, GUEST_STATUS, { data })).catch((error: unknown) => {
      log.debug({ cluster: this.#key }, `cannot write the status into the guest: ${messageOf(error)}`);
    });
  }
}

function withRival(cluster: HostedCluster, guest: Guest | undefined, report: Report): HostedCluster {
  const rival = guest?.rival();
  report.againAt(rival?.until);
  if (!rival || cluster.conflict) return cluster;
  return { ...cluster, conflict: { message: rival.message, sharesMachines: false } };
}

function countNodes(guest: Guest, report: Report): void {
  const claims = guest.claims.values();
  const registered = claims.filter(({ nodeName }) => nodeName);
  report.figures.nodeClaims = claims.length;
  report.figures.nodes = registered.length;
  report.figures.vCPUs = registered.reduce((sum, { vCPUs }) => sum + vCPUs, 0);
}
