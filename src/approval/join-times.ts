// How long machines take to join. Times count from the cloud's record, since a guest can write a NodeClaim's.
import type { Machine } from '../contracts/cloud.ts';
import { registrationSeconds } from './metrics.ts';
import { JOIN_WINDOW_MS } from './verdict.ts';

/** A guest can make the claim of any machine look unregistered, so only its own recent launches count. */
export function isRecentLaunch({ owned, state, launchedAt }: Machine, now: number): boolean {
  return owned && state === 'live' && now - launchedAt <= JOIN_WINDOW_MS;
}

/** Measures each machine's time from launch to registration once, however often its claim is rewritten. */
export class JoinTimes {
  /** When each machine was measured, oldest first. */
  readonly #measured = new Map<string, number>();

  registered(machine: Machine, now: number): void {
    for (const [id, measuredAt] of this.#measured) {
      if (now - measuredAt <= JOIN_WINDOW_MS) break;
      this.#measured.delete(id);
    }
    if (!isRecentLaunch(machine, now) || this.#measured.has(machine.id)) return;
    this.#measured.set(machine.id, now);
    registrationSeconds.observe(Math.max(0, now - machine.launchedAt) / 1000);
  }
}
