import type { Places } from '../../approval/approver.ts';
import type { Refusal } from '../../approval/shape.ts';
import { largestOf, ONE_NODE, sumOf, type Capacity } from '../../contracts/capacity.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { Machine } from '../../contracts/cloud.ts';
import type { Clock } from '../../util/clock.ts';
import type { Admit, Budget, SizeRange } from '../decide/admission.ts';
import { decidePlaces, type Candidate, type Excess, type Restrictions } from '../decide/restrictions.ts';
import { Census, type CensusSource } from './census.ts';
import { Excuses, type Launch } from './excuses.ts';
import type { Guest } from './guest.ts';

/** A machine that may not join, and is to be ended. */
export interface Offender extends Candidate {
  excess: Excess;
  /** It was launched under the present restrictions. */
  isNew: boolean;
  /** It was launched past the launch gate. */
  isBypass: boolean;
}

export interface Judgement {
  placed: Set<string>;
  refused: Map<string, Excess>;
  offenders: Offender[];
}

type Following = CensusSource & { guest: Guest };

/** For this long after an admission, a machine without a claim may be one that Karpenter lost track of by a restart. */
const RELAUNCH_MS = 10 * 60_000;
const ANY_SIZE: SizeRange = {
  least: ONE_NODE,
  most: { nodes: 1, cpu: Infinity, memory: Infinity, gpus: Infinity },
};

/**
 * Holds one cluster to its limits and rules. It keeps nothing that a restart must know: nodes that have joined by then
 * keep their places, and the other machines get theirs in the order of their launch.
 */
export class Quota implements Places {
  readonly census: Census;
  readonly #clock: Clock;
  #following: Following | undefined;
  #judgement: Judgement | undefined;
  /** The sizes of the machines that have a place for good, by their ids. */
  readonly #kept = new Map<string, Capacity>();
  /** The claims that we admitted, by name. */
  readonly #admitted = new Map<string, Admit>();
  #admittedAt = -Infinity;
  #placed = new Set<string>();
  #excuses = new Excuses();

  constructor(clock: Clock, wake: () => void) {
    this.#clock = clock;
    this.census = new Census(clock, () => {
      this.#judgement = undefined;
      if (this.restrictions) this.#following?.guest.recheckCsrs();
      wake();
    });
  }

  get restrictions(): Restrictions | undefined {
    return this.#following?.restrictions;
  }

  /** Call it in each pass, before certificates are approved. */
  follow(following: Following): void {
    const hasChanged = following.restrictions?.revision !== this.restrictions?.revision;
    if (hasChanged) this.#excuseAdmittedLaunches();
    this.#following = following;
    this.#judgement = undefined;
    this.census.follow(following, following.guest.claims.values());
    if (hasChanged) following.guest.recheckCsrs();
  }

  /** Starts afresh, as after a restart. */
  excuseAll(): void {
    this.#excuses = new Excuses();
  }

