// The condition MachinesTagged: running machines have the cluster's current tags. Nothing else depends on it.
import type { MachineTags } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Context } from '../context.ts';

export async function tagMachines(context: Context, byClass: MachineTags | undefined): Promise<void> {
  const { runtime, provider, cluster, report } = context;
  const { cloud } = runtime.cloudAccess(provider, cluster);
  // CloudReady already tells of a cloud that cannot be used at all.
  if (!byClass || byClass.size === 0 || !cloud.keepTags || cloud.failure) return;
  const { againAt, problem } = await cloud.keepTags(byClass);
  report.againAt(againAt);
  if (!problem) {
    report.succeed('MachinesTagged');
    return;
  }
  const message = `running machines keep their old tags, and new ones get the current tags: ${problem.message}`;
  report.fail('MachinesTagged', new ConditionError(problem.reason, message));
}
