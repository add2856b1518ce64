import { findCondition, isTrue } from '../../../kube/objects/metadata.ts';
import { condition, withConditions } from '../loop.ts';
import { NodePools, type Core, type NodePool } from './api.ts';

/** As upstream does, this computes Ready only when the pool or the readiness of its class has changed. */
export async function reconcilePool({ loop }: Core, pool: NodePool, isClassReady: boolean): Promise<void> {
  const { metadata, status } = pool;
  const classReady = condition(
    'NodeClassReady',
    isClassReady,
    isClassReady ? 'NodeClassReady' : 'NodeClassNotReady',
  );
  const stored = findCondition(status.conditions, classReady.type);
  if (stored?.status === classReady.status && stored.observedGeneration === metadata.generation) return;
  const ready = condition('Ready', isClassReady, isClassReady ? 'Ready' : 'UnhealthyDependents');
  const conditions = withConditions(status.conditions, [classReady, ready], metadata.generation);
  await loop.setStatus(NodePools, pool, { conditions });
}

/** Karpenter plans with every pool that is Ready, even one whose claims the API server refuses. */
export function usablePools({ pools }: Core): NodePool[] {
  return pools
    .values()
    .filter(({ metadata, status }) => !metadata.deletionTimestamp && isTrue(status.conditions, 'Ready'));
}
