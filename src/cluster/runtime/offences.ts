import type { Offender } from './quota.ts';

/** So many machines past the launch gate within `REMEMBER_MS` are no accident. One that has joined counts as many. */
const TOLERATED = 3;
const REMEMBER_MS = 3600_000;

/** The machines that the operator has ended for being over a limit or against a rule. */
export class Offences {
  #seen = new Map<string, { at: number; weight: number }>();

  /** Returns those of the offenders that it had not seen before. */
  note(offenders: Offender[], now: number): Offender[] {
    this.#seen = new Map([...this.#seen].filter(([, { at }]) => now - at < REMEMBER_MS));
    const unseen = offenders.filter(({ machine }) => !this.#seen.has(machine.id));
    for (const { machine, isBypass, hasJoined } of offenders) {
      const weight = isBypass ? (hasJoined ? TOLERATED : 1) : 0;
      this.#seen.set(machine.id, {
        at: now,
        weight: Math.max(weight, this.#seen.get(machine.id)?.weight ?? 0),
      });
    }
    return unseen;
  }

  /** The ids of the machines that got past the gate, once there are too many. */
  bypasses(): string[] {
    const bypasses = [...this.#seen].filter(([, { weight }]) => weight > 0);
    if (bypasses.reduce((sum, [, { weight }]) => sum + weight, 0) < TOLERATED) return [];
    return bypasses.map(([id]) => id);
  }

  forgive(): void {
    this.#seen.clear();
  }
}
