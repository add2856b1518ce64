import { setTimeout as sleep } from 'node:timers/promises';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { Policies } from '../../src/api/policy.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { manifest, pathOf } from '../../src/kube/objects/resources.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import { sameJson } from '../../src/util/json.ts';
import { checkDeletion, Checker } from './checker.ts';
import {
  policySpecOf,
  specOf,
  wishOf,
  type FleetIntent,
  type PolicySource,
  type Source,
  type Wish,
} from './intent.ts';
import { OperatorProcess, type ProcessOptions } from './operator-process.ts';
import { emptyGuest, type Kind, type Stage } from './stage.ts';
import { Subject } from './subject.ts';
import type { Tally } from './tally.ts';

const QUIET_MS = 120;
const LONGEST_LULL_MS = 1200;

/** One run's clusters and operator, with the model of what their users have asked for. */
export class World {
  readonly stage: Stage;
  readonly tally: Tally;
  readonly operator: OperatorProcess;
  readonly fleet: FleetIntent = {
    featureSet: true,
    flag: undefined,
    unleash: undefined,
    policies: new Map(),
  };
  readonly checkers = new Map<Subject, Checker>();
  /** What was done and when, to print with a violation. */
  readonly history: string[] = [];
  readonly #options: ProcessOptions;

  constructor(stage: Stage, tally: Tally, options: ProcessOptions) {
    this.stage = stage;
    this.tally = tally;
    this.operator = new OperatorProcess(stage, options);
    this.#options = options;
  }

  get subjects(): Subject[] {
    return [...this.checkers.keys()];
  }

  /** Those whose deletion has not been asked for. */
  get living(): Subject[] {
    return this.subjects.filter(({ deletedAt }) => deletedAt === undefined);
  }

  note(text: string): void {
    this.history.push(`${new Date().toISOString().slice(11, 23)} ${text}`);
  }

