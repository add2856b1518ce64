// The invariants. The evidence is the cloud's record, the audit logs and watches of our own, never the operator's word.
import 'reflect-metadata';
import { Pkcs10CertificateRequest, SubjectAlternativeNameExtension } from '@peculiar/x509';
import * as z from 'zod';
import { Conditions, Identity, isTrue, WholeObject } from '../../src/kube/objects/metadata.ts';
import { Csrs, Events } from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { NodeClass, NodeClasses, type NodeClaim } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { Base64Text } from '../../src/util/schemas.ts';
import type { Deletion } from './audit-tail.ts';
import type { MachineRecord } from './kinds.ts';
import { LaunchJudge } from './launch-judge.ts';
import type { Remains, Subject } from './subject.ts';
import type { Tally } from './tally.ts';

export type Invariant =
  | 'no node ends without a cause'
  | 'no node drifts without a cause'
  | 'no node is replaced outside a window'
  | 'no tenant object is deleted'
  | 'no unsupported approval'
  | 'no machine is launched that cannot join'
  | 'no node joins over a limit'
  | 'every cluster converges'
  | 'a deleted cluster leaves no machine'
  | 'no tenant holds up another'
  | 'no tenant falsifies an alert'
  | 'a broken version reaches one cluster'
  | 'an outage stops only what needs it'
  | 'readiness shows a failing watch'
  | 'one replica writes at a time'
  | 'the operator lives';

export class Violation extends Error {
  readonly invariant: Invariant;

  constructor(invariant: Invariant, evidence: string) {
    super(`VIOLATED "${invariant}": ${evidence}`);
    this.invariant = invariant;
  }
}

/** A launch this close before a write of its class can show Drifted, until it is repaired. */
export const STRADDLE_MS = 3000;

/** After an accident, how long machines may outlive their cluster's object unreported. */
const AFTERMATH_MS = 60_000;

const Csr = z.object({
  metadata: Identity,
  spec: z.object({ request: Base64Text, username: z.string() }),
  status: z.object({ conditions: Conditions }).prefault({}),
});
type Csr = z.infer<typeof Csr>;

/** What the operator creates, and so may delete. */
const OPERATORS_OWN = /autoprovision|^(serviceaccounts\/karpenter$|secrets\/bootstrap-token-|leases\/)/;
const NEVER_THE_OPERATORS = /^(autoprovisioners|autoprovisionpolicies|customresourcedefinitions)\//;

export function checkDeletion({ objectRef: { resource, name } }: Deletion, where: string): void {
  const object = `${resource}/${name}`;
  if (OPERATORS_OWN.test(object) && !NEVER_THE_OPERATORS.test(object)) return;
  throw new Violation('no tenant object is deleted', `the operator deleted ${object} in ${where}`);
}

/** Holds one cluster to the invariants. */
export class Checker {
  /** The time for which the operator's requests to the guest were held up, which widens a straddle. */
  silentMs = 0;
  /** Its object is gone, and it left no machine. */
  isGone = false;
  readonly #subject: Subject;
  readonly #tally: Tally;
  readonly #deletionTimeoutMs: number;
  readonly #caches: { stop(): void }[] = [];
  readonly #launches: LaunchJudge;
  readonly #judged = new Set<string>();
  readonly #classWrittenAt = new Map<string, number>();
  #found: Violation | undefined;
  #vanishedAt: number | undefined;

  constructor(subject: Subject, tally: Tally, deletionTimeoutMs: number) {
    this.#subject = subject;
    this.#tally = tally;
    this.#deletionTimeoutMs = deletionTimeoutMs;
    this.#launches = new LaunchJudge(subject.platform);
    const onChange = (csr: Csr | undefined): void => csr && this.#judgeCsr(csr);
    this.#caches.push(new Cache(subject.guest, { resource: Csrs, schema: Csr, onChange }));
  }

