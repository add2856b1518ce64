import { FailedLaunches, type NodeClassStatus } from '../../api/node-class-status.ts';
import type { Claim } from '../../contracts/claim.ts';
import { timestamp } from '../../util/text.ts';
import { FAILED_LAUNCH_LIMIT } from '../decide/launch-gate.ts';

/** Karpenter creates the claims for one batch of pods within this time. */
const BATCH_MS = 2000;
const LONGEST_TRIAL_INTERVAL_MS = 2 * 3600_000;

interface ClassHistory {
  failures?: FailedLaunches | undefined;
  /** When the newest launch that became a node began. */
  lastJoinedAt?: number;
  revision?: string | undefined;
  changedAt?: number;
}

/**
 * How the launches from each node class have ended. Karpenter deletes a claim that fails, so the failures are
 * counted as they happen, and the cluster's status carries them over a restart.
 */
export class LaunchHistory {
  #classes = new Map<string, ClassHistory>();
  readonly #trialIntervalMs: number;

  constructor(stored: NodeClassStatus[], trialIntervalMs: number) {
    this.#trialIntervalMs = trialIntervalMs;
    for (const status of stored) {
      const failures = FailedLaunches.safeParse(status).data;
      this.#classes.set(status.name, { failures, revision: failures?.revision });
    }
  }

  failuresOf(className: string): FailedLaunches | undefined {
    const { failures, revision } = this.#classes.get(className) ?? {};
    return failures && { ...failures, revision };
  }

  /** Follows the classes that there are. A class whose revision has changed may have been mended, and is tried at once. */
  follow(revisions: Map<string, string | undefined>, now: number): void {
    const classes = new Map<string, ClassHistory>();
    for (const [name, given] of revisions) {
      const history = this.#classes.get(name) ?? {};
      const revision = given ?? history.revision;
      if (history.revision !== undefined && history.revision !== revision) {
        history.changedAt = now;
        history.failures &&= {
          ...history.failures,
          trials: 0,
          trialClaim: undefined,
          nextTrialAt: undefined,
        };
      }
      classes.set(name, { ...history, revision });
    }
    this.#classes = classes;
  }

  trialBegan({ className, metadata }: Claim): void {
    const failures = this.#classes.get(className)?.failures;
    if (failures) failures.trialClaim = metadata.name;
  }

  /** Returns whether the class's failures have changed. */
  claimChanged(claim: Claim, previous: Claim | undefined, now: number): boolean {
    const history = this.#classes.get(claim.className);
    if (!history) return false;
    const before = history.failures;
    if (claim.nodeName !== undefined) this.#joined(history, claim);
    // A claim that timed out before we saw it may have lacked nothing but our approval of its certificate.
    else if (claim.hasTimedOut && previous?.deleting === false) this.#failed(history, claim, now);
    return history.failures !== before;
  }

  /** The claim's machine was ended before it could join, for being over a limit or against a rule. */
  launchRefused(claim: Claim, now: number): void {
    const history = this.#classes.get(claim.className);
    if (history) this.#failed(history, claim, now);
  }

  #joined(history: ClassHistory, { createdAt }: Claim): void {
    history.lastJoinedAt = Math.max(history.lastJoinedAt ?? 0, createdAt);
    const lastFailedAt = Date.parse(history.failures?.lastFailedLaunchAt ?? '');
    if (createdAt + BATCH_MS >= lastFailedAt) history.failures = undefined;
  }

  #failed(history: ClassHistory, { createdAt, metadata }: Claim, now: number): void {
    const { failures, lastJoinedAt = -Infinity, changedAt = -Infinity } = history;
    // Launches count in the order in which they began, and a failure shows long after a later launch has joined.
    if (createdAt <= lastJoinedAt + BATCH_MS) return;
    const failedLaunches = (failures?.failedLaunches ?? 0) + 1;
    const trials = (failures?.trials ?? 0) + (failures?.trialClaim === metadata.name ? 1 : 0);
    const waitMs = Math.min(LONGEST_TRIAL_INTERVAL_MS, this.#trialIntervalMs * 2 ** trials);
    // A launch from before the class was changed says nothing against the class as it is now.
    const mustWait = failedLaunches >= FAILED_LAUNCH_LIMIT && createdAt + BATCH_MS >= changedAt;
    const lastFailedAt = failures ? Date.parse(failures.lastFailedLaunchAt) : 0;
    history.failures = {
      ...failures,
      failedLaunches,
      trials,
      lastFailedLaunchAt: timestamp(Math.max(createdAt, lastFailedAt)),
      nextTrialAt: mustWait ? timestamp(now + waitMs) : failures?.nextTrialAt,
    };
  }
}
