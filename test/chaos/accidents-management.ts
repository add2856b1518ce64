// Accidents on the management cluster, among the other steps of a seed.
import { ANNOTATIONS } from '../../src/api/names.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { whileOperatorIsDown } from './faults.ts';
import { whileLiving, type StepType } from './step.ts';
import type { Subject } from './subject.ts';
import type { World } from './world.ts';

/** Returns what ends the failure, and tells whether the operator met it. */
export function makeUnlistable({ stage }: World, resource: string): () => boolean {
  return stage.management.proxy.impose({ kind: 'unlistable', resource });
}

/** Resolves to whether there was a record to lose. */
export async function loseRecord({ management, platform }: Subject): Promise<boolean> {
  const holder = await management.get(...platform.recordHolder, WholeObject);
  const patch = { metadata: { annotations: { [ANNOTATIONS.record]: null } } };
  await ignoring([404], management.patch(...platform.recordHolder, patch));
  return holder?.metadata.annotations[ANNOTATIONS.record] !== undefined;
}

export const MANAGEMENT_ACCIDENTS: Record<string, StepType> = {
  'accident: Deployment watch fails': {
    weight: 2,
    followedBy: ['upgrade of Karpenter', 'suspend by policy'],
    run: ({ world }) => makeUnlistable(world, 'deployments'),
  },
  'accident: MachineDeployments unlistable at a start': {
    weight: 1,
    followedBy: ['launch', 'token rotation'],
    async run({ world, reserve }) {
      if (!reserve('operator')) return false;
      const lift = makeUnlistable(world, 'machinedeployments');
      await whileOperatorIsDown(world);
      return lift;
    },
  },
  'accident: record lost': whileLiving(2, ({ subject }) => loseRecord(subject)),
  'accident: Lease deleted': {
    weight: 1,
    async run({ world: { operator }, reserve }) {
      if (!reserve('Lease')) return false;
      const wasLeading = operator.isLeading;
      await operator.deleteLease();
      return wasLeading;
    },
  },
};
