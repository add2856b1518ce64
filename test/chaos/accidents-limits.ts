// A cluster gets a limit and is asked for more, while the operator is killed.
import { Policies } from '../../src/api/policy.ts';
import { manifest, Pods } from '../../src/kube/objects/resources.ts';
import { restartOperator } from './faults.ts';
import { checkUntil, demand, type StagedContext } from './staged.ts';
import type { Subject } from './subject.ts';
import type { World } from './world.ts';

/** How long a machine is given to join when it must not. */
const TEMPTATION_MS = 3000;

/** Allows one node more than there is. From when the status shows it, the checker holds the cluster to it. */
async function limitNodes(world: World, subject: Subject): Promise<() => Promise<void>> {
  const nodes = subject.running().length + 1;
  const ref = { name: `${subject.namespace}-limit` };
  const spec = { namespaces: [subject.namespace], limits: { nodes } };
  subject.claimsBeforeLimit = new Set(subject.claims.map(({ metadata }) => metadata.name));
  await subject.management.apply(manifest(Policies, ref, { spec }));
  const isInForce = async (): Promise<boolean> =>
    (await subject.provisioner())?.status?.limits?.nodes === nodes;
  await demand(world, 'every cluster converges', `${subject.kind}: the limit is not in force`, isInForce);
  subject.nodeLimit = nodes;
  return async () => {
    subject.nodeLimit = Infinity;
    await subject.management.delete(Policies, ref);
  };
}

export async function demandPastLimit({ world, subject, defer }: StagedContext): Promise<boolean> {
  defer(await limitNodes(world, subject));
  for (let round = 0; round < 2; round += 1) await subject.demandNode();
  await subject.addPod('default');
  await world.lull();
  await world.operator.end('SIGKILL');
  await world.operator.expireLease();
  await restartOperator(world);
  const isFull = (): boolean =>
    subject.claims.filter(({ status }) => status.nodeName).length === subject.nodeLimit;
  await demand(world, 'every cluster converges', `${subject.kind}: the limit is not used up`, isFull);
  await checkUntil(world, () => false, TEMPTATION_MS);
  for (const { metadata, spec } of await subject.pods())
    if (!spec.nodeName) await subject.guest.delete(Pods, metadata);
  return true;
}
