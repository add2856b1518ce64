import type { Claim } from '../../contracts/claim.ts';
import type { Machine } from '../../contracts/cloud.ts';

/** A changed admission policy takes a moment to come into force, and Karpenter launches as before meanwhile. */
const POLICY_LAG_MS = 10_000;
/** Karpenter gives up on a launch after this. */
const LAUNCH_MS = 5 * 60_000;

/** A NodeClaim, and the id of its machine if it has one. */
export type Launch = [claim: Claim, machineID: string | undefined];

/** Remembers what was launched before a cluster's restrictions applied, which is nobody's fault. */
export class Excuses {
  /** The machines that were there already. One of these that has joined is never ended. */
  readonly existing = new Set<string>();
  /** Those that were being launched. They are ended if they may not join, but prove no bypass of the gate. */
  readonly launching = new Set<string>();
  /** The names of the claims whose machines are to be added to `launching`, each with the time when that lapses. */
  readonly #claims = new Map<string, number>();
  #countedAt: number | undefined;

  get awaitsLaunches(): boolean {
    return this.#claims.size > 0;
  }

  /** For a claim that was admitted under other restrictions. */
  excuseClaim(name: string, now: number): void {
    this.#claims.set(name, now + LAUNCH_MS);
  }

  /** Call it with each count. `isAdmitted` tells the claims that the operator has admitted itself. */
  note(machines: Machine[], launches: Launch[], isAdmitted: (name: string) => boolean, now: number): void {
    if (this.#countedAt === undefined) {
      for (const { id } of machines) this.existing.add(id);
      // A cloud's list can leave out a machine that is new.
      for (const [{ nodeName }, id] of launches) if (nodeName && id) this.existing.add(id);
    }
    this.#countedAt ??= now;
    if (now < this.#countedAt + POLICY_LAG_MS)
      for (const [{ metadata, hasFinalizer }] of launches)
        if (hasFinalizer && !isAdmitted(metadata.name)) this.excuseClaim(metadata.name, now);

    const ids = new Map(launches.map(([{ metadata }, id]) => [metadata.name, id]));
    for (const [name, until] of this.#claims) {
      // Each claim excuses only the first machine that it names.
      const id = ids.get(name);
      if (id) this.launching.add(id);
      if (id !== undefined || !ids.has(name) || now >= until) this.#claims.delete(name);
    }
  }
}
