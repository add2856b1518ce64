import type { HostedCluster } from '../../contracts/cluster.ts';
import type { Resolution } from '../../gates/resolve.ts';

/** A guest can answer each request just in time, and so stretch a pass without end. */
export const LONGEST_PASS_MS = 3 * 60_000;

/** A pause is usually done long before this, and then costs one status write instead of two. */
const WITHDRAW_SOON_MS = 500;

/** The timers of a pass that is under way, and the inputs whose change cannot wait for its end. */
export class RunningPass {
  /** Why its requests were ended, if they were. */
  cutShortBy: 'deadline' | 'urgency' | undefined;
  readonly #urgent: string;
  readonly #deadline: NodeJS.Timeout;
  #withdrawalTimer: NodeJS.Timeout | undefined;
  #withdrawal: Promise<void> | undefined;

  constructor(cluster: HostedCluster, resolution: Resolution, onOverdue: () => void) {
    this.#urgent = urgentInputs(cluster, resolution);
    this.#deadline = setTimeout(() => {
      this.cutShortBy ??= 'deadline';
      onOverdue();
    }, LONGEST_PASS_MS);
  }

  /** Whether the cluster has been suspended, resumed or deleted since the pass began. */
  isOutdatedBy(cluster: HostedCluster, resolution: Resolution): boolean {
    return urgentInputs(cluster, resolution) !== this.#urgent;
  }

  withdrawSoon(withdraw: () => Promise<void>): void {
    this.#withdrawalTimer = setTimeout(() => {
      // If it fails, the status at the end of the pass is written all the same.
      this.#withdrawal = withdraw().catch(() => undefined);
    }, WITHDRAW_SOON_MS);
  }

  /** Once this resolves, no withdrawal can overwrite the pass's own status. */
  async settleWithdrawal(): Promise<void> {
    clearTimeout(this.#withdrawalTimer);
    await this.#withdrawal;
  }

  end(): void {
    clearTimeout(this.#deadline);
    clearTimeout(this.#withdrawalTimer);
  }
}

function urgentInputs({ deletedAt }: HostedCluster, { suspendedBy }: Resolution): string {
  return [deletedAt !== undefined, suspendedBy !== undefined].join();
}
