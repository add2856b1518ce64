import { randomBytes, randomUUID } from 'node:crypto';
import * as z from 'zod';
import { MANAGED } from '../api/names.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';
import { Metadata } from '../kube/objects/metadata.ts';
import { Leases, manifest } from '../kube/objects/resources.ts';
import type { Clock, Timer } from '../util/clock.ts';
import { LeaseLedger } from './lease-ledger.ts';

export const Lease = z.object({
  metadata: Metadata,
  spec: z
    .object({
      holderIdentity: z.string().default(''),
      leaseDurationSeconds: z.number().default(0),
      leaseTransitions: z.number().default(0),
    })
    .prefault({}),
});
export type Lease = z.infer<typeof Lease>;

/** A Lease as of the last `refresh`. */
export interface LeaseState {
  name: string;
  holder: string;
  annotations: Record<string, string>;
  /** Its holder may still be at work, even if the Lease has been deleted. */
  live: boolean;
  deleted: boolean;
}

export interface LeaseTableOptions {
  client: KubeClient;
  namespace: string;
  identity: string;
  /** How long a Lease must go unchanged before another process may take it. At least 2. */
  durationSeconds: number;
  /** Called at once when `holds` turns false, and before a Lease is given up. */
  onLoss: () => void;
}

interface Observation {
  /** Undefined for a deleted Lease that this process knows only from the ledger. */
  lease: Lease | undefined;
  deleted: boolean;
  /** The ledger's entry for the Lease at the time of this observation. */
  entry: string | undefined;
  /** When, by the local clock, the Lease will have gone unchanged for its whole duration. */
  expiresAt: number;
}

/** One continuous period of holding a Lease. Once it has ended, it never resumes. */
interface Term {
  renewAt: number;
  endsAt: number;
  timer: Timer;
}

// Fractions of the duration. The time after the deadline lets the holder's last requests finish before a takeover.
const RENEW_AFTER = 1 / 3;
const RENEW_DEADLINE = 4 / 5;
// Version 0.1.0 keeps no ledger, so it may still hold a Lease that was deleted. This is its time to notice.
const ABSENT_GRACE_MS = 500;
// How client-go marks a Lease that its holder gave up. An empty holder alone may be someone else's edit.
const RELEASED = { holderIdentity: '', leaseDurationSeconds: 1 };

/**
 * The Leases of one namespace, and those among them that this process holds.
 *
 * Only the local monotonic clock counts. A holder counts from before it sent its last write, and everyone else
 * from after they first saw that write, so the holder always stops first. Call one method at a time.
 */
export class LeaseTable {
  /** Unique to this process: a restarted one must not mistake its predecessor's Leases for its own. */
  readonly holder: string;
  readonly #options: LeaseTableOptions;
  readonly #clock: Clock;
  readonly #durationMs: number;
  readonly #ledger: LeaseLedger;
  readonly #observations = new Map<string, Observation>();
  readonly #terms = new Map<string, Term>();
  #listedAt = 0;
  #absentFreeAt = Infinity;

  constructor(options: LeaseTableOptions) {
    this.#options = options;
    this.#clock = options.client.clock;
    this.#durationMs = options.durationSeconds * 1000;
    this.#ledger = new LeaseLedger(options.namespace);
    this.holder = `${options.identity}_${randomBytes(4).toString('hex')}`;
  }

  /** Compares with the clock, because a process that was frozen runs other code before its timers fire. */
  holds(name: string): boolean {
    return this.#clock.monotonic() < (this.#terms.get(name)?.endsAt ?? 0);
  }

  /** Whether, as of the last `refresh`, nobody can be acting on this Lease. */
  isFree(name: string): boolean {
    return this.#listedAt >= (this.#observations.get(name)?.expiresAt ?? this.#absentFreeAt);
  }

