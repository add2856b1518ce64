import type { HostedCluster } from '../../contracts/cluster.ts';
import type { Resolution } from '../../gates/resolve.ts';
import type { Clock, Timer } from '../../util/clock.ts';

/** A guest can answer each request just in time, and so stretch a pass without end. */
export const LONGEST_PASS_MS = 3 * 60_000;

/** A pause is usually done long before this, and then costs one status write instead of two. */
const WITHDRAW_SOON_MS = 500;

/** The timers of a pass that is under way, and the inputs whose change cannot wait for its end. */
export class RunningPass {
  readonly #clock: Clock;
  readonly #urgent: string;
  readonly #deadline: Timer;
  #cutShortBy: 'deadline' | 'urgency' | undefined;
  #withdrawalTimer: Timer | undefined;
  #withdrawal: Promise<void> | undefined;

  constructor(clock: Clock, cluster: HostedCluster, resolution: Resolution, onOverdue: () => void) {
    this.#urgent = urgentInputs(cluster, resolution);
    this.#clock = clock;
    this.#deadline = clock.after(LONGEST_PASS_MS, () => {
      this.#cutShortBy ??= 'deadline';
      onOverdue();
    });
  }

  /** Why its requests were ended, if they were. */
  get cutShortBy(): 'deadline' | 'urgency' | undefined {
    return this.#cutShortBy;
  }

  preempt(): void {
    this.#cutShortBy = 'urgency';
  }

  /** Whether the cluster has been suspended, resumed or deleted since the pass began. */
  isOutdatedBy(cluster: HostedCluster, resolution: Resolution): boolean {
    return urgentInputs(cluster, resolution) !== this.#urgent;
  }

  /** Has Ready withdrawn in a moment, unless the pass ends first and writes its own status. */
  withdrawSoon(withdraw: () => Promise<void>): void {
    this.#withdrawalTimer = this.#clock.after(WITHDRAW_SOON_MS, () => {
      // If it fails, the status at the end of the pass is written all the same.
      this.#withdrawal = withdraw().catch(() => undefined);
    });
  }

  /** Once this resolves, no withdrawal can overwrite the pass's own status. */
  async settleWithdrawal(): Promise<void> {
    this.#withdrawalTimer?.cancel();
    await this.#withdrawal;
  }

  end(): void {
    this.#deadline.cancel();
    this.#withdrawalTimer?.cancel();
  }
}

function urgentInputs({ deletedAt }: HostedCluster, { suspendedBy }: Resolution): string {
  return [deletedAt !== undefined, suspendedBy !== undefined].join();
}
