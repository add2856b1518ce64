import type { Settings } from '../../api/settings.ts';
import { ONE_NODE, type Capacity, type InstanceTypes } from '../../contracts/capacity.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud, Machine } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Clock, Timer } from '../../util/clock.ts';
import { digest } from '../../util/digest.ts';
import { messageOf } from '../../util/errors.ts';
import { sameJson } from '../../util/json.ts';
import { TokenBucket } from '../../util/token-bucket.ts';
import { dependsOnType, type Restrictions } from '../decide/restrictions.ts';
import { UsageMeter } from './usage-meter.ts';

export type SizedMachine = Machine & { size: Capacity };

/** A cluster's machines, as the cloud listed them at one time. Those that are being ended are left out. */
export interface Count {
  machines: SizedMachine[];
  /** All of the region's where limits or rules need them. Undefined if the cloud has no instance types. */
  types: InstanceTypes | undefined;
}

export interface CensusSource {
  cloud: Cloud;
  settings: Settings;
  /** Undefined if the count serves only to report usage. */
  restrictions: Restrictions | undefined;
}

/** A guest's admin can ask for a count with each NodeClaim, and Karpenter shares the cloud's rate limit. */
const COUNTS = { burst: 20, perSecond: 0.2 };
/** A count that serves only usage waits this long for each claim, so that it does not slow a burst of launches. */
const DELAY = { perClaimMs: 25, mostMs: 30_000 };
const SPACING_MS = 500;
const ROUTINE_MS = 5 * 60_000;
/** How long the cloud may take to show a launch, or to report a machine as running. */
const SETTLES_MS = 5 * 60_000;

/** Counts one cluster's machines by the cloud's record: when its NodeClaims change, and every few minutes. */
export class Census {
  latest: Count | undefined;
  failure: ConditionError | undefined;
  readonly meter: UsageMeter;
  readonly #clock: Clock;
  readonly #onCount: () => void;
  readonly #budget: TokenBucket;
  #source: CensusSource | undefined;
  #claims: Claim[] = [];
  /** A digest of the claims as they were when the latest count began. */
  #counted: string | undefined;
  #startedAt = -Infinity;
  #running: Promise<void> | undefined;
  #next: { timer: Timer; at: number } | undefined;
  #failures = 0;
  #isStopped = false;

  constructor(clock: Clock, onCount: () => void) {
    this.#clock = clock;
    this.#onCount = onCount;
    this.#budget = new TokenBucket(COUNTS, clock);
    this.meter = new UsageMeter(clock);
  }

  /** The failure, unless there is a count and the cloud has only just begun to fail. */
  get lastingFailure(): ConditionError | undefined {
    return !this.latest || this.#failures > 2 ? this.failure : undefined;
  }

  /** Call it in each pass. A count that was made under other restrictions is dropped. */
  follow(source: CensusSource, claims: Claim[]): void {
    if (source.restrictions?.revision !== this.#source?.restrictions?.revision) this.latest = undefined;
    this.#source = source;
    this.#claims = claims;
    // Most clusters that are switched on have neither a node nor a limit, and need no call at all.
    if (!source.restrictions && claims.length === 0 && this.#counted === undefined)
      this.latest ??= { machines: [], types: undefined };
    else this.#schedule();
  }

  /** Waits for a count, unless there is one or the cloud has just refused it. */
  async attempted(): Promise<void> {
    if (!this.latest) await this.#running;
    if (!this.latest && !this.failure) await this.#count();
  }

  /** For machines that we have just ended. */
  forget(ids: string[]): void {
    const ended = new Set(ids);
    this.latest &&= { ...this.latest, machines: this.latest.machines.filter(({ id }) => !ended.has(id)) };
    this.#counted = '';
    this.#schedule();
    this.#onCount();
  }

  stop(): void {
    this.#isStopped = true;
    this.#next?.timer.cancel();
  }

  #schedule(): void {
    if (this.#running || this.#isStopped) return;
    const now = this.#clock.monotonic();
    const at = Math.max(this.#dueAt(now), now + this.#budget.waitMs());
    if (at >= (this.#next?.at ?? Infinity)) return;
    this.#next?.timer.cancel();
    this.#next = { at, timer: this.#clock.after(at - now, () => void this.#count()) };
  }

  #dueAt(now: number): number {
    const { cloud, restrictions } = this.#source ?? {};
    const soonest = this.#startedAt + Math.max(SPACING_MS, cloud?.spacingMs ?? 0);
    if (this.failure)
      return this.#startedAt + (restrictions ? 5000 : Math.min(60_000, 1000 * 2 ** this.#failures));
    if (this.latest && this.#counted === this.#claimsDigest() && !this.#isUnsettled(this.latest))
      return restrictions || this.latest.machines.length > 0 ? this.#startedAt + ROUTINE_MS : Infinity;
    return Math.max(
      soonest,
      now + (restrictions ? 0 : Math.min(DELAY.mostMs, this.#claims.length * DELAY.perClaimMs)),
    );
  }

  #claimsDigest(): string {
    return digest(
      this.#claims.flatMap(({ providerID, deleting }) => (providerID ? `${providerID} ${deleting}` : [])),
    );
  }

  /** Whether a claim has a machine that the count does not show yet, or could not check yet. */
  #isUnsettled({ machines }: Count): boolean {
    const checked = new Set(machines.filter(({ isUnchecked }) => !isUnchecked).map(({ id }) => id));
    const since = this.#clock.now() - SETTLES_MS;
    return this.#claims.some(({ providerID = '', deleting, createdAt }) => {
      const id = this.#source?.cloud.machineID(providerID);
      return id !== undefined && !deleting && createdAt > since && !checked.has(id);
    });
  }

  #count(): Promise<void> {
    this.#next?.timer.cancel();
    this.#next = undefined;
    this.#running ??= this.#take().finally(() => {
      this.#running = undefined;
      this.#schedule();
    });
    return this.#running;
  }

  async #take(): Promise<void> {
    const source = this.#source;
    if (!source) return;
    this.#budget.spend();
    this.#startedAt = this.#clock.monotonic();
    this.#counted = this.#claimsDigest();
    const state = (): unknown => [this.latest?.machines, this.failure?.message, this.lastingFailure?.message];
    const before = state();
    try {
      const count = await countMachines(source);
      if (source.restrictions?.revision !== this.#source?.restrictions?.revision) return;
      this.latest = count;
      this.failure = undefined;
      this.#failures = 0;
      this.meter.set(count.machines);
    } catch (error) {
      this.#failures += 1;
      this.failure = new ConditionError('CloudCallFailed', messageOf(error));
    }
    if (!this.#isStopped && !sameJson(before, state())) this.#onCount();
  }
}

async function countMachines({ cloud, settings, restrictions }: CensusSource): Promise<Count> {
  const listed = await cloud.listOwned(restrictions?.rules && settings);
  const machines = listed.filter(({ state }) => state !== 'ending');
  const names = [...new Set(machines.flatMap(({ instanceType }) => instanceType ?? []))];
  const needsAll = restrictions !== undefined && dependsOnType(restrictions);
  const types = await cloud.instanceTypes?.(names, needsAll);
  const sized = (machine: Machine): SizedMachine => {
    const size = types?.get(machine.instanceType ?? '');
    // A machine of a size that nobody knows cannot be held to a limit, so it waits.
    return { ...machine, size: size ?? ONE_NODE, ...(types && !size && needsAll && { isUnchecked: true }) };
  };
  return { machines: machines.map(sized), types };
}
