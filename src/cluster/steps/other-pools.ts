// The condition OtherPoolsFit.
import { ConditionError } from '../../contracts/condition-error.ts';
import { someOf } from '../../util/text.ts';
import type { Context } from '../context.ts';

/** It matters only once the guest has a NodePool of Karpenter's. */
export function reportOtherPools({ cluster, runtime, guest, report, action }: Context): void {
  if (action !== 'run' || !guest?.nodePools.size) return;
  const { otherPools = [] } = cluster;
  const { config = [], profiles = {} } = runtime.record.settings.nodes ?? {};
  const offered = [config, ...Object.values(profiles).map((profile) => profile.config)]
    .flat()
    .map(({ name }) => name);
  const lacked = [...new Set(otherPools.flatMap((pool) => pool.config))].filter(
    (name) => !offered.includes(name),
  );
  const autoscaled = otherPools.filter(({ isAutoscaled }) => isAutoscaled).map(({ name }) => name);
  const differs = `the cluster's own pools have machine config that Karpenter's nodes lack (${someOf(lacked)})`;
  const overlaps = `cluster-autoscaler grows ${someOf(autoscaled)} for the same pending pods that Karpenter launches for`;
  if (lacked.length > 0) {
    const message = autoscaled.length > 0 ? `${differs}, and ${overlaps}` : differs;
    report.fail('OtherPoolsFit', new ConditionError('MachineConfigDiffers', message));
  } else if (autoscaled.length > 0) {
    report.fail('OtherPoolsFit', new ConditionError('AutoscalerOverlap', overlaps));
  }
}
