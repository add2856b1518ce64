import type { Cloud, Machine } from '../contracts/cloud.ts';
import { backoffMs } from '../kube/backoff.ts';
import { MultiMap } from '../kube/multimap.ts';
import { MAX_RECORD_AGE_MS } from './verdict.ts';

export interface MachineRecord {
  /** Undefined if the cloud does not know the id, as happens for a while after a launch. */
  machine: Machine | undefined;
  fetchedAt: number;
}

// Karpenter draws on the same allowance of calls, so ours are spaced even while a request waits.
const URGENT_SPACING_MS = 100;
const ROUTINE_SPACING_MS = 1000;
const GATHER_MS = 5;

/** Recent cloud records of one cluster's machines, fetched in batches, one call at a time. */
export class MachineRecords {
  readonly #cloud: Cloud;
  readonly #onFetched: (ids: string[]) => void;
  readonly #records = new Map<string, MachineRecord>();
  readonly #idsByNodeName = new MultiMap();
  readonly #wanted = new Set<string>();
  #inFlight: Set<string> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #urgent = false;
  #lastCallAt = 0;
  #notBefore = 0;
  #failures = 0;
  #stopped = false;

  constructor(cloud: Cloud, onFetched: (ids: string[]) => void) {
    this.#cloud = cloud;
    this.#onFetched = onFetched;
  }

  get(id: string): MachineRecord | undefined {
    return this.#records.get(id);
  }

  idsNamed(nodeName: string): string[] {
    return this.#idsByNodeName.get(nodeName);
  }

  want(id: string): void {
    if (this.#inFlight?.has(id) || this.#wanted.has(id)) return;
    this.#wanted.add(id);
    if (!this.#timer) this.#schedule();
  }

  /** A request is waiting, perhaps for a record that is wanted. */
  hurry(): void {
    if (this.#urgent || this.#wanted.size === 0) return;
    this.#urgent = true;
    this.#schedule();
  }

  forget(id: string): void {
    for (const name of this.#records.get(id)?.machine?.nodeNames ?? []) this.#idsByNodeName.delete(name, id);
    this.#records.delete(id);
  }

  forgetOld(): void {
    const oldest = Date.now() - 2 * MAX_RECORD_AGE_MS;
    for (const [id, record] of this.#records) {
      if (record.fetchedAt < oldest) this.forget(id);
    }
  }

  get size(): number {
    return this.#records.size;
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }

  #schedule(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#inFlight || this.#stopped || this.#wanted.size === 0) return;
    const spacing = this.#urgent ? URGENT_SPACING_MS : ROUTINE_SPACING_MS;
    const dueAt = Math.max(this.#lastCallAt + Math.max(spacing, this.#cloud.spacingMs ?? 0), this.#notBefore);
    this.#timer = setTimeout(() => void this.#fetch(), Math.max(GATHER_MS, dueAt - Date.now()));
  }

  async #fetch(): Promise<void> {
    const ids = [...this.#wanted];
    const fetchedAt = Date.now();
    this.#timer = undefined;
    this.#inFlight = new Set(ids);
    this.#wanted.clear();
    this.#urgent = false;
    this.#lastCallAt = fetchedAt;

    // The cloud reports its own failure, as a condition.
    const machines = await this.#cloud.describe(ids).catch(() => undefined);
    this.#inFlight = undefined;
    if (this.#stopped) return;
    if (machines) {
      this.#failures = 0;
      this.#store(ids, machines, fetchedAt);
      this.#onFetched(ids);
    } else {
      this.#failures += 1;
      this.#notBefore = Date.now() + backoffMs(this.#failures);
      for (const id of ids) this.#wanted.add(id);
    }
    this.#schedule();
  }

  #store(ids: string[], machines: Machine[], fetchedAt: number): void {
    const byID = new Map(machines.map((machine) => [machine.id, machine]));
    for (const id of ids) {
      const machine = byID.get(id);
      this.forget(id);
      this.#records.set(id, { machine, fetchedAt });
      for (const name of machine?.nodeNames ?? []) this.#idsByNodeName.add(name, id);
    }
  }
}
