import { randomBytes } from 'node:crypto';
import * as z from 'zod';
import type { KubeClient } from './client.ts';
import { ignoring } from './errors.ts';
import { Metadata } from './objects.ts';
import { Leases, manifest } from './resources.ts';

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
  /** Someone may still be acting on it, even if it has been deleted. */
  live: boolean;
  deleted: boolean;
}

export interface LeaseTableOptions {
  client: KubeClient;
  namespace: string;
  identity: string;
  /** How long a Lease must stand still before another process may take it. At least 2. */
  durationSeconds: number;
  labels?: Record<string, string>;
  /** Called at once when `holds` turns false, and before a Lease is given up. */
  onLoss: () => void;
}

interface Sighting {
  lease: Lease;
  deleted: boolean;
  /** When, by our clock, the Lease will have stood still for its duration. */
  expiresAt: number;
}

/** One unbroken spell of holding a Lease. Once over, it never resumes. */
interface Term {
  renewAt: number;
  endsAt: number;
  timer: NodeJS.Timeout;
}

// Shares of the duration. What is left after HOLD lets the holder's last requests land before anyone takes over.
const RENEW_AFTER = 1 / 3;
const HOLD = 4 / 5;
// A Lease that is absent at start may have just been deleted. This is its holder's time to hear of it.
const ABSENT_GRACE_MS = 500;
// How client-go marks a Lease that its holder gave up. An empty holder alone may be someone else's edit.
const RELEASED = { holderIdentity: '', leaseDurationSeconds: 1 };

/**
 * The Leases of one namespace, and those among them that this process holds.
 *
 * Only the local monotonic clock counts. A holder counts from before it sent its last write, and everyone else
 * from after they first saw that write, so the holder always stops first. Call one step at a time.
 */
export class LeaseTable {
  /** Unique to this process: a restarted one must not mistake its predecessor's Leases for its own. */
  readonly holder: string;
  readonly #options: LeaseTableOptions;
  readonly #durationMs: number;
  readonly #sightings = new Map<string, Sighting>();
  readonly #terms = new Map<string, Term>();
  #listedAt = 0;
  #absentFreeAt = Infinity;

  constructor(options: LeaseTableOptions) {
    this.#options = options;
    this.#durationMs = options.durationSeconds * 1000;
    this.holder = `${options.identity}_${randomBytes(4).toString('hex')}`;
  }

