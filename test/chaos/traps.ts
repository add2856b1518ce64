// Actions and faults in an order that is dangerous, and that chance alone would seldom bring about.
import { LATE_BY_MS } from './faults.ts';
import { allowTime, whileLiving, type StepType } from './step.ts';

export const TRAPS: Record<string, StepType> = {
  'trap: Drain retracted unseen': whileLiving(4, async ({ world, subject, reserve }) => {
    const name = `${subject.namespace}-retracted`;
    if (!reserve(name)) return false;
    const policy = { namespaces: [subject.namespace], priority: 30 };
    await world.setOverride(subject, { gate: true });
    await world.setPolicy(name, { ...policy, whenDisabled: 'Drain' });
    await world.lull();
    const lift = world.stage.management.proxy.impose({ kind: 'lag', resource: 'autoprovisionpolicies' });
    await world.setPolicy(name, { ...policy, whenDisabled: 'Retain' });
    await world.setOverride(subject, { gate: false });
    await world.lull();
    return async () => {
      if (subject.deletedAt === undefined) await world.setOverride(subject, { gate: true });
      await world.deletePolicy(name);
      return lift();
    };
  }),
  'trap: paused and deleted unseen': whileLiving(1, async ({ world, subject, reserve }) => {
    if (!reserve(`${subject.kind} pause`)) return false;
    const lift = world.stage.management.proxy.impose({
      kind: 'lag',
      resource: subject.platform.resource.plural,
    });
    await world.setPaused(subject, true);
    await world.deleteCluster(subject);
    await world.lull();
    return async () => {
      await world.setPaused(subject, false);
      return lift();
    };
  }),
  'trap: deleted as it launches': whileLiving(1, async ({ world, subject }) => {
    const { cloud } = world.stage.sandbox;
    const { visibilityDelayMs } = cloud;
    const before = subject.provider.machines().length;
    cloud.visibilityDelayMs = LATE_BY_MS;
    await subject.addPod('default');
    const hasLaunched = await allowTime(2000, () => subject.provider.machines().length > before);
    cloud.visibilityDelayMs = visibilityDelayMs;
    await world.deleteCluster(subject);
    return hasLaunched;
  }),
};
