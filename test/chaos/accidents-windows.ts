// The platform changes what the nodes run outside a maintenance window, while the operator is killed.
import * as z from 'zod';
import { Policies } from '../../src/api/policy.ts';
import { manifest } from '../../src/kube/objects/resources.ts';
import { CLOSED_WINDOW } from '../support/rollouts.ts';
import { converge } from './converge.ts';
import { restartOperator } from './faults.ts';
import { checkUntil, demand, type StagedContext } from './staged.ts';

/** How long a node is given to drift when it must not. */
const TEMPTATION_MS = 3000;

const SeenPolicy = z.object({ status: z.unknown().optional() });

export async function changeOutsideWindow({ world, subject, defer }: StagedContext): Promise<boolean> {
  await subject.demandNode();
  await converge(world);
  const ref = { name: `${subject.namespace}-window` };
  const spec = { namespaces: [subject.namespace], nodes: { maintenanceWindows: [CLOSED_WINDOW] } };
  await subject.management.apply(manifest(Policies, ref, { spec }));
  defer(() => {
    subject.heldByWindow.clear();
    return subject.management.delete(Policies, ref);
  });
  const isSeen = async (): Promise<boolean> =>
    (await subject.management.get(Policies, ref, SeenPolicy))?.status !== undefined;
  await demand(world, 'every cluster converges', `${subject.kind}: the window is not in force`, isSeen);
  for (const machine of subject.running())
    if (!subject.isOutdated(machine)) subject.heldByWindow.add(machine.id);

  subject.marks.nodes = 'a change under way';
  subject.marks.nodes = await subject.platform.upgradeNodes(subject.nextSerial());
  await world.lull();
  await world.operator.end('SIGKILL');
  await world.operator.expireLease();
  await restartOperator(world);
  const isWaiting = async (): Promise<boolean> =>
    (await subject.provisioner())?.status?.rollout?.reason === 'OutsideWindow';
  await demand(world, 'every cluster converges', `${subject.kind}: no rollout waits`, isWaiting);
  await checkUntil(world, () => false, TEMPTATION_MS);
  return true;
}
