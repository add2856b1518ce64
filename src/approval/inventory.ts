import type { Claim } from '../contracts/claim.ts';
import type { Cloud } from '../contracts/cloud.ts';
import type { Cache } from '../kube/runtime/cache.ts';
import type { Clock, Timer } from '../util/clock.ts';
import { MultiMap } from '../util/multimap.ts';
import type { ClaimedMachine } from './explain.ts';
import { isRecentLaunch, JoinTimes } from './join-times.ts';
import { MachineRecords } from './records.ts';
import { CLOCK_SKEW_MS, JOIN_WINDOW_MS, MAX_RECORD_AGE_MS, type Candidate } from './verdict.ts';

const TICK_MS = 1000;
/** Caps the NodeClaims read for one machine or name. Karpenter makes one, but a guest's admin can make many. */
const MOST_CLAIMS = 8;
const REFRESH_AFTER_MS = MAX_RECORD_AGE_MS * 0.75;

/**
 * Matches NodeClaims to the cloud's records of their machines. A kubelet's first CSR names neither, so the records of
 * all joining machines are kept fresh, and the CSR seldom has to wait for a cloud call.
 */
export class Inventory {
  readonly #claims: Cache<Claim>;
  readonly #cloud: Cloud;
  readonly #clock: Clock;
  readonly #records: MachineRecords;
  readonly #onChange: (nodeName: string) => void;
  readonly #claimsByMachine = new MultiMap();
  readonly #claimsByNodeName = new MultiMap();
  /** By claim name: its machine, and when we learnt of it. */
  readonly #joining = new Map<string, { id: string; since: number }>();
  readonly #joinTimes = new JoinTimes();
  #ticker: Timer | undefined;

  /** `onChange` is called with each node name whose NodeClaim or cloud record has changed. */
  constructor(claims: Cache<Claim>, cloud: Cloud, onChange: (nodeName: string) => void, clock: Clock) {
    this.#clock = clock;
    this.#claims = claims;
    this.#cloud = cloud;
    this.#onChange = onChange;
    const onFetched = (ids: string[]): void => {
      this.#keepTicking();
      for (const id of ids) this.#announce(id);
    };
    this.#records = new MachineRecords(cloud, onFetched, clock);
  }

  claimChanged(claim: Claim | undefined, previous: Claim | undefined): void {
    const unchanged = (['providerID', 'nodeName', 'deleting'] as const).every(
      (field) => claim?.[field] === previous?.[field],
    );
    if (unchanged) return;
    if (claim?.nodeName && this.#joining.has(claim.metadata.name)) {
      const machine = this.withMachine(claim)?.machine;
      if (machine) this.#joinTimes.registered(machine, this.#clock.now());
    }
    if (previous) this.#remove(previous);
    if (claim) this.#add(claim);
  }

  knows(nodeName: string): boolean {
    return (
      this.#claimsByNodeName.has(nodeName) ||
      this.#records.idsNamed(nodeName).some((id) => this.#claimsByMachine.has(id))
    );
  }

  /** Every machine that we know to have had the name, with a claim or without. */
  candidates(nodeName: string): Candidate[] {
    // The machine registered under this name may be the newest, so no other counts until its record is fetched.
    if (this.#registeredAs(nodeName).some((id) => !this.#records.get(id))) return [];
    return this.#records.idsNamed(nodeName).flatMap((id): Candidate[] => {
      const { machine, fetchedAt = 0 } = this.#records.get(id) ?? {};
      const claims = this.#claimsByMachine
        .get(id, MOST_CLAIMS)
        .flatMap((name) => this.#claims.get(name) ?? []);
      if (!machine) return [];
      return (claims.length > 0 ? claims : [undefined]).map((claim) => ({ claim, machine, fetchedAt }));
    });
  }

  /** The claim with the cloud's record of its machine, if we have that. */
  withMachine(claim: Claim | undefined): ClaimedMachine | undefined {
    const id = this.#machineOf(claim);
    const machine = id === undefined ? undefined : this.#records.get(id)?.machine;
    return claim && machine && { claim, machine };
  }

