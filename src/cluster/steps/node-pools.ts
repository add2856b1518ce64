// The condition NodePoolsReady: the guest has the NodePools that a policy gives it.
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Replacement } from '../../contracts/provider.ts';
import { keepPool, wantedPoolSpec, withDriftHeld } from '../../karpenter/kept-pools.ts';
import { isConflict } from '../../kube/client/errors.ts';
import { digest } from '../../util/digest.ts';
import { messageOf } from '../../util/errors.ts';
import { oneLine } from '../../util/text.ts';
import type { Context } from '../context.ts';

/** A pool that has left the policy stays as it is, since deleting it would end its nodes. */
export async function keepNodePools(context: Context, { isDue }: Replacement): Promise<void> {
  const { guest, runtime, provider, report } = context;
  const { nodePools = [] } = runtime.record.settings;
  if (!guest || guest.nodePools.failure || nodePools.length === 0) return;
  // A tenant's edit of such a pool is undone, so only the policy can have made its nodes drift.
  const drifted = isDue ? [] : guest.claims.values().filter(({ isPoolDrifted }) => isPoolDrifted);
  const held = new Set(drifted.map(({ poolName }) => poolName));
  for (const setting of nodePools) {
    const { name } = setting;
    const wanted = wantedPoolSpec(setting, provider.nodeClassKind);
    const spec = held.has(name) ? withDriftHeld(wanted) : wanted;
    const versionOf = (metadata?: { uid?: string; generation?: number | undefined }): string =>
      digest([spec, metadata?.uid, metadata?.generation]);
    if (runtime.keptPools.get(name) === versionOf(guest.nodePools.get(name)?.metadata)) continue;
    try {
      const { latest, checked } = await keepPool(guest.client, name, spec);
      guest.nodePools.accept(latest);
      runtime.keptPools.set(name, versionOf(checked));
      const { metadata } = guest.nodePools.get(name) ?? {};
      if (metadata && versionOf(metadata) !== versionOf(checked)) report.againIn(0);
    } catch (error) {
      const message = `NodePool ${name}: ${oneLine(messageOf(error))}`;
      const problem = isConflict(error)
        ? error
        : new ConditionError('NodePoolRefused', message, { retry: true });
      report.fail('NodePoolsReady', problem);
      // Without it, pods would get no node.
      if (!guest.nodePools.get(name)) report.fail('LaunchesAllowed', problem);
    }
  }
  report.succeed('NodePoolsReady');
}
