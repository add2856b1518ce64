// How many replicas of Karpenter a cluster should have. Pure.
import type { PreflightFailure } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Action } from './phase.ts';

/** A pass asks with the action alone at first, and again with what its steps have found. */
export interface ReplicaFacts {
  action: Action;
  /** The number that the settings ask for. Absent until the guest has all that Karpenter needs. */
  configured?: number | undefined;
  isStopped?: boolean;
  /** For a deleted cluster: whether Karpenter is to end its machines. Absent until that has been decided. */
  endsMachines?: boolean | undefined;
  /** What is wrong with the set-up in the cloud, or why that could not be checked. */
  preflight?: PreflightFailure | ConditionError | undefined;
  /** Every node class has its userdata, so a machine that is launched can join. */
  areClassesInjected?: boolean | undefined;
}

/** Undefined leaves the Deployment as it is. */
export function decideReplicas(facts: ReplicaFacts): number | undefined {
  const { action, configured, isStopped, preflight, areClassesInjected } = facts;
  if (action === 'none' || action === 'hold') return undefined;
  if (action === 'pause' || action === 'remove' || facts.endsMachines === false) return 0;

  const isUnchecked = preflight instanceof ConditionError;
  if (!isUnchecked && preflight?.mustStop) return 0;
  if (!isStopped) return configured;

  // The checks below block a start, but never stop a running Karpenter. A drain or deletion skips those about launching.
  if (action !== 'run') return isUnchecked ? undefined : configured;
  // On classes that we have not injected yet, Karpenter would find their nodes drifted.
  return preflight || !areClassesInjected ? undefined : configured;
}
