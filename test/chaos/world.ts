import { setTimeout as sleep } from 'node:timers/promises';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { MANAGED_SELECTOR } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { Identified } from '../../src/kube/objects/metadata.ts';
import { manifest, pathOf, Secrets } from '../../src/kube/objects/resources.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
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
import type { Place } from './kinds.ts';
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
  /** When the last fault that can keep the operator from acting ended. Infinity while one lasts. */
  faultsEndAt = 0;
  readonly #options: ProcessOptions;
  #name = '';
  #namespaces = 0;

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
    this.#name = name;
    for (const kind of kinds)
      await this.add({ kind, namespace: this.newNamespace(kind), site: this.stage.guests[kind] });
    await this.operator.start(this.fleet);
    for (const subject of this.subjects) await this.moveIn(subject);
  }

  newNamespace(kind: Kind): string {
    return `${this.#name}-${kind}-${(this.#namespaces += 1)}`;
  }

  /** The cluster that had the guest before must be gone. It is cleared away, and judged no longer. */
  async add(place: Place): Promise<Subject> {
    const former = this.subjects.find(({ site }) => site === place.site);
    if (former) {
      await this.#clear(former);
      this.checkers.delete(former);
    }
    const subject = await Subject.add(this.stage, place);
    this.checkers.set(subject, new Checker(subject, this.tally, this.#options.deletionTimeoutMs));
    return subject;
  }

  /** Waits for a new cluster to be switched on, and gives it its tenant's objects. */
  async moveIn(subject: Subject): Promise<void> {
    const isActive = async (): Promise<boolean> => (await subject.provisioner())?.status?.phase === 'Active';
    await waitFor(`${subject.kind} to be Active`, isActive, { intervalMs: 250, timeoutMs: 180_000 });
    const checker = this.checkers.get(subject);
    checker?.watchClasses();
    await subject.moveIn((claim) => checker?.judgeClaim(claim));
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

  /** `restoredFor` is a cluster for which the policy comes out of a backup, and so is no new order. */
  setPolicy(name: string, policy: PolicySource, restoredFor?: Subject): Promise<boolean> {
    for (const subject of this.subjects) {
      if (policy.enforce && policy.namespaces.includes(subject.namespace))
        Object.assign(subject, { wasEnforced: true, mustDrain: false });
    }
    return this.change(
      () => {
        this.fleet.policies.set(name, policy);
        if (restoredFor) restoredFor.isUncovered = true;
      },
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

  /** `write` is another way to end it than by deleting its object. */
  async deleteCluster(subject: Subject, write?: () => Promise<unknown>): Promise<void> {
    const { resource, ref } = subject.platform;
    await this.checkers.get(subject)?.checkOwnObjects();
    await this.change(
      () => (subject.deletedAt = Date.now()),
      write ?? (() => subject.management.delete(resource, ref)),
    );
  }

  /** Throws a Violation. */
  async check(): Promise<void> {
    this.operator.checkAlive();
    for (const deletion of await this.stage.management.audit.deletions())
      checkDeletion(deletion, 'the management cluster');
    await Promise.all([...this.checkers.values()].map((checker) => checker.check(this.faultsEndAt)));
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
    for (const { site } of this.subjects) site.proxy.relay.reset();
    management.proxy.relay.reset();
    if ([...this.checkers.values()].some(({ isGone }) => !isGone)) await sandbox.cli(['release', '--all']);
    await management.cluster.client.request('DELETE', pathOf(Policies));
    unleash.enabled = undefined;
    await Promise.all(this.subjects.map((subject) => this.#clear(subject)));
    await this.#deleteRecordCopies();
    await management.audit.deletions();
    sandbox.problems.clear();
  }

  async #clear(subject: Subject): Promise<void> {
    const { platform, provider, site } = subject;
    this.checkers.get(subject)?.stop();
    subject.stopWatching();
    await ignoring([404], platform.setPaused(false));
    await subject.management.delete(platform.resource, platform.ref);
    const { workloads } = this.stage.sandbox;
    await waitFor('Karpenter to stop', () => !workloads.isRunning(platform.controlPlaneNamespace));
    if (subject.kind !== 'unbounded') for (const { id } of subject.running()) provider.endMachine(id);
    await emptyGuest(site.cluster);
    await site.audit.deletions();
  }

  /** The operator keeps the record of a cluster that left machines, and the next run would inherit it. */
  async #deleteRecordCopies(): Promise<void> {
    const { client } = this.stage.management.cluster;
    const selection = { namespace: OPERATOR_ACCOUNT.namespace, labelSelector: MANAGED_SELECTOR };
    for (const { metadata } of await client.list(Secrets, Identified, selection))
      if (metadata.name.startsWith('autoprovision-cluster-')) await client.delete(Secrets, metadata);
  }

  #ordersDrain(subject: Subject): boolean {
    const { drain, suspended } = this.wishOf(subject);
    return drain && !suspended && !subject.isPaused && !subject.isUncovered && !subject.isOwnNodeTainted;
  }
}
