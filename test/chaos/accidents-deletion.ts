// Accidents that take away something that a deletion needs, just before the cluster is deleted.
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { FINALIZER, KARPENTER } from '../../src/api/names.ts';
import { Identified, WholeObject } from '../../src/kube/objects/metadata.ts';
import { keyOf, Namespaces, Secrets } from '../../src/kube/objects/resources.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import { loseRecord } from './accidents-management.ts';
import { converge } from './converge.ts';
import { whileOperatorIsDown } from './faults.ts';
import { checkUntil, enforce, type StagedAccident, type StagedContext } from './staged.ts';
import type { Remains, Subject } from './subject.ts';
import type { World } from './world.ts';

/** How long an operator that has just started is given to put its finalizer back. */
const REGAIN_MS = 20_000;

/** By default, every machine must end. */
async function deleteAndJudge(
  world: World,
  subject: Subject,
  remains: Remains = { machines: [] },
): Promise<boolean> {
  const hasMachines = subject.running().length > 0;
  subject.remains = remains;
  await world.deleteCluster(subject);
  await converge(world);
  return hasMachines;
}

async function release({ stage }: World, { platform }: Subject): Promise<void> {
  const { code, stdout, stderr } = await stage.sandbox.cli(['release', keyOf(platform.ref)]);
  if (code !== 0) throw new Error(`release failed: ${stdout}${stderr}`);
}

/** If the finalizer does not come back, the deletion that follows shows what that costs. */
async function allowFinalizerBack(world: World, { management, platform }: Subject): Promise<void> {
  const isHeld = async (): Promise<boolean> => {
    const { metadata } = (await management.get(...platform.finalizerHolder, WholeObject)) ?? {};
    return metadata?.finalizers.includes(FINALIZER) === true && !metadata.deletionTimestamp;
  };
  await checkUntil(world, isHeld, REGAIN_MS);
}

async function hasTokens({ management, platform }: Subject): Promise<boolean> {
  const ref = { namespace: platform.controlPlaneNamespace, name: KARPENTER };
  return (await management.get(Secrets, ref, Identified)) !== undefined;
}

async function deleteControlPlaneNamespace(subject: Subject): Promise<void> {
  await subject.management.delete(Namespaces, { name: subject.platform.controlPlaneNamespace });
  await waitFor("Karpenter's tokens to go with it", async () => !(await hasTokens(subject)));
}

/** The gate is still on, so the operator makes a new record. The guest goes down before Karpenter could start. */
async function released({ world, subject, defer }: StagedContext): Promise<boolean> {
  const restoreRole = subject.provider.revokeCredentials?.();
  await whileOperatorIsDown(world, () => release(world, subject));
  await allowFinalizerBack(world, subject);
  await checkUntil(world, () => hasTokens(subject), REGAIN_MS);
  defer(subject.site.proxy.shut());
  restoreRole?.();
  return deleteAndJudge(world, subject);
}

async function recordLost({ world, subject, defer }: StagedContext): Promise<boolean> {
  defer(subject.site.proxy.shut());
  await whileOperatorIsDown(world, () => loseRecord(subject));
  return deleteAndJudge(world, subject);
}

async function namespaceDeleted({ world, subject, defer }: StagedContext): Promise<boolean> {
  defer(subject.site.proxy.shut());
  subject.remains = { machines: [] };
  await whileOperatorIsDown(world, () =>
    world.deleteCluster(subject, async () => {
      await deleteControlPlaneNamespace(subject);
      await subject.management.delete(subject.platform.resource, subject.platform.ref);
    }),
  );
  await converge(world);
  return true;
}

async function homeDeletedUnderPause({ world, subject }: StagedContext): Promise<boolean> {
  await world.setPaused(subject, true);
  await whileOperatorIsDown(world, () => deleteControlPlaneNamespace(subject));
  subject.remains = { machines: [] };
  await world.deleteCluster(subject);
  await world.lull();
  await world.check();
  await world.setPaused(subject, false);
  await converge(world);
  return true;
}

/** The backup has none of the operator's objects, and an order to drain that is older than every node. */
async function restored({ world, subject }: StagedContext): Promise<boolean> {
  await whileOperatorIsDown(world, async () => {
    // Cut off from the guest, `release` removes just what is on the management cluster.
    await release(world, subject).finally(subject.site.proxy.shut());
    await subject.management.delete(Autoprovisioners, subject.platform.ref);
    await enforce(world, subject, { gate: false, whenDisabled: 'Drain' }, true);
  });
  await allowFinalizerBack(world, subject);
  await world.lull();
  await world.check();
  return deleteAndJudge(world, subject);
}

async function machineDoesNotEnd({ world, subject, defer }: StagedContext): Promise<boolean> {
  const { cloud } = world.stage.sandbox;
  const machines = subject
    .running()
    .map(({ id }) => id)
    .slice(0, 1);
  const terminate = cloud.terminate.bind(cloud);
  cloud.terminate = (id) => {
    if (!machines.includes(id)) terminate(id);
  };
  defer(() => (cloud.terminate = terminate));
  await whileOperatorIsDown(world);
  return deleteAndJudge(world, subject, { machines, mustBeNamed: true });
}

export const DELETION_ENDINGS: Record<string, StagedAccident> = {
  'ending: released, guest down': { kinds: ['hypershift', 'cluster-api'], run: released },
  'ending: record lost, guest down': { kinds: ['hypershift', 'azure', 'cluster-api'], run: recordLost },
  'ending: control plane namespace deleted': { kinds: ['hypershift', 'cluster-api'], run: namespaceDeleted },
  'ending: home namespace deleted under a pause': {
    kinds: ['cluster-api', 'azure'],
    run: homeDeletedUnderPause,
  },
  'ending: restored to before the gate was on': { kinds: ['hypershift', 'cluster-api'], run: restored },
  'ending: a machine does not end': { kinds: ['hypershift', 'cluster-api'], run: machineDoesNotEnd },
};