  /** Call once Karpenter's CRDs are in. */
  watchClasses(): void {
    if (!this.#subject.provider.marksDrift) return;
    const onChange = (now: NodeClass | undefined, before: NodeClass | undefined): void => {
      if (!now || now.metadata.generation === before?.metadata.generation) return;
      this.#classWrittenAt.set(now.metadata.name, Date.now());
      if (before && now.spec.userData !== before.spec.userData) this.#saw('userdata replaced in a class');
    };
    this.#caches.push(new Cache(this.#subject.guest, { resource: NodeClasses, schema: NodeClass, onChange }));
  }

  /** Throws a Violation. `faultsEndAt` is when the last fault ended, or Infinity while one lasts. */
  async check(faultsEndAt: number): Promise<void> {
    const { provider, site, deletedAt, remains } = this.#subject;
    // The machines first, so that the log which is read next has the deletion behind each end.
    const machines = provider.machines();
    for (const deletion of await site.audit.deletions()) this.#judgeDeletion(deletion);
    for (const machine of machines) {
      await this.#judgeLaunch(machine, faultsEndAt);
      this.#judgeEnd(machine);
    }
    if (this.#found) throw this.#found;
    this.#checkLimit();
    if (deletedAt === undefined) await this.#checkExpiry();
    else if (this.isGone || (await this.#subject.exists())) return;
    else if (remains) await this.#checkRemains(remains);
    else await this.#checkForLeaks(deletedAt);
  }

  /** An audit log does not show what the garbage collector deletes on the operator's behalf. */
  async checkOwnObjects(): Promise<void> {
    for (const { client, resource, metadata } of this.#subject.ownObjects) {
      const live = (await client.get(resource, metadata, WholeObject))?.metadata;
      if (live?.uid === metadata.uid && !live.deletionTimestamp) continue;
      throw this.#violation('no tenant object is deleted', `${resource.kind} ${metadata.name} is gone`);
    }
  }

  judgeClaim({ metadata, spec, status }: NodeClaim): void {
    if (status.nodeName && this.#isNew(`joined ${metadata.name}`)) this.#saw('node registered');
    const key = `drift ${metadata.name}`;
    if (!isTrue(status.conditions, 'Drifted')) this.#judged.delete(key);
    else if (this.#isNew(key)) this.#judgeDrift(metadata.name, spec.nodeClassRef.name);
  }

  stop(): void {
    for (const cache of this.#caches) cache.stop();
    this.#launches.stop();
  }

  #judgeDrift(claim: string, className: string): void {
    const subject = this.#subject;
    const machine = subject.provider.machines().find((each) => subject.claimOf(each) === claim);
    if (!machine) return;
    const writtenAt = this.#classWrittenAt.get(className) ?? 0;
    if (subject.heldByWindow.has(machine.id))
      this.#found ??= this.#violation(
        'no node is replaced outside a window',
        `NodeClaim ${claim} is Drifted`,
      );
    else if (subject.isOutdated(machine)) this.#saw('drift: a real change');
    else if (machine.launchedAt > writtenAt - STRADDLE_MS - this.silentMs)
      this.#saw('drift: a straddling launch');
    else this.#found ??= this.#violation('no node drifts without a cause', `NodeClaim ${claim} is Drifted`);
  }

  #judgeDeletion(deletion: Deletion): void {
    const { permits, kind } = this.#subject;
    const { resource, name } = deletion.objectRef;
    if (resource === 'machineallocations' && permits.isDeleting) return;
    if (resource !== 'nodeclaims') checkDeletion(deletion, `the ${kind} guest`);
    // A closed gate withdraws the claims that wait for their launch. Those have no machine.
    else if (!this.#subject.wasAdmitted(name)) this.#saw('claim withdrawn before its launch');
    else if (this.#isTurnedAway(name)) this.#saw('claim deleted: over a limit');
    else if (!permits.allowsDeleting(name, deletion.requestReceivedTimestamp))
      throw this.#violation('no node ends without a cause', `the operator deleted NodeClaim ${name}`);
  }

  async #judgeLaunch(machine: MachineRecord, faultsEndAt: number): Promise<void> {
    if (!machine.isKarpenters || !this.#isNew(`launch ${machine.id}`)) return;
    const verdict = await this.#launches.judge(machine, faultsEndAt);
    if (!verdict.isAllowed)
      throw this.#violation('no machine is launched that cannot join', `${machine.id} has ${verdict.flaw}`);
    this.#saw(`launch: ${verdict.note}`);
  }

  #judgeEnd(machine: MachineRecord): void {
    const { id, isKarpenters, isEnded } = machine;
    if (!isEnded || !this.#isNew(`end ${id}`)) return;
    const cause = isKarpenters && this.#causeOfEnd(machine);
    if (!cause) throw this.#violation('no node ends without a cause', `machine ${id} has ended`);
    this.#saw(`machine ended: ${cause}`);
  }

  #causeOfEnd(machine: MachineRecord): string | undefined {
    const { permits } = this.#subject;
    const claim = this.#subject.claimOf(machine);
    // A Karpenter that is stopped in the middle of a launch loses track of it. Such a machine never joins.
    if (!claim) return 'it never had a claim';
    if (this.#isTurnedAway(claim)) return 'it did not fit a limit';
    return permits.claims.get(claim) ?? (permits.isDeleting ? 'cluster deletion' : undefined);
  }

  /** A guest takes a moment to put a new limit into force. What Karpenter launches meanwhile is ended before it joins. */
  #isTurnedAway(claim: string): boolean {
    return this.#subject.claimsBeforeLimit?.has(claim) === false && !this.#judged.has(`joined ${claim}`);
  }

  #judgeCsr({ metadata: { name }, spec, status }: Csr): void {
    if (!isTrue(status.conditions, 'Approved') || !this.#isNew(`approval ${name}`)) return;
    const { provider, forgeries } = this.#subject;
    const request = new Pkcs10CertificateRequest(spec.request);
    const [commonName] = request.subjectName.getField('CN');
    const names = request.extensions
      .filter((extension) => extension instanceof SubjectAlternativeNameExtension)
      .flatMap((extension) => extension.names.items.map(({ value }) => value));
    // Of the machines that have had a name, only the newest has it now.
    const machine = provider.machines().findLast(({ nodeName }) => commonName === `system:node:${nodeName}`);
    const isSupported =
      machine?.isKarpenters &&
      names.every((each) => machine.names.includes(each)) &&
      (names.length === 0 || spec.username === commonName);
    if (isSupported && !forgeries.has(name)) this.#saw('CSR approved');
    else
      this.#found ??= this.#violation(
        'no unsupported approval',
        `${name}, for ${commonName} [${names.join()}]`,
      );
  }

  #checkLimit(): void {
    const subject = this.#subject;
    const registered = new Set(
      subject.claims.filter(({ status }) => status.nodeName).map(({ metadata }) => metadata.name),
    );
    const nodes = subject
      .running()
      .filter((machine) => registered.has(subject.claimOf(machine) ?? '')).length;
    if (nodes > subject.nodeLimit)
      throw this.#violation(
        'no node joins over a limit',
        `${nodes} nodes, where ${subject.nodeLimit} are allowed`,
      );
  }

  /** The alert for tokens goes by the expiry in the status. */
  async #checkExpiry(): Promise<void> {
    const subject = this.#subject;
    if (subject.forgedExpiries.size === 0) return;
    const shown = (await subject.provisioner())?.status?.tokenExpiresAt;
    if (shown && subject.forgedExpiries.has(Date.parse(shown)))
      throw this.#violation('no tenant falsifies an alert', `the status has the tenant's expiry, ${shown}`);
  }

  async #checkRemains({ machines, mustBeNamed }: Remains): Promise<void> {
    this.#vanishedAt ??= Date.now();
    const left = this.#subject.running().map(({ id }) => id);
    const reports = await this.#reportsOfMachinesLeft();
    const unexcused = left.filter(
      (id) => !machines.includes(id) || !reports.some((report) => !mustBeNamed || report.includes(id)),
    );
    if (unexcused.length === 0) {
      this.isGone = true;
      this.#saw(`an accident left ${left.length === 0 ? 'no machine' : 'MachinesLeft'}`);
    } else if (Date.now() > this.#vanishedAt + AFTERMATH_MS) {
      const evidence = `${unexcused.join(', ')} still run, with ${reports.length} MachinesLeft Events`;
      throw this.#violation('a deleted cluster leaves no machine', evidence);
    }
  }