  /** Adds a cluster of each kind, and starts the operator, whose feature set switches them on. */
  async open(name: string, kinds: readonly Kind[]): Promise<void> {
    for (const kind of kinds) {
      const subject = await Subject.add(this.stage, kind, `${name}-${kind}`);
      this.checkers.set(subject, new Checker(subject, this.tally, this.#options.deletionTimeoutMs));
    }
    await this.operator.start(this.fleet);
    for (const [subject, checker] of this.checkers) {
      const isActive = async (): Promise<boolean> =>
        (await subject.provisioner())?.status?.phase === 'Active';
      await waitFor(`${subject.kind} to be Active`, isActive, { intervalMs: 250, timeoutMs: 180_000 });
      checker.watchClasses();
      await subject.moveIn((claim) => checker.judgeClaim(claim));
    }
  }

  wishOf(subject: Subject): Wish {
    return wishOf(this.fleet, subject);
  }

  /**
   * Changes the model, and then the cluster. What the change allows holds from before its write, and what
   * it withdraws holds until after it. Resolves to whether any cluster's wish has changed.
   */
  async change(inModel: () => unknown, write: () => Promise<unknown>): Promise<boolean> {
    const wishes = (): Wish[] => this.living.map((subject) => this.wishOf(subject));
    const before = wishes();
    for (const subject of this.subjects) subject.isUncovered = false;
    inModel();
    for (const subject of this.subjects) {
      if (this.#ordersDrain(subject)) subject.permits.orderDrain();
      if (subject.deletedAt !== undefined && !subject.isPaused) subject.permits.isDeleting = true;
    }
    await write();
    for (const subject of this.subjects) if (!this.#ordersDrain(subject)) subject.permits.withdrawDrain();
    return !sameJson(before, wishes());
  }

  setOverride(subject: Subject, override: Source): Promise<boolean> {
    const object = manifest(Autoprovisioners, subject.platform.ref, { spec: specOf(override) });
    const mustDrain = override.gate === false && override.whenDisabled === 'Drain' && !subject.wasEnforced;
    return this.change(
      () => Object.assign(subject, { override, mustDrain }),
      () => subject.management.apply(object),
    );
  }

  setPolicy(name: string, policy: PolicySource): Promise<boolean> {
    for (const subject of this.subjects) {
      if (policy.enforce && policy.namespaces.includes(subject.namespace))
        Object.assign(subject, { wasEnforced: true, mustDrain: false });
    }
    return this.change(
      () => this.fleet.policies.set(name, policy),
      () =>
        this.stage.management.cluster.client.apply(
          manifest(Policies, { name }, { spec: policySpecOf(policy) }),
        ),
    );
  }

  /** `uncovering` is a cluster for which the operator is known to have seen this policy overrule another. */
  deletePolicy(name: string, uncovering?: Subject): Promise<boolean> {
    const inModel = (): void => {
      this.fleet.policies.delete(name);
      if (uncovering) uncovering.isUncovered = true;
    };
    return this.change(inModel, () => this.stage.management.cluster.client.delete(Policies, { name }));
  }

  setPaused(subject: Subject, paused: boolean): Promise<boolean> {
    return this.change(
      () => (subject.isPaused = paused),
      () => ignoring([404], subject.platform.setPaused(paused)),
    );
  }

  async deleteCluster(subject: Subject): Promise<void> {
    const { resource, ref } = subject.platform;
    await this.checkers.get(subject)?.checkOwnObjects();
    await this.change(
      () => (subject.deletedAt = Date.now()),
      () => subject.management.delete(resource, ref),
    );
  }

  /** Throws a Violation. */
  async check(): Promise<void> {
    this.operator.checkAlive();
    for (const deletion of await this.stage.management.audit.deletions())
      checkDeletion(deletion, 'the management cluster');
    await Promise.all([...this.checkers.values()].map((checker) => checker.check()));
  }

  /** Waits for a break in the operator's requests, so that steps keep pace with it on a slow machine. */
  async lull(): Promise<void> {
    const { management, guests } = this.stage;
    const proxies = [management, ...Object.values(guests)].map(({ proxy }) => proxy);
    const isBusy = (): boolean => proxies.some(({ lastRequestAt }) => Date.now() - lastRequestAt < QUIET_MS);
    const deadline = Date.now() + LONGEST_LULL_MS;
    do await sleep(QUIET_MS);
    while (isBusy() && Date.now() < deadline);
  }

  /** Leaves the stage as it was found, however the run went. */
  async close(): Promise<void> {
    const { sandbox, management, unleash } = this.stage;
    await this.operator.end('SIGKILL');
    await this.operator.expireLease();
    for (const [subject, checker] of this.checkers) {
      checker.stop();
      subject.stopWatching();
      subject.site.proxy.relay.reset();
    }
    management.proxy.relay.reset();
    if ([...this.checkers.values()].some(({ isGone }) => !isGone)) await sandbox.cli(['release', '--all']);
    await management.cluster.client.request('DELETE', pathOf(Policies));
    unleash.enabled = undefined;
    await Promise.all(this.subjects.map((subject) => this.#clear(subject)));
    await management.audit.deletions();
    sandbox.problems.clear();
  }

  async #clear(subject: Subject): Promise<void> {
    const { platform, provider, site } = subject;
    await ignoring([404], platform.setPaused(false));
    await subject.management.delete(platform.resource, platform.ref);
    const { workloads } = this.stage.sandbox;
    await waitFor('Karpenter to stop', () => !workloads.isRunning(platform.controlPlaneNamespace));
    if (subject.kind !== 'unbounded') for (const { id } of subject.running()) provider.endMachine(id);
    await emptyGuest(site.cluster);
    await site.audit.deletions();
  }

  #ordersDrain(subject: Subject): boolean {
    const { drain, suspended } = this.wishOf(subject);
    return drain && !suspended && !subject.isPaused && !subject.isUncovered;
  }
}