  /** The newest claimed machine that has this host name in any domain, and was there when the request was sent. */
  resembling(nodeName: string, sentAt: number): ClaimedMachine | undefined {
    const ids = [...this.#registeredAs(nodeName), ...this.#records.idsResembling(nodeName, MOST_CLAIMS)];
    const claimNames = ids.flatMap((id) => this.#claimsByMachine.get(id, 1));
    return this.#newestAt(claimNames, sentAt);
  }

  /** The machine that is joining, if there is only one and it was there when the request was sent. */
  onlyJoining(sentAt: number): ClaimedMachine | undefined {
    return this.#joining.size === 1 ? this.#newestAt([...this.#joining.keys()], sentAt) : undefined;
  }

  /** When the cloud launched the oldest machine that is running and has not registered. */
  get oldestUnjoinedLaunchAt(): number | undefined {
    const now = this.#clock.now();
    let oldest: number | undefined;
    for (const { id } of this.#joining.values()) {
      const machine = this.#records.get(id)?.machine;
      if (machine && isRecentLaunch(machine, now)) oldest = Math.min(oldest ?? now, machine.launchedAt);
    }
    return oldest;
  }

  /** Fetches a node's cloud records that are older than `since`. Returns whether there are any. */
  refresh(nodeName: string, since: number): boolean {
    const outdated = [...this.#registeredAs(nodeName), ...this.#records.idsNamed(nodeName)].filter(
      (id) => (this.#records.get(id)?.fetchedAt ?? 0) < since,
    );
    for (const id of outdated) this.#records.want(id);
    this.#records.hurry();
    return outdated.length > 0;
  }

  hurry(): void {
    this.#records.hurry();
  }

  stop(): void {
    this.#records.stop();
    this.#ticker?.cancel();
  }

  #newestAt(claimNames: string[], time: number): ClaimedMachine | undefined {
    return claimNames
      .flatMap((name) => this.withMachine(this.#claims.get(name)) ?? [])
      .filter(({ machine }) => machine.launchedAt <= time + CLOCK_SKEW_MS)
      .sort((a, b) => b.machine.launchedAt - a.machine.launchedAt)[0];
  }

  #registeredAs(nodeName: string): string[] {
    return this.#claimsByNodeName
      .get(nodeName, MOST_CLAIMS)
      .flatMap((name) => this.#machineOf(this.#claims.get(name)) ?? []);
  }

  #machineOf(claim: Claim | undefined): string | undefined {
    return claim?.providerID ? this.#cloud.machineID(claim.providerID) : undefined;
  }

  #add(claim: Claim): void {
    const { name } = claim.metadata;
    const id = this.#machineOf(claim);
    if (!id) return;
    this.#claimsByMachine.add(id, name);
    if (claim.nodeName) {
      this.#claimsByNodeName.add(claim.nodeName, name);
      this.#onChange(claim.nodeName);
    } else if (!claim.deleting) {
      this.#joining.set(name, { id, since: this.#clock.now() });
      this.#records.want(id);
      this.#keepTicking();
    }
    this.#announce(id);
  }

  #remove(claim: Claim): void {
    const { name } = claim.metadata;
    const id = this.#machineOf(claim);
    if (id) this.#claimsByMachine.delete(id, name);
    if (id && !this.#claimsByMachine.has(id)) this.#records.stopWanting(id);
    if (claim.nodeName) this.#claimsByNodeName.delete(claim.nodeName, name);
    this.#joining.delete(name);
  }

  #announce(id: string): void {
    for (const nodeName of this.#records.get(id)?.machine?.nodeNames ?? []) this.#onChange(nodeName);
  }

  #keepTicking(): void {
    this.#ticker ??= this.#clock.every(TICK_MS, () => this.#tick());
  }

  #tick(): void {
    const now = this.#clock.now();
    for (const [name, { since }] of this.#joining) {
      if (now - since > JOIN_WINDOW_MS) this.#joining.delete(name);
    }
    const joining = [...this.#joining.values()];
    const due = joining.filter(({ id, since }) => this.#isDue(id, since, now));
    // Refreshing all records together makes them fall due together, which takes fewer cloud calls.
    const isNamed = ({ id }: { id: string }): boolean => this.#isNamed(id);
    const inStep = due.some(isNamed) ? joining.filter(isNamed) : [];
    for (const { id } of [...due, ...inStep]) this.#records.want(id);

    this.#records.forgetOld();
    if (this.#joining.size + this.#records.size === 0) {
      this.#ticker?.cancel();
      this.#ticker = undefined;
    }
  }

  #isNamed(id: string): boolean {
    return Boolean(this.#records.get(id)?.machine?.nodeNames.length);
  }

  /** A machine that the cloud does not show yet is asked for again soon, then less and less often. */
  #isDue(id: string, since: number, now: number): boolean {
    const record = this.#records.get(id);
    if (!record) return true;
    const maxAgeMs = this.#isNamed(id) ? REFRESH_AFTER_MS : Math.min(REFRESH_AFTER_MS, (now - since) / 4);
    return now - record.fetchedAt >= maxAgeMs;
  }
}
