import type { NodeClassStatus } from '../../api/node-class-status.ts';
import { isReason } from '../../api/reasons.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { NodeClassState } from '../../contracts/provider.ts';
import type { Launches } from '../decide/launch-gate.ts';
import { LaunchHistory } from './launch-history.ts';

/** The gate works these out anew in each pass. Any other reason for a closed class lies in the class itself. */
const GATES_OWN_REASONS = ['LaunchesFailing', 'Draining', 'LimitReached', 'Hibernating', 'CloudCallFailed'];

/** What one guest's launch gate knows between passes. It starts from the cluster's stored status. */
export class GateMemory {
  readonly history: LaunchHistory;
  #classes: NodeClassState[] | undefined;
  #launches = new Map<string, Launches>();
  #closedPools = new Map<string, { because: ConditionError; until: number }>();
  #poolVerdicts = new Map<string, string | undefined>();
  #told = new Set<string>();
  #lost: { names: Set<string>; until: number } | undefined;

  constructor(stored: NodeClassStatus[] | undefined, trialIntervalMs: number) {
    this.history = new LaunchHistory(stored ?? [], trialIntervalMs);
    this.#classes = stored?.map(stateOf);
  }

  /** The classes as a pass has found them, or else as they were last known. */
  classes(found: NodeClassState[] | undefined): NodeClassState[] | undefined {
    this.#classes = found ?? this.#classes?.map((state) => ({ ...state, wantsPause: false }));
    return this.#classes;
  }

  /** What the policy in the guest was last told of this class. */
  launchesOf(className: string): Launches | undefined {
    return this.#launches.get(className);
  }

  enforced(launches: Map<string, Launches>): void {
    this.#launches = launches;
  }

  closePool(name: string, because: ConditionError, until: number): void {
    this.#closedPools.set(name, { because, until });
  }

  /** The NodePools that are closed for a while, whatever their class allows, by name. */
  closedPools(now: number): ReadonlyMap<string, { because: ConditionError; until: number }> {
    this.#closedPools = new Map([...this.#closedPools].filter(([, { until }]) => now < until));
    return this.#closedPools;
  }

  /** Runs each check whose key was not among those of the last call, and resolves to the verdicts by key. */
  async checkPoolsOnce(
    checks: Map<string, () => Promise<string | undefined>>,
  ): Promise<Map<string, string | undefined>> {
    const verdicts = new Map<string, string | undefined>();
    for (const [key, check] of checks)
      verdicts.set(key, this.#poolVerdicts.has(key) ? this.#poolVerdicts.get(key) : await check());
    this.#poolVerdicts = verdicts;
    return verdicts;
  }

  /** Calls `tell` for each notice that has not been told yet. It resolves to whether the notice was stored. */
  async tellOnce(notices: Map<string, () => Promise<boolean>>): Promise<void> {
    const told = new Set<string>();
    for (const [key, tell] of notices) if (this.#told.has(key) || (await tell())) told.add(key);
    this.#told = told;
  }

  /** The names of the claims whose machines are lost. It calls `find` only once the last answer has grown old. */
  async lostClaims(now: number, maxAgeMs: number, find: () => Promise<string[]>): Promise<Set<string>> {
    if (!this.#lost || now >= this.#lost.until)
      this.#lost = { names: new Set(await find()), until: now + maxAgeMs };
    return this.#lost.names;
  }
}

function stateOf({
  name,
  launchesAllowed,
  reason,
  message = '',
  tokenExpiresAt,
}: NodeClassStatus): NodeClassState {
  const isBroken = !launchesAllowed && !GATES_OWN_REASONS.includes(reason);
  return {
    name,
    launchError: isBroken ? new ConditionError(isReason(reason) ? reason : 'Waiting', message) : undefined,
    tokenExpiresAt: tokenExpiresAt === undefined ? undefined : Date.parse(tokenExpiresAt),
  };
}