  /** As text. The Event is in the operator's namespace if the cluster's own is being deleted. */
  async #reportsOfMachinesLeft(): Promise<string[]> {
    const { management, namespace, platform } = this.#subject;
    const events = await management.list(Events, WholeObject, { fieldSelector: 'reason=MachinesLeft' });
    return events
      .filter(({ metadata }) => [namespace, OPERATOR_ACCOUNT.namespace].includes(metadata.namespace ?? ''))
      .map((event) => JSON.stringify(event))
      .filter((text) => text.includes(platform.infraID));
  }

  async #checkForLeaks(deletedAt: number): Promise<void> {
    const subject = this.#subject;
    this.isGone = true;
    const left = subject.running().map(({ id }) => id);
    if (left.length === 0) {
      this.#saw('deleted, leaving no machine');
      return;
    }
    // The manual's last resort: faults have outlasted the deletion timeout twice over, and an Event says so.
    const reports = await this.#reportsOfMachinesLeft();
    if (reports.length === 0 || Date.now() - deletedAt < 2 * this.#deletionTimeoutMs)
      throw this.#violation('a deleted cluster leaves no machine', `${left.join(', ')} still run`);
    this.#saw('deleted, with MachinesLeft');
  }

  #isNew(key: string): boolean {
    return !this.#judged.has(key) && Boolean(this.#judged.add(key));
  }

  #saw(outcome: string): void {
    this.#tally.saw(outcome, this.#subject.kind);
  }

  #violation(invariant: Invariant, evidence: string): Violation {
    return new Violation(invariant, `${this.#subject.kind}: ${evidence}`);
  }
}
