// One pass over one hosted cluster, from top to bottom. docs/architecture.md describes the steps.
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { sameJson } from '../util/json.ts';
import { log } from '../util/log.ts';
import { soonest } from '../util/queue.ts';
import type { Context, Inputs, Services, Sources } from './context.ts';
import { decideAction, type PassResult, type Progress } from './decide/phase.ts';
import { proposedSettings, providerFor } from './decide/settings.ts';
import { beginDeletion, finishDeletion } from './deletion/execute.ts';
import { Recovery } from './recovery.ts';
import type { Guest } from './runtime/guest.ts';
import { LONGEST_PASS_MS, RunningPass } from './runtime/running-pass.ts';
import { ClusterRuntime } from './runtime/runtime.ts';
import type { UsageMeter } from './runtime/usage-meter.ts';
import { ClusterEvents } from './status/events.ts';
import { Report } from './status/report.ts';
import { StatusWriter } from './status/writer.ts';
import { approveCertificates } from './steps/approval.ts';
import { connectCloud } from './steps/cloud.ts';
import { drainBatch } from './steps/drain.ts';
import { countNodes, installInGuest, withOtherKarpenter } from './steps/guest.ts';
import { drainForHibernation } from './steps/hibernation.ts';
import { reportIgnored } from './steps/ignored.ts';
import { isOurKarpenterRunning, keepKarpenter, stopIfDecided } from './steps/karpenter.ts';
import { keepLaunchGate } from './steps/launch-gate.ts';
import { enforceLimits, followLimits } from './steps/limits.ts';
import { meetNamesake } from './steps/namesake.ts';
import { keepNodeClasses } from './steps/node-classes.ts';
import { keepNodePools } from './steps/node-pools.ts';
import { reportOtherPools } from './steps/other-pools.ts';
import { keepRecord } from './steps/record.ts';
import { resumeRemoval, switchOff } from './steps/removal.ts';
import { paceSettings, settleRollout, startRollout } from './steps/rollout.ts';
import { keepSecret, renewTokens } from './steps/tokens.ts';
import { settleUpgrade } from './steps/upgrade.ts';

const MISSING_OVERRIDE_RETRY_MS = 30_000;

/** Brings one hosted cluster to what its gate and settings ask for. */
export class ClusterReconciler {
  readonly #key: string;
  readonly #services: Services;
  readonly #client: KubeClient;
  readonly #events: ClusterEvents;
  readonly #status: StatusWriter;
  readonly #recovery: Recovery;
  readonly #abort = new AbortController();
  #sources: Sources | undefined;
  #runtime: ClusterRuntime | undefined;
  #running: RunningPass | undefined;

  constructor(key: string, services: Services) {
    this.#key = key;
    this.#services = services;
    this.#client = services.client.until(this.#abort.signal).writingWhile(() => services.owns(key));
    this.#events = new ClusterEvents(key, this.#client, services.view);
    this.#status = new StatusWriter(key, this.#client, services.view, this.#events);
    this.#recovery = new Recovery(key, this.#client, services, this.#events);
  }