  refusalFor(machine: Machine, isJoining: boolean): Refusal | undefined {
    if (!this.restrictions || this.#kept.has(machine.id)) return undefined;
    const judgement = (this.#judgement ??= this.judge());
    const excess = judgement?.refused.get(machine.id);
    if (excess) return excess;
    if (!isJoining) return undefined;
    if (!judgement?.placed.has(machine.id))
      return {
        reason: 'NotCounted',
        message: `${machine.id} has yet to be counted against the cluster's limits`,
      };
    this.#kept.set(machine.id, this.census.latest?.types?.get(machine.instanceType ?? '') ?? ONE_NODE);
    return undefined;
  }

  admissionOf({ metadata }: Claim): Admit | undefined {
    return this.#admitted.get(metadata.name);
  }

  admitted(claim: Claim, admission: Admit): void {
    this.#admitted.set(claim.metadata.name, admission);
    this.#admittedAt = this.#clock.monotonic();
  }

  /** What there is to admit claims from. Undefined until the machines have been counted. */
  budget(): Budget | undefined {
    const { restrictions, guest } = this.#following ?? {};
    const { machines, types } = this.census.latest ?? {};
    if (!restrictions || !guest || !machines) return undefined;
    const claims = this.#claimsByMachine();
    const counted = new Set(machines.map(({ id }) => id));
    const uncounted = guest.claims.values().filter((claim) => {
      const isAdmitted = claim.hasFinalizer || this.#admitted.has(claim.metadata.name);
      return isAdmitted && !claim.deleting && !counted.has(this.#machineOf(claim) ?? '');
    });
    const sizesOf = (isClaimed: boolean): Capacity =>
      sumOf(machines.filter(({ id }) => claims.has(id) === isClaimed).map(({ size }) => size));
    const used = (end: keyof SizeRange): Capacity => {
      const launching = uncounted.map(
        ({ metadata }) => (this.#admitted.get(metadata.name)?.size ?? ANY_SIZE)[end],
      );
      // A machine that no claim names yet is most likely one of those that are being launched.
      return sumOf([sizesOf(true), largestOf([sizesOf(false), sumOf(launching)])]);
    };
    return { ...restrictions, types, used: { least: used('least'), most: used('most') } };
  }

  /** Decides which machines may join. Undefined until they have been counted. */
  judge(): Judgement | undefined {
    const { restrictions, guest } = this.#following ?? {};
    const { machines } = this.census.latest ?? {};
    if (!restrictions || !guest || !machines || guest.claims.error) return undefined;
    const claims = this.#claimsByMachine();
    const launches = guest.claims.values().map((claim): Launch => [claim, this.#machineOf(claim)]);
    this.#excuses.note(machines, launches, (name) => this.#admitted.has(name), this.#clock.monotonic());
    this.#forgetGone(machines, claims, guest);

    const requests = guest.clientRequests();
    const candidates: Candidate[] = [];
    const others: Capacity[] = [];
    for (const machine of machines.filter(({ id }) => !this.#kept.has(id))) {
      const claim = claims.get(machine.id);
      const hasJoined =
        Boolean(claim?.nodeName) || requests.get(claim?.metadata.name ?? '')?.state === 'approved';
      const isEarlier = this.#excuses.existing.has(machine.id);
      if (isEarlier && hasJoined) this.#kept.set(machine.id, machine.size);
      // It may be a node that has lost its claim, so it is not ours to end.
      else if (isEarlier && !claim) others.push(machine.size);
      else candidates.push({ machine, claim, hasJoined });
    }
    const { placed, refused } = decidePlaces(
      candidates,
      sumOf([...this.#kept.values(), ...others]),
      restrictions.limits,
    );
    for (const { machine, hasJoined } of candidates)
      if (hasJoined && placed.has(machine.id)) this.#kept.set(machine.id, machine.size);

    const offenders = candidates.flatMap((candidate): Offender[] => {
      const excess = refused.get(candidate.machine.id);
      return excess ? [{ ...candidate, excess, ...this.#blame(candidate) }] : [];
    });
    this.#placed = placed;
    this.#judgement = { placed, refused, offenders };
    return this.#judgement;
  }

  /** From one set of restrictions to the next, only what we let through is excused. A tenant's schedule can change them. */
  #excuseAdmittedLaunches(): void {
    if (!this.restrictions) this.excuseAll();
    for (const id of this.#placed) this.#excuses.existing.add(id);
    for (const name of this.#admitted.keys()) {
      const claim = this.#following?.guest.claims.get(name);
      if (claim && claim.nodeName === undefined) this.#excuses.excuseClaim(name, this.#clock.monotonic());
      // Its admission was never written, so the new restrictions decide on it.
      if (claim && !claim.hasFinalizer) this.#admitted.delete(name);
    }
  }

  #blame({ machine, claim, hasJoined }: Candidate): Pick<Offender, 'isNew' | 'isBypass'> {
    const { existing, launching, awaitsLaunches } = this.#excuses;
    const isNew = !existing.has(machine.id) && !launching.has(machine.id);
    if (claim) return { isNew, isBypass: isNew && (hasJoined || !this.#admitted.has(claim.metadata.name)) };
    const isExplained = awaitsLaunches || this.#clock.monotonic() < this.#admittedAt + RELAUNCH_MS;
    return { isNew, isBypass: isNew && !isExplained };
  }

  /** A cloud's lists can leave out a new machine that they have shown before, so its claim counts too. */
  #forgetGone(machines: Machine[], claims: Map<string, Claim>, guest: Guest): void {
    const listed = new Set(machines.map(({ id }) => id));
    for (const id of this.#kept.keys())
      if (!listed.has(id) && claims.get(id)?.deleting !== false) this.#kept.delete(id);
    for (const name of this.#admitted.keys()) if (!guest.claims.get(name)) this.#admitted.delete(name);
  }

  #claimsByMachine(): Map<string, Claim> {
    const claims = new Map<string, Claim>();
    for (const claim of this.#following?.guest.claims.values() ?? []) {
      const id = this.#machineOf(claim);
      if (id && !claims.get(id)?.nodeName) claims.set(id, claim);
    }
    return claims;
  }

  #machineOf({ providerID }: Claim): string | undefined {
    return providerID ? this.#following?.cloud.machineID(providerID) : undefined;
  }
}
