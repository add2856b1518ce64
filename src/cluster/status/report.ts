import type { AutoprovisionerStatus } from '../../api/autoprovisioner.ts';
import type { ConditionType, Reason } from '../../api/reasons.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { isConflict } from '../../kube/client/errors.ts';
import type { Clock } from '../../util/clock.ts';
import { LimitExceeded, messageOf } from '../../util/errors.ts';
import { soonest } from '../../util/queue.ts';
import type { TokenSupply } from '../decide/token-supply.ts';

export interface Outcome {
  ok: boolean;
  reason: Reason;
  message: string;
  /** The condition is false, but that keeps no pod from getting a node, so the cluster can be Ready. */
  isWarning?: boolean;
}

type Figures = Pick<
  AutoprovisionerStatus,
  | 'nodes'
  | 'nodeClaims'
  | 'vCPUs'
  | 'nodeVersion'
  | 'tokenExpiresAt'
  | 'nodeClasses'
  | 'usage'
  | 'limits'
  | 'rollout'
>;

export interface Findings {
  outcomes: Map<ConditionType, Outcome>;
  /** `tokenSupply` is absent if the pass did not get as far as asking the platform. */
  figures: Figures & { tokenSupply?: TokenSupply };
  againInMs?: number | undefined;
  /** Something failed, and no watch will tell us when it works again. */
  needsRetry: boolean;
  /** A write met a conflict, so the findings are incomplete. */
  hadConflict: boolean;
}

/** A step can only write to the report. What it decides must not depend on what the status will say. */
export type Reporter = Omit<Report, 'findings'>;

/** Collects what one pass has found, for the status. */
export class Report {
  readonly #clock: Clock;
  readonly #findings: Findings = { outcomes: new Map(), figures: {}, needsRetry: false, hadConflict: false };

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get findings(): Readonly<Findings> {
    return this.#findings;
  }

  /** Runs the work and sets the condition by how it ends. Resolves to undefined if it fails. */
  async step<T>(type: ConditionType, work: () => T | Promise<T>): Promise<T | undefined> {
    try {
      const result = await work();
      this.succeed(type);
      return result;
    } catch (error) {
      this.fail(type, error);
      return undefined;
    }
  }

  succeed(type: ConditionType, message = ''): void {
    const { outcomes } = this.#findings;
    if (!outcomes.has(type)) outcomes.set(type, { ok: true, reason: 'AsExpected', message });
  }

  /** A condition shows the first of its failures, or else the first of its warnings. */
  fail(type: ConditionType, error: unknown): void {
    this.#setFalse(type, error, false);
  }

  /** Sets a condition to false without taking Ready away. */
  warn(type: ConditionType, error: unknown): void {
    this.#setFalse(type, error, true);
  }

  measure(figures: Findings['figures']): void {
    Object.assign(this.#findings.figures, figures);
  }

  /** Asks for another pass after this many milliseconds, at the latest. */
  againIn(ms: number | undefined): void {
    this.#findings.againInMs = soonest(this.#findings.againInMs, ms);
  }

  againAt(time = Infinity): void {
    const ms = time - this.#clock.now();
    if (Number.isFinite(ms) && ms > 0) this.againIn(ms + 1);
  }

  #setFalse(type: ConditionType, error: unknown, isWarning: boolean): void {
    const { reason, message, retry } = toConditionError(error);
    const findings = this.#findings;
    findings.needsRetry ||= retry;
    findings.hadConflict ||= reason === 'Reconciling';
    const earlier = findings.outcomes.get(type);
    if (earlier?.ok !== false || (earlier.isWarning && !isWarning))
      findings.outcomes.set(type, { ok: false, reason, message, isWarning });
  }
}

function toConditionError(error: unknown): ConditionError {
  if (error instanceof ConditionError) return error;
  if (error instanceof LimitExceeded)
    return new ConditionError('LimitExceeded', error.message, { retry: true });
  return new ConditionError(isConflict(error) ? 'Reconciling' : 'RequestFailed', messageOf(error), {
    retry: true,
  });
}
