import type { Cloud, Machine } from '../contracts/cloud.ts';
import { backoffMs } from '../util/backoff.ts';
import { systemClock, type Clock, type Timer } from '../util/clock.ts';
import { contain } from '../util/contain.ts';
import { MultiMap } from '../util/multimap.ts';
import { TokenBucket } from '../util/token-bucket.ts';
import { hostOf, likelyHosts } from './host-names.ts';
import { MAX_RECORD_AGE_MS } from './verdict.ts';

export interface MachineRecord {
  /** Undefined if the cloud does not know the id, as happens for a while after a launch. */
  machine: Machine | undefined;
  fetchedAt: number;
}

// Karpenter shares the cloud's API rate limit with us, so our calls are spaced even while a CSR waits.
const URGENT_SPACING_MS = 100;
const ROUTINE_SPACING_MS = 1000;
const BATCH_WINDOW_MS = 5;
/** A guest's admin can create any number of NodeClaims. The burst is enough to fetch 5,000 machines twice. */
const CALLS = { burst: 60, perSecond: 1, inOneBatch: 5 };

/** Recent cloud records of one cluster's machines, fetched in batches, one call at a time. */
export class MachineRecords {
  readonly #cloud: Cloud;
  readonly #onFetched: (ids: string[]) => void;
  readonly #records = new Map<string, MachineRecord>();
  readonly #idsByNodeName = new MultiMap();
  readonly #idsByHost = new MultiMap();
  /** The ids to fetch, newest first, so that a flood of NodeClaims does not delay those that follow it. */
  readonly #wanted = new Set<string>();
  /** Ids to fetch that the cloud did not know last time. They fill the rest of a batch, oldest first. */
  readonly #notFound = new Set<string>();
  readonly #calls: TokenBucket;
  readonly #clock: Clock;
  #inFlight: Set<string> | undefined;
  #timer: Timer | undefined;
  #urgent = false;
  #lastCallAt = -Infinity;
  #notBefore = 0;
  #failures = 0;
  #stopped = false;

  constructor(cloud: Cloud, onFetched: (ids: string[]) => void, clock = systemClock) {
    this.#clock = clock;
    this.#calls = new TokenBucket(CALLS, clock);
    this.#cloud = cloud;
    this.#onFetched = onFetched;
  }

  get(id: string): MachineRecord | undefined {
    return this.#records.get(id);
  }

  idsNamed(nodeName: string): string[] {
    return this.#idsByNodeName.get(nodeName);
  }

  /** The machines that may go by this name, though the cloud calls them something else. */
  idsResembling(nodeName: string, most: number): string[] {
    return this.#idsByHost.get(hostOf(nodeName), most);
  }

  want(id: string): void {
    if (this.#inFlight?.has(id)) return;
    const record = this.#records.get(id);
    const wasNotFound = this.#notFound.has(id) || (record !== undefined && !record.machine);
    (wasNotFound ? this.#notFound : this.#wanted).add(id);
    if (!this.#timer) this.#schedule();
  }

  stopWanting(id: string): void {
    this.#wanted.delete(id);
    this.#notFound.delete(id);
  }

  /** Fetches sooner, because a CSR may be waiting for one of the wanted records. */
  hurry(): void {
    if (this.#urgent || this.#isIdle) return;
    this.#urgent = true;
    this.#schedule();
  }

  #forget(id: string): void {
    const machine = this.#records.get(id)?.machine;
    for (const name of machine?.nodeNames ?? []) this.#idsByNodeName.delete(name, id);
    for (const host of machine ? likelyHosts(machine) : []) this.#idsByHost.delete(host, id);
    this.#records.delete(id);
  }

  /** Records that share a node name are dropped together. Otherwise an older machine could seem the newest. */
  forgetOld(): void {
    const oldest = this.#clock.now() - 2 * MAX_RECORD_AGE_MS;
    const isOld = (id: string): boolean => (this.#records.get(id)?.fetchedAt ?? 0) < oldest;
    for (const [id, { machine }] of this.#records) {
      if (isOld(id) && (machine?.nodeNames ?? []).every((name) => this.idsNamed(name).every(isOld)))
        this.#forget(id);
    }
  }

  get size(): number {
    return this.#records.size;
  }

  stop(): void {
    this.#stopped = true;
    this.#timer?.cancel();
  }

  get #isIdle(): boolean {
    return this.#wanted.size + this.#notFound.size === 0;
  }

  #schedule(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    if (this.#inFlight || this.#stopped || this.#isIdle) return;
    const spacing = this.#urgent ? URGENT_SPACING_MS : ROUTINE_SPACING_MS;
    const dueAt = Math.max(this.#lastCallAt + Math.max(spacing, this.#cloud.spacingMs ?? 0), this.#notBefore);
    const waitMs = Math.max(BATCH_WINDOW_MS, dueAt - this.#clock.monotonic(), this.#calls.waitMs());
    this.#timer = this.#clock.after(waitMs, () => void this.#fetch());
  }

  #takeBatch(): string[] {
    const { idsPerCall = Infinity } = this.#cloud;
    const ids = [...[...this.#wanted].reverse(), ...this.#notFound].slice(0, CALLS.inOneBatch * idsPerCall);
    for (const id of ids) this.stopWanting(id);
    this.#calls.spend(Math.max(1, Math.ceil(ids.length / idsPerCall)));
    return ids;
  }

  async #fetch(): Promise<void> {
    this.#timer = undefined;
    if (this.#isIdle) return;
    const ids = this.#takeBatch();
    const fetchedAt = this.#clock.now();
    this.#inFlight = new Set(ids);
    this.#urgent &&= this.#wanted.size > 0;
    this.#lastCallAt = this.#clock.monotonic();

    // The cloud client reports its own failures, in a status condition.
    const machines = await this.#cloud.describe(ids).catch(() => undefined);
    this.#inFlight = undefined;
    if (this.#stopped) return;
    if (machines) {
      this.#failures = 0;
      this.#store(ids, machines, fetchedAt);
      contain('a cloud record', () => this.#onFetched(ids));
    } else {
      this.#failures += 1;
      this.#notBefore = this.#clock.monotonic() + backoffMs(this.#failures);
      for (const id of ids.reverse()) this.want(id);
    }
    this.#schedule();
  }

  #store(ids: string[], machines: Machine[], fetchedAt: number): void {
    const byID = new Map(machines.map((machine) => [machine.id, machine]));
    for (const id of ids) {
      const machine = byID.get(id);
      this.#forget(id);
      this.#records.set(id, { machine, fetchedAt });
      for (const name of machine?.nodeNames ?? []) this.#idsByNodeName.add(name, id);
      for (const host of machine ? likelyHosts(machine) : []) this.#idsByHost.add(host, id);
    }
  }
}
