import { ConditionError } from '../../contracts/condition-error.ts';
import { hasCode } from '../../kube/client/errors.ts';
import type { Manifest, Resource } from '../../kube/objects/resources.ts';
import type { Applier } from '../../kube/runtime/apply.ts';
import { digest } from '../../util/digest.ts';
import { messageOf } from '../../util/errors.ts';

/** A pool's name becomes a label value. */
const MAX_NAME_LENGTH = 63;

/** Until Karpenter has given the node its own labels and taints, no pod may land on it. */
export const UNREGISTERED_TAINT = {
  key: 'karpenter.sh/unregistered',
  value: 'true',
  effect: 'NoExecute',
} as const;

/** `<cluster>-autoprovision`, then the parts that are not empty. */
export function poolName(cluster: string, ...parts: string[]): string {
  const suffix = `-${['autoprovision', ...parts].filter(Boolean).join('-')}`;
  if (cluster.length + suffix.length <= MAX_NAME_LENGTH) return cluster + suffix;
  const distinct = digest(cluster, 6);
  return cluster.slice(0, MAX_NAME_LENGTH - suffix.length - distinct.length) + distinct + suffix;
}

/** Applies an object in a namespace that others write to as well. */
export async function ensureShimObject(
  applier: Applier,
  object: Manifest,
  { exclusive = false } = {},
): Promise<void> {
  const what = `${object.kind} ${object.metadata.name}`;
  try {
    await applier.ensure(object, {
      exclusive,
      beforeUpdate(live) {
        // Taking over somebody's pool would scale it to zero.
        if (!applier.isOurs(live))
          throw new ConditionError('ShimNameTaken', `${what} exists and is not ours`, { retry: true });
      },
    });
  } catch (error) {
    if (!hasCode(error, 400, 422)) throw error;
    throw new ConditionError('ShimInvalid', `${what} is refused: ${messageOf(error)}`, { retry: true });
  }
}

export function ownerReference({ apiVersion, kind }: Resource, owner: { name: string; uid: string }): object {
  return { apiVersion, kind, name: owner.name, uid: owner.uid };
}