  /** Reads the clock itself, since a process that was frozen runs on before its timers fire. */
  holds(name: string): boolean {
    return performance.now() < (this.#terms.get(name)?.endsAt ?? 0);
  }

  /** Whether, as of the last `refresh`, nobody can be acting on this Lease. */
  isFree(name: string): boolean {
    return this.#listedAt >= (this.#sightings.get(name)?.expiresAt ?? this.#absentFreeAt);
  }

  states(): LeaseState[] {
    return [...this.#sightings].map(([name, { lease, deleted }]) => ({
      name,
      holder: lease.spec.holderIdentity,
      annotations: lease.metadata.annotations,
      live: !this.isFree(name),
      deleted,
    }));
  }

  /** The time until a Lease expires or wants renewing, and at most half the time between renewals. */
  nextRefreshInMs(): number {
    const now = performance.now();
    const renewals = [...this.#terms.values()].map((term) => term.renewAt);
    const expiries = [...this.#sightings.values()].map((sighting) => sighting.expiresAt);
    const waits = [...renewals, ...expiries, this.#absentFreeAt]
      .filter((at) => at > this.#listedAt)
      .map((at) => at - now);
    return Math.ceil(Math.max(0, Math.min((this.#durationMs * RENEW_AFTER) / 2, ...waits)));
  }

  /** A consistent read, never a cache: it shows every write that was answered before it began. */
  async refresh(): Promise<void> {
    const startedAt = performance.now();
    const leases = await this.#client().list(Leases, Lease, { namespace: this.#options.namespace });
    this.#listedAt = startedAt;
    this.#absentFreeAt = Math.min(this.#absentFreeAt, performance.now() + ABSENT_GRACE_MS);
    const listed = new Map(leases.map((lease) => [lease.metadata.name, lease]));

    for (const [name, sighting] of this.#sightings) {
      if (listed.has(name)) continue;
      // Its holder may not know yet, so a deleted Lease is waited out like any other.
      if (!sighting.deleted) this.#note(sighting.lease, true);
      else if (sighting.expiresAt <= startedAt) this.#sightings.delete(name);
    }
    for (const [name, lease] of listed) {
      const known = this.#sightings.get(name)?.lease.metadata.resourceVersion;
      if (known !== lease.metadata.resourceVersion) this.#note(lease);
    }
    const isOurs = (name: string): boolean => listed.get(name)?.spec.holderIdentity === this.holder;
    this.#end([...this.#terms.keys()].filter((name) => !isOurs(name) || !this.holds(name)));
  }

  /** Takes a Lease that the caller found free, unless someone has written it since. */
  async acquire(name: string, annotations: Record<string, string> = {}): Promise<void> {
    const { namespace, labels = {}, durationSeconds } = this.#options;
    const existing = this.#existing(name);
    const now = microTime();
    const spec = {
      holderIdentity: this.holder,
      leaseDurationSeconds: durationSeconds,
      acquireTime: now,
      renewTime: now,
      leaseTransitions: existing ? existing.spec.leaseTransitions + 1 : 0,
    };
    const sentAt = performance.now();
    const fresh = manifest(Leases, { name, namespace, labels, annotations }, { spec });
    const written = existing
      ? await this.#patch(existing, spec, annotations)
      : await this.#settle(this.#client().create(fresh));
    if (written) this.#holdFrom(name, sentAt);
  }

  /** Renews all when one is due, which keeps them in step and the refreshes few. */
  async renew(): Promise<void> {
    if (![...this.#terms.values()].some((term) => term.renewAt <= performance.now())) return;
    const renewals = [...this.#terms.keys()].map(async (name) => {
      const sentAt = performance.now();
      const lease = this.#existing(name);
      const written = lease && (await this.#patch(lease, { renewTime: microTime() }));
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
    const sighting = this.#sightings.get(name);
    return sighting?.deleted ? undefined : sighting?.lease;
  }

  #note(lease: Lease, deleted = false): void {
    const { holderIdentity, leaseDurationSeconds } = lease.spec;
    const free = !deleted && holderIdentity === '' && leaseDurationSeconds <= RELEASED.leaseDurationSeconds;
    const expiresAt = free ? 0 : performance.now() + Math.max(this.#durationMs, leaseDurationSeconds * 1000);
    this.#sightings.set(lease.metadata.name, { lease, deleted, expiresAt });
  }

  #patch({ metadata }: Lease, spec: object, annotations?: Record<string, string>): Promise<boolean> {
    const patch = { metadata: { resourceVersion: metadata.resourceVersion, annotations }, spec };
    return this.#settle(this.#client().patch(Leases, metadata, patch));
  }

  /** False if someone else wrote first. */
  async #settle(write: Promise<unknown>): Promise<boolean> {
    const answer = await ignoring([409], write);
    if (answer !== undefined) this.#note(Lease.parse(answer));
    return answer !== undefined;
  }

  #holdFrom(name: string, sentAt: number): void {
    clearTimeout(this.#terms.get(name)?.timer);
    const endsAt = sentAt + this.#durationMs * HOLD;
    const timer = setTimeout(() => this.#end([name]), endsAt - performance.now()).unref();
    this.#terms.set(name, { renewAt: sentAt + this.#durationMs * RENEW_AFTER, endsAt, timer });
  }

  #end(names: string[]): void {
    const held = names.filter((name) => this.#terms.has(name));
    for (const name of held) {
      clearTimeout(this.#terms.get(name)?.timer);
      this.#terms.delete(name);
    }
    if (held.length > 0) this.#options.onLoss();
  }

  /** A request that hangs must leave time for another before the term ends. */
  #client(): KubeClient {
    return this.#options.client.until(AbortSignal.timeout(Math.round(this.#durationMs * RENEW_AFTER)));
  }
}

/** Like Promise.all, but no write is still in flight when it fails. */
export async function allDone(writes: Promise<unknown>[]): Promise<void> {
  await Promise.allSettled(writes);
  await Promise.all(writes);
}

/** The API server insists on six decimals. */
function microTime(): string {
  return new Date().toISOString().replace('Z', '000Z');
}
