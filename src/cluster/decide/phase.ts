// What a pass does with a cluster, and the phase that the cluster is in afterwards. Pure.
import type { Phase } from '../../api/autoprovisioner.ts';
import type { Reason } from '../../api/reasons.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { Resolution } from '../../gates/resolve.ts';
import { gateRecord, accidentalWinner } from './drain-orders.ts';

/** Whether the guest has NodeClaims. */
export type HasClaims = 'yes' | 'no' | 'unknown';

export interface Situation {
  cluster: Pick<HostedCluster, 'deletedAt' | 'pausedUntil' | 'conflict' | 'record' | 'labels' | 'abandoned'>;
  resolution: Resolution;
  claims: HasClaims;
  previous: Phase | undefined;
}

export type Action =
  /** Nothing of ours is there, and nothing is to be added. */
  | 'none'
  /** Karpenter runs. */
  | 'run'
  /** Tokens are still renewed and certificates approved. Karpenter's replicas and version stay as they are. */
  | 'hold'
  /** Karpenter stops. Tokens are still renewed and certificates approved. */
  | 'pause'
  /** Karpenter may only end nodes, and the operator has it end them all. */
  | 'drain'
  /** The gate is off and no node is left, so the operator takes away what it added. */
  | 'remove'
  /** The cluster is being deleted, and its machines are ended first. */
  | 'delete';

export interface Decision {
  action: Action;
  /** Why the cluster is not Ready, for every action but `run`. */
  because?: { reason: Reason; message: string };
}

export function decideAction(situation: Situation): Decision {
  const { cluster, resolution } = situation;
  const { gate, suspendedBy } = resolution;
  const decide = (action: Action, reason: Reason, message: string): Decision => ({
    action: cluster.record ? action : 'none',
    because: { reason, message },
  });

  // Another management cluster may have taken over, with a Karpenter of its own.
  if (cluster.abandoned)
    return decide('pause', 'ClusterNotFound', 'the cluster is gone, but was not deleted');
  // Migration deletes the old copy of a paused cluster, whose nodes live on: so this comes before deletion.
  if (cluster.pausedUntil !== undefined && (cluster.record ?? gate.enabled)) {
    return decide('hold', 'PlatformPaused', 'the hosted cluster is paused');
  }
  if (cluster.deletedAt !== undefined) {
    return decide('delete', 'Deleting', 'the hosted cluster is being deleted');
  }
  if (suspendedBy) return decide('pause', 'Suspended', `suspended by ${suspendedBy}`);
  if (cluster.record?.removing) {
    return decide('remove', 'Removing', 'removing what the operator added');
  }
  if (gate.enabled && cluster.conflict) return decide('pause', 'Conflict', cluster.conflict.message);
  if (gate.enabled && cluster.record?.bypass)
    return decide('pause', 'GateBypassed', cluster.record.bypass.message);
  if (gate.enabled) return { action: 'run' };
  return decideSwitchedOff(situation);
}

function decideSwitchedOff({ cluster, resolution, claims, previous }: Situation): Decision {
  const { source } = resolution.gate;
  const off = `the gate is off, by ${source}`;
  const decide = (action: Action, reason: Reason, message: string): Decision => ({
    action,
    because: { reason, message },
  });

  if (!cluster.record) return decide('none', 'GateDisabled', off);
  if (claims === 'no') return decide('remove', 'GateDisabled', off);
  if (claims === 'unknown') {
    const action = cluster.conflict ? 'pause' : 'hold';
    return decide(action, 'GuestUnreachable', `${off}; the guest's NodeClaims cannot be listed`);
  }
  if (cluster.conflict) return decide('pause', 'Conflict', cluster.conflict.message);

  const isSetToFalse = source === 'override' || source.startsWith('policy/');
  const asksForDrain = isSetToFalse && resolution.settings.whenDisabled === 'Drain' && !resolution.invalid;
  if (!asksForDrain) return decide('pause', 'NodesRetained', `${off}; the nodes are kept`);
  const accidental = accidentalWinner(gateRecord(cluster, resolution, previous), resolution);
  if (accidental) {
    const cause = `${accidental} wins only because a label changed or a stronger source went away`;
    return decide('pause', 'NodesRetained', `${off}; the nodes are kept, since ${cause}`);
  }
  return decide('drain', 'Draining', `${off}; the nodes are being drained`);
}

/** How far the steps of a pass got. */
export interface Progress {
  /** Karpenter had no replicas, or was stopped, before this pass could start it. */
  wasKarpenterStopped?: boolean;
  /** All that the operator added is gone. */
  isRemoved?: boolean;
}

export interface PassResult {
  decision: Decision;
  /** Absent if the pass failed, or ended before its steps. */
  progress?: Progress;
}

/** For any other reason, the phase stays as it was. */
const PHASES: Partial<Record<Reason, Phase>> = {
  GateDisabled: 'Disabled',
  Conflict: 'Pending',
  Suspended: 'Paused',
  GateBypassed: 'Paused',
  NodesRetained: 'Paused',
  ClusterNotFound: 'Paused',
  Draining: 'Draining',
  Deleting: 'Deleting',
};

export function decidePhase(
  { decision, progress }: PassResult,
  previous: Phase | undefined,
  isReady = false,
): Phase {
  const { action, because } = decision;
  if (isReady) return 'Active';
  // A cluster that has been Active stays so through a failure, for as long as its Karpenter runs.
  if (!because) return previous === 'Active' && !progress?.wasKarpenterStopped ? 'Active' : 'Pending';
  if (action === 'remove' && !progress?.isRemoved) return 'Paused';
  return PHASES[because.reason] ?? previous ?? (action === 'remove' ? 'Paused' : 'Pending');
}

/** The phase once the action has been carried out without a failure. */
export function expectedPhase(decision: Decision, previous: Phase | undefined): Phase {
  return decidePhase({ decision, progress: { isRemoved: true } }, previous);
}
