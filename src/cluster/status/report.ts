import type { AutoprovisionerStatus } from '../../api/autoprovisioner.ts';
import type { ConditionType, Reason } from '../../api/reasons.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { isConflict } from '../../kube/client/errors.ts';
import { LimitExceeded, messageOf } from '../../util/errors.ts';
import { soonest } from '../../util/queue.ts';
import type { TokenSupply } from '../decide/token-supply.ts';

export interface Outcome {
  ok: boolean;
  reason: Reason;
  message: string;
}

type Figures = Pick<
  AutoprovisionerStatus,
  'nodes' | 'nodeClaims' | 'vCPUs' | 'nodeVersion' | 'tokenExpiresAt'
>;

/** What one pass over a cluster found. A step that fails does not stop the steps that can do without it. */
export class Report {
  readonly outcomes = new Map<ConditionType, Outcome>();
  readonly figures: Figures = {};
  /** Undefined if the pass did not get as far as asking the platform. */
  tokenSupply: TokenSupply | undefined;
  againInMs: number | undefined;
  /** Something failed that no watch will announce the end of. */
  needsRetry = false;
  /** A write lost a race, so the findings are incomplete. */
  raced = false;

  /** Resolves to undefined if the step fails. */
  async step<T>(type: ConditionType, work: () => T | Promise<T>): Promise<T | undefined> {
    try {
      const result = await work();
      this.pass(type);
      return result;
    } catch (error) {
      this.fail(type, error);
      return undefined;
    }
  }

  pass(type: ConditionType, message = ''): void {
    if (!this.outcomes.has(type)) this.outcomes.set(type, { ok: true, reason: 'AsExpected', message });
  }

  /** The first failure of a step is the one that it shows. */
  fail(type: ConditionType, error: unknown): void {
    const { reason, message, retry } = toConditionError(error);
    this.needsRetry ||= retry;
    this.raced ||= reason === 'Reconciling';
    if (!this.hasFailed(type)) this.outcomes.set(type, { ok: false, reason, message });
  }

  hasFailed(type: ConditionType): boolean {
    return this.outcomes.get(type)?.ok === false;
  }

  againIn(ms: number | undefined): void {
    this.againInMs = soonest(this.againInMs, ms);
  }

  againAt(time: number | undefined): void {
    if (time !== undefined && Number.isFinite(time) && time > Date.now()) this.againIn(time - Date.now() + 1);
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
