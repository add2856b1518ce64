// The next step in ending a deleted cluster's machines. Pure.
import type { Claim } from '../../contracts/claim.ts';
import type { Machine } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';

/** A Karpenter that restarts during a launch launches again. The first machine has no claim, and may not show at once. */
export const CONFIRM_EMPTY_MS = 10_000;
/** The time that a launch is given to show in the cloud's lists, which are eventually consistent. */
const SHOWS_WITHIN_MS = 60_000;
/** A cloud that is only throttling or briefly down answers within this time. */
const RETRY_CLOUD_MS = 60_000;

export interface DeletionFacts {
  now: number;
  deletedAt: number;
  timeoutMs: number;
  /** When the operator first asked the cloud to end machines. */
  terminatingSince: number | undefined;
  /** Since when every step has been `confirm`: nothing has shown a machine, and Karpenter is stopped. */
  emptySince: number | undefined;
  /** Set if another cluster's machines carry the same tags. It says which cluster that is. */
  sharedTags: string | undefined;
  /** The cloud's list of the cluster's machines, or why there is none. */
  machines: Machine[] | ConditionError;
  /** Undefined if the guest cannot be read. */
  claims: Claim[] | undefined;
  /** `never started`: the record shows no deployment. `removed`: the cluster is gone, and its Karpenter with it. */
  karpenter: 'running' | 'stopped' | 'never started' | 'removed';
  machineID(providerID: string): string | undefined;
}

export type DeletionStep =
  /** Have Karpenter end these claims' machines. */
  | { action: 'drain'; claims: Claim[]; until: number }
  /** The cloud shows no machine, but one may still appear. Stop Karpenter, and look again. */
  | { action: 'wait'; cause: string }
  /** The same, with no known reason for a machine to appear. This starts `emptySince`. */
  | { action: 'confirm' }
  /** Ask the cloud to end these. After the last attempt, give up. */
  | { action: 'terminate'; machines: Machine[]; isLastAttempt: boolean }
  | { action: 'give up'; cause: string }
  | { action: 'finish' };

export function decideDeletion(facts: DeletionFacts): DeletionStep {
  const { now, timeoutMs, machines, claims, karpenter } = facts;
  if (facts.sharedTags) {
    return { action: 'give up', cause: `${facts.sharedTags}, so its tags do not tell whose a machine is` };
  }
  const isUnlisted = machines instanceof ConditionError;
  if (!isUnlisted && machines.length === 0) return decideWithNoMachine(facts);
  // A role that never worked must not delay a cluster that shows no trace of a launch.
  if (isUnlisted && karpenter === 'never started' && claims?.length === 0) {
    const failingMs = now - (facts.emptySince ?? now);
    return { action: failingMs >= Math.min(RETRY_CLOUD_MS, timeoutMs) ? 'finish' : 'confirm' };
  }

  const until = facts.deletedAt + timeoutMs;
  if (now < until && karpenter !== 'removed') {
    const isUnseen = unseenLaunch(facts);
    return { action: 'drain', claims: (claims ?? []).filter((claim) => !isUnseen(claim)), until };
  }
  // This gets a timeout of its own, since the operator may have been down for all of Karpenter's.
  const isLastAttempt = now >= (facts.terminatingSince ?? now) + timeoutMs;
  if (isUnlisted && isLastAttempt) return { action: 'give up', cause: machines.message };
  const living = isUnlisted ? [] : machines.filter(({ state }) => state !== 'ending');
  return { action: 'terminate', machines: living, isLastAttempt };
}

function decideWithNoMachine(facts: DeletionFacts): DeletionStep {
  const { now, deletedAt, claims, emptySince = now } = facts;
  const isOverdue = now >= deletedAt + facts.timeoutMs;
  const isEarly = !isOverdue && now < deletedAt + SHOWS_WITHIN_MS;
  if (claims ? claims.some(unseenLaunch(facts)) : isEarly) {
    return { action: 'wait', cause: 'the cloud to show any machine that was launched a moment ago' };
  }
  if (facts.karpenter === 'running' && !isOverdue) return { action: 'wait', cause: 'Karpenter to stop' };
  return { action: now - emptySince >= CONFIRM_EMPTY_MS ? 'finish' : 'confirm' };
}

/**
 * Tells a claim whose machine may exist though the cloud does not show it yet.
 * It must stay: Karpenter takes such a machine for one that is gone, and drops the only trace of it.
 */
function unseenLaunch(facts: DeletionFacts): (claim: Claim) => boolean {
  const { now, deletedAt, timeoutMs, machines } = facts;
  const listed = new Set(machines instanceof ConditionError ? [] : machines.map(({ id }) => id));
  return ({ nodeName, deleting, createdAt, providerID = '' }) => {
    if (nodeName || deleting || listed.has(facts.machineID(providerID) ?? '')) return false;
    // A guest that keeps adding claims must not delay its deletion for ever.
    const since = Math.min(Math.max(createdAt, deletedAt), deletedAt + timeoutMs);
    return now < since + SHOWS_WITHIN_MS;
  };
}