  /** Runs a pass. Resolves to the milliseconds until the next one is due, if no watch brings it sooner. */
  async reconcile(): Promise<number | undefined> {
    const { platform, provisioners } = this.#services.view;
    const cluster = orConditionError(() => platform.cluster(this.#key));
    if (!cluster || cluster instanceof ConditionError) {
      if (!cluster) this.#closeRuntime();
      const notFound = new ConditionError('ClusterNotFound', `there is no hosted cluster ${this.#key}`);
      await this.#status.markNotReady(cluster ?? notFound);
      return undefined;
    }
    if (await this.#recovery.fromBackup(cluster, provisioners.get(this.#key))) return 0;

    // After a restart, every Ready cluster first gets a short pass, so that nodes can soon join all of them.
    const isShortPass = !this.#sources && this.#status.isReady;
    const report = new Report(this.#client.clock);
    const inputs = await this.#readInputs(cluster, report);
    reportIgnored(inputs, report);
    const running = this.#startRunning(inputs, report);
    try {
      const result = await this.#act(inputs, report, running, isShortPass);
      await running.settleWithdrawal();
      const { action } = result.decision;
      if (running.cutShortBy === 'urgency' || (isShortPass && action === 'run')) return 0;

      await this.#status.publish(inputs, result, report, this.guest);
      report.againIn(await this.#recovery.fromGuest(inputs));
      log.debug({ cluster: this.#key, action }, 'finished a pass');
    } finally {
      running.end();
      this.#running = undefined;
    }
    return running.cutShortBy ? 0 : soonest(report.findings.againInMs, this.#status.retryInMs);
  }

  /** Decides what to do with the cluster, and does it. Whatever goes wrong ends up in the report. */
  async #act(
    inputs: Inputs,
    report: Report,
    running: RunningPass,
    isShortPass: boolean,
  ): Promise<PassResult> {
    const { resolution } = inputs;
    const previous = inputs.provisioner?.status?.phase;
    let { cluster } = inputs;
    let decision = decideAction({ cluster, resolution, previous, claims: 'unknown' });
    if (decision.action === 'none') {
      this.#closeRuntime();
      return { decision };
    }

    try {
      // The kill switch comes before anything that can be slow.
      const runtime = await this.#openRuntime(cluster);
      await stopIfDecided(runtime, decision.action);
      if (cluster.namesake) {
        await meetNamesake(cluster, runtime);
        report.againIn(0);
        return { decision };
      }

      const provider = providerFor(cluster, resolution);
      const asked = proposedSettings(cluster, resolution, provider);
      const { proposed, pacedChange } = paceSettings(inputs, this.#services, provider, asked);
      const settings = cluster.record?.settings ?? proposed;
      if (settings instanceof ConditionError) {
        report.fail('CloudReady', settings);
        return { decision };
      }
      // Automation waits for Ready, so Ready must not stay true while a change is being carried out.
      if (decision.action === 'pause') running.withdrawSoon(() => this.#status.withdrawReady());
      else if (decision.action !== 'run' || !sameJson(proposed, settings)) await this.#status.withdrawReady();

      // Only the guest can tell whether there are nodes, and whether another Karpenter runs there.
      const guest = await report.step('GuestReady', () => runtime.connect(provider.upstreamLease));
      cluster = withOtherKarpenter(cluster, guest, report);
      decision = decideAction({ cluster, resolution, previous, claims: guest?.hasClaims ?? 'unknown' });
      const { action } = decision;
      if (action === 'none' || (!guest && !cluster.record)) return { decision };
      await stopIfDecided(runtime, action);

      const shared = { services: this.#services, clock: this.#client.clock, events: this.#events };
      const context = {
        ...inputs,
        ...shared,
        cluster,
        action,
        provider,
        proposed,
        pacedChange,
        runtime,
        guest,
        report,
      };
      countNodes(context);
      await keepRecord(context, settings);
      const progress = await this.#runSteps(context, isShortPass);
      report.againIn(runtime.karpenter.pollMs);
      return { decision, progress };
    } catch (error) {
      report.fail('Ready', error);
      return { decision };
    }
  }

  /** The steps of a cluster that has a record. One that fails does not stop those that can do without it. */
  async #runSteps(context: Context, isShortPass: boolean): Promise<Progress> {
    const { action, runtime, report } = context;
    // A cluster on its way out may wait long, and must not keep others from upgrading meanwhile.
    if (action === 'remove' || action === 'delete') {
      await settleUpgrade(context);
      await settleRollout(context);
    }
    if (runtime.record.removing) return resumeRemoval(context);
    if (action === 'delete') await beginDeletion(context);

    // Nodes need their certificates in every phase, whether Karpenter runs or not.
    const tokens = await renewTokens(context);
    const cloud = await connectCloud(context);
    const inForce = followLimits(context, cloud);
    await approveCertificates(context, cloud);
    const hasSecret = await keepSecret(context, tokens);
    if (isShortPass && action === 'run') return {};

    if (action === 'remove') return switchOff(context, cloud);
    if (action === 'delete') return finishDeletion(context, cloud, hasSecret);

    if (await enforceLimits(context, cloud)) return {};
    const version = await installInGuest(context);
    // A Karpenter that runs needs new tokens and its launch gate, also while the guest refuses an update of ours.
    const hasKarpenter = version !== undefined || isOurKarpenterRunning(context);
    const replacement = await startRollout(context);
    const classes = hasKarpenter ? await keepNodeClasses(context, replacement) : undefined;
    if (hasKarpenter && action === 'run') await keepNodePools(context, replacement);
    if (hasKarpenter) await keepLaunchGate(context, cloud, classes?.states, inForce);
    const areClassesInjected = classes?.areInjected;
    const karpenter = await keepKarpenter(context, { cloud, hasSecret, version, areClassesInjected });
    if (action === 'drain' && karpenter.isDeployed) await drainBatch(context);
    if (action === 'run' && inForce.hibernation && karpenter.isDeployed) await drainForHibernation(context);

    await settleUpgrade(context, { ...karpenter, isGuestReady: Boolean(tokens && version) });
    await settleRollout(context, replacement, classes);
    reportOtherPools(context);
    await runtime.backUp().catch((error: unknown) => report.fail('CloudReady', error));
    return { wasKarpenterStopped: karpenter.wasStopped };
  }

  /** What the latest pass acted on. */
  get sources(): Sources | undefined {
    return this.#sources;
  }

  get guest(): Guest | undefined {
    return this.#runtime?.guest;
  }

  get meter(): UsageMeter | undefined {
    return this.#runtime?.quota.census.meter;
  }

  get isWritingStatus(): boolean {
    return this.#status.isWriting;
  }

  get isClosed(): boolean {
    return this.#abort.signal.aborted;
  }

  /** Cuts a running pass short if the cluster has since been suspended or deleted, or is being released. */
  preemptIfUrgent(): void {
    const running = this.#running;
    const cluster = running && this.#services.view.readableCluster(this.#key);
    if (!running || !cluster) return;
    const isReleased = cluster.record?.removing === true && this.#runtime?.isRemoving === false;
    if (!isReleased && !running.isOutdatedBy(cluster, this.#services.resolve(cluster).resolution)) return;
    running.preempt();
    this.#closeRuntime();
  }

  /** Ends every request at once, so that another replica can take over. */
  close(): void {
    this.#abort.abort();
    this.#closeRuntime();
  }

  async #readInputs(cluster: HostedCluster, report: Report): Promise<Inputs> {
    const override = await this.#status.createIfMissing(cluster);
    if (override) report.againIn(MISSING_OVERRIDE_RETRY_MS);
    report.againAt(cluster.pausedUntil);
    this.#sources = this.#services.resolve(cluster, override);
    return { ...this.#sources, cluster, provisioner: this.#services.view.provisioners.get(this.#key) };
  }

  #startRunning({ cluster, resolution }: Inputs, report: Report): RunningPass {
    this.#running = new RunningPass(this.#client.clock, cluster, resolution, () => {
      report.fail('Ready', new Error(`a pass took over ${LONGEST_PASS_MS / 1000} s, and was started again`));
      this.#closeRuntime();
    });
    return this.#running;
  }

  async #openRuntime(cluster: HostedCluster): Promise<ClusterRuntime> {
    this.#abort.signal.throwIfAborted();
    if (!this.#runtime?.isFor(cluster)) this.#closeRuntime();
    const runtime = (this.#runtime ??= new ClusterRuntime(cluster, {
      ...this.#services,
      client: this.#client,
      mayWrite: () => this.#services.owns(this.#key),
      wake: () => this.#services.wake(this.#key),
    }));
    await runtime.beginPass(cluster);
    return runtime;
  }

  #closeRuntime(): void {
    this.#runtime?.close();
    this.#runtime = undefined;
  }
}
