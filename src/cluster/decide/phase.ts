// The phase table. Pure.
import type { Phase } from '../../api/autoprovisioner.ts';
import type { Reason } from '../../api/reasons.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { Resolution } from '../../gates/resolve.ts';
import { gateRecord, uncoveredSource } from './drain-orders.ts';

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
  | 'run'
  /** Tokens and certificates go on; Karpenter's replicas and version stay as they are. */
  | 'hold'
  /** Karpenter stops; tokens and certificates go on. */
  | 'pause'
  | 'drain'
  | 'remove'
  | 'delete';

export interface Decision {
  action: Action;
  phase: Phase;
  /** Why the cluster is not Ready, where the phase itself is the cause. */
  because?: { reason: Reason; message: string };
}

export function decidePhase(situation: Situation): Decision {
  const { cluster, resolution, previous } = situation;
  const { gate, suspendedBy } = resolution;
  const decide = (action: Action, phase: Phase, reason: Reason, message: string): Decision => ({
    action: cluster.record ? action : 'none',
    phase,
    because: { reason, message },
  });

  // Another management cluster may have taken over, with a Karpenter of its own.
  if (cluster.abandoned)
    return decide('pause', 'Paused', 'ClusterNotFound', 'the cluster is gone, but was not deleted');
  // Migration deletes the old copy of a paused cluster, whose nodes live on: so this comes before deletion.
  if (cluster.pausedUntil !== undefined && (cluster.record ?? gate.enabled)) {
    return decide('hold', previous ?? 'Pending', 'PlatformPaused', 'the hosted cluster is paused');
  }
  if (cluster.deletedAt !== undefined) {
    return decide('delete', 'Deleting', 'Deleting', 'the hosted cluster is being deleted');
  }
  if (suspendedBy) return decide('pause', 'Paused', 'Suspended', `suspended by ${suspendedBy}`);
  if (cluster.record?.removing) {
    return decide('remove', previous ?? 'Paused', 'Removing', 'removing what the operator added');
  }
  if (gate.enabled && cluster.conflict)
    return decide('pause', 'Pending', 'Conflict', cluster.conflict.message);
  if (gate.enabled) return { action: 'run', phase: previous === 'Active' ? 'Active' : 'Pending' };
  return decideSwitchedOff(situation);
}

function decideSwitchedOff({ cluster, resolution, claims, previous }: Situation): Decision {
  const { source } = resolution.gate;
  const off = `the gate is off, by ${source}`;
  const decide = (action: Action, phase: Phase, reason: Reason, message: string): Decision => ({
    action,
    phase,
    because: { reason, message },
  });

  if (!cluster.record) return decide('none', 'Disabled', 'GateDisabled', off);
  if (claims === 'no') return decide('remove', 'Disabled', 'GateDisabled', off);
  if (claims === 'unknown') {
    const action = cluster.conflict ? 'pause' : 'hold';
    return decide(
      action,
      previous ?? 'Pending',
      'GuestUnreachable',
      `${off}; the guest's NodeClaims cannot be listed`,
    );
  }
  if (cluster.conflict) return decide('pause', 'Pending', 'Conflict', cluster.conflict.message);

  const isSetToFalse = source === 'override' || source.startsWith('policy/');
  const asksForDrain = isSetToFalse && resolution.settings.whenDisabled === 'Drain' && !resolution.invalid;
  if (!asksForDrain) return decide('pause', 'Paused', 'NodesRetained', `${off}; the nodes are kept`);
  const uncovered = uncoveredSource(gateRecord(cluster, resolution, previous), resolution);
  if (uncovered) {
    const cause = `${uncovered} wins only because a label changed or a stronger source went away`;
    return decide('pause', 'Paused', 'NodesRetained', `${off}; the nodes are kept, since ${cause}`);
  }
  return decide('drain', 'Draining', 'Draining', `${off}; the nodes are being drained`);
}