  states(): LeaseState[] {
    return [...this.#observations].map(([name, { lease, deleted }]) => ({
      name,
      holder: lease?.spec.holderIdentity ?? '',
      annotations: lease?.metadata.annotations ?? {},
      live: !this.isFree(name),
      deleted,
    }));
  }

  /** The time until a Lease expires or wants renewing, and at most half the time between renewals. */
  nextRefreshInMs(): number {
    const now = this.#clock.monotonic();
    const renewals = [...this.#terms.values()].map((term) => term.renewAt);
    const expiries = [...this.#observations.values()].map((observation) => observation.expiresAt);
    const waits = [...renewals, ...expiries, this.#absentFreeAt]
      .filter((at) => at > this.#listedAt)
      .map((at) => at - now);
    return Math.ceil(Math.max(0, Math.min((this.#durationMs * RENEW_AFTER) / 2, ...waits)));
  }

  /** A consistent read, never a cache: it shows every write that was answered before it began. */
  async refresh(): Promise<void> {
    const startedAt = this.#clock.monotonic();
    const leases = await this.#client().list(Leases, Lease, { namespace: this.#options.namespace });
    // The ledger is read after the list, so that it names every Lease that was deleted before the list.
    await this.#ledger.read(this.#client());
    this.#listedAt = startedAt;
    this.#absentFreeAt = Math.min(this.#absentFreeAt, this.#clock.monotonic() + ABSENT_GRACE_MS);
    const listed = new Map(leases.map((lease) => [lease.metadata.name, lease]));

    for (const name of new Set([...this.#observations.keys(), ...Object.keys(this.#ledger.entries)])) {
      if (!listed.has(name)) this.#observeAbsence(name);
    }
    for (const [name, lease] of listed) {
      const known = this.#existing(name)?.metadata.resourceVersion;
      if (known !== lease.metadata.resourceVersion) this.#observe(name, lease);
    }
    const isOurs = (name: string): boolean => listed.get(name)?.spec.holderIdentity === this.holder;
    this.#end([...this.#terms.keys()].filter((name) => !isOurs(name) || !this.holds(name)));
  }

  /** Takes Leases that the caller found free, unless someone has written them since. */
  async acquire(names: string[], annotations: Record<string, string>): Promise<void> {
    // Terms count from before the ledger is written, because other replicas count from when they see that write.
    const sentAt = this.#clock.monotonic();
    const entries = names.map((name) => [name, this.#existing(name)?.metadata.uid ?? randomUUID()] as const);
    const listed = { ...this.#ledger.entries, ...Object.fromEntries(entries) };
    if (!(await this.#ledger.write(this.#client(), listed))) return;
    await allDone(names.map((name) => this.#take(name, sentAt, annotations)));
  }

  /** Takes a Lease that only shows that this process is alive. It guards nothing, so the ledger leaves it out. */
  heartbeat(name: string): Promise<void> {
    return this.#take(name, this.#clock.monotonic(), {});
  }

  /** Records the uid of each Lease that we hold, and drops the entries of deleted Leases that have expired. */
  async tidyLedger(acquired: string[]): Promise<void> {
    const kept = Object.entries(this.#ledger.entries).filter(
      ([name]) => this.#existing(name) ?? !this.isFree(name),
    );
    const entries = Object.fromEntries(kept);
    for (const name of acquired) {
      const uid = this.#existing(name)?.metadata.uid;
      if (uid) entries[name] = uid;
    }
    await this.#ledger.write(this.#client(), entries);
  }

  async #take(name: string, sentAt: number, annotations: Record<string, string>): Promise<void> {
    const { namespace, durationSeconds } = this.#options;
    const existing = this.#existing(name);
    const now = microTime(this.#clock.now());
    const spec = {
      holderIdentity: this.holder,
      leaseDurationSeconds: durationSeconds,
      acquireTime: now,
      renewTime: now,
      leaseTransitions: existing ? existing.spec.leaseTransitions + 1 : 0,
    };
    const fresh = manifest(Leases, { name, namespace, labels: MANAGED, annotations }, { spec });
    const written = existing
      ? await this.#patch(existing, spec, annotations)
      : await this.#tryWrite(this.#client().create(fresh));
    if (written) this.#holdFrom(name, sentAt);
  }

  /** Renews all when one is due, which keeps them in step and the refreshes few. */
  async renew(): Promise<void> {
    if (![...this.#terms.values()].some((term) => term.renewAt <= this.#clock.monotonic())) return;
    const renewals = [...this.#terms.keys()].map(async (name) => {
      const sentAt = this.#clock.monotonic();
      const lease = this.#existing(name);
      const written = lease && (await this.#patch(lease, { renewTime: microTime(this.#clock.now()) }));
      if (written && this.holds(name)) this.#holdFrom(name, sentAt);
    });
    await allDone(renewals);
  }

  /** Stops holding these Leases, and then lets others take them at once. */
  async release(names: string[]): Promise<void> {
    this.#end(names);
    const leases = names.flatMap((name) => this.#existing(name) ?? []);
    const ours = leases.filter((lease) => lease.spec.holderIdentity === this.holder);
    await allDone(ours.map((lease) => this.#patch(lease, RELEASED)));
  }

  async delete(name: string): Promise<void> {
    this.#end([name]);
    const lease = this.#existing(name);
    if (lease) await this.#client().delete(Leases, lease.metadata);
  }

  #existing(name: string): Lease | undefined {
    const observation = this.#observations.get(name);
    return observation?.deleted ? undefined : observation?.lease;
  }

  /** The holder may not have noticed the deletion, so a deleted Lease must expire like any other. */
  #observeAbsence(name: string): void {
    const observation = this.#observations.get(name);
    const entry = this.#ledger.entries[name];
    const hasChanged = !observation?.deleted || (entry !== undefined && entry !== observation.entry);
    if (hasChanged) this.#observe(name, observation?.lease, true);
    else if (entry === undefined && this.isFree(name)) this.#observations.delete(name);
  }

  #observe(name: string, lease: Lease | undefined, deleted = false): void {
    const { holderIdentity, leaseDurationSeconds = 0 } = lease?.spec ?? {};
    const free = !deleted && holderIdentity === '' && leaseDurationSeconds <= RELEASED.leaseDurationSeconds;
    const expiresAt = free
      ? 0
      : this.#clock.monotonic() + Math.max(this.#durationMs, leaseDurationSeconds * 1000);
    this.#observations.set(name, { lease, deleted, entry: this.#ledger.entries[name], expiresAt });
  }

  #patch({ metadata }: Lease, spec: object, annotations?: Record<string, string>): Promise<boolean> {
    const patch = { metadata: { resourceVersion: metadata.resourceVersion, annotations }, spec };
    return this.#tryWrite(this.#client().patch(Leases, metadata, patch));
  }

  /** False if someone else wrote first. */
  async #tryWrite(write: Promise<unknown>): Promise<boolean> {
    const answer = await ignoring([409], write);
    if (answer === undefined) return false;
    const lease = Lease.parse(answer);
    this.#observe(lease.metadata.name, lease);
    return true;
  }

  #holdFrom(name: string, sentAt: number): void {
    this.#terms.get(name)?.timer.cancel();
    const endsAt = sentAt + this.#durationMs * RENEW_DEADLINE;
    const timer = this.#clock.after(endsAt - this.#clock.monotonic(), () => this.#end([name]), {
      ref: false,
    });
    this.#terms.set(name, { renewAt: sentAt + this.#durationMs * RENEW_AFTER, endsAt, timer });
  }

  #end(names: string[]): void {
    const held = names.filter((name) => this.#terms.has(name));
    for (const name of held) {
      this.#terms.get(name)?.timer.cancel();
      this.#terms.delete(name);
    }
    if (held.length > 0) this.#options.onLoss();
  }

  /** A request that hangs must leave time for another before the term ends. */
  #client(): KubeClient {
    const deadline = new AbortController();
    const abort = (): void => deadline.abort(new Error('The operation was aborted due to timeout'));
    this.#clock.after(Math.round(this.#durationMs * RENEW_AFTER), abort, { ref: false });
    return this.#options.client.until(deadline.signal);
  }
}

/** Like Promise.all, but no write is still in flight when it fails. */
export async function allDone(writes: Promise<unknown>[]): Promise<void> {
  await Promise.allSettled(writes);
  await Promise.all(writes);
}

/** The API server insists on six decimals. */
export function microTime(time: number): string {
  return new Date(time).toISOString().replace('Z', '000Z');
}
