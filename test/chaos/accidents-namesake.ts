// Accidents in which a cluster goes without the operator's leave, and another takes its name.
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { ShimMachinePools } from '../../src/api/shim-pool.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { Identified, WholeObject } from '../../src/kube/objects/metadata.ts';
import { Namespaces, type Ref, type Resource } from '../../src/kube/objects/resources.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import { ControlPlanes, KubeadmConfigs, MachinePools } from '../../src/sandbox/stand-ins/cluster-api/api.ts';
import { HostedNodePools } from '../../src/sandbox/stand-ins/hypershift/api.ts';
import { hostedCluster, withDefaults } from '../../src/sandbox/stand-ins/hypershift/cluster-objects.ts';
import { startScheduler } from '../../src/sandbox/stand-ins/scheduler.ts';
import { converge } from './converge.ts';
import { whileOperatorIsDown } from './faults.ts';
import { checkUntil, enlist, otherAwsKind, type StagedAccident, type StagedContext } from './staged.ts';
import type { Subject } from './subject.ts';

/** Takes the finalizers off after the deletion, when no controller can put one back. */
async function removeByForce({ management }: Subject, resource: Resource, ref: Ref): Promise<void> {
  await management.delete(resource, ref);
  await ignoring([404], management.patch(resource, ref, { metadata: { finalizers: null } }));
}

/** Removes the cluster's object, and all objects of these kinds that are beside it. */
async function removeWith(subject: Subject, kinds: Resource[]): Promise<void> {
  const { management, platform, namespace } = subject;
  await removeByForce(subject, platform.resource, platform.ref);
  for (const kind of [...kinds, Autoprovisioners]) {
    for (const { metadata } of await management.list(kind, Identified, { namespace }))
      await removeByForce(subject, kind, metadata);
  }
}

async function removeHostedCluster(subject: Subject): Promise<void> {
  const { management, platform } = subject;
  const namespace = { name: platform.controlPlaneNamespace };
  await removeWith(subject, [HostedNodePools]);
  await removeByForce(subject, ...platform.finalizerHolder);
  await management.delete(Namespaces, namespace);
  await waitFor(
    'its namespace to go',
    async () => !(await management.get(Namespaces, namespace, Identified)),
  );
}

/** It borrows the guest of a cluster that is gone, so its infraID, endpoint and CA are its own. */
async function addNamesake({ world, subject, defer }: StagedContext): Promise<void> {
  const { guests, sandbox } = world.stage;
  const site = guests[otherAwsKind(subject)];
  await world.add({ kind: subject.kind, namespace: subject.namespace, site });
  if (subject.kind !== 'hypershift') return;
  // A Cluster API guest has a scheduler only for as long as it has a Cluster.
  const scheduler = startScheduler(site.cluster.client, (message) => sandbox.problems.add(message));
  defer(() => scheduler.stop());
}

/** The namesake must get nodes of its own, and its deletion must end those and no others. */
async function useAndDeleteNamesake({ world, subject }: StagedContext): Promise<boolean> {
  await world.deleteCluster(await enlist(world, subject.kind));
  await converge(world);
  return true;
}

/** Only the HostedCluster is forced, so its control plane still has the record when the namesake arrives. */
async function namesakeOverControlPlane({ world, subject, defer }: StagedContext): Promise<boolean> {
  const { management, platform, site } = subject;
  defer(site.proxy.shut());
  subject.remains = { machines: [] };
  await whileOperatorIsDown(world, async () => {
    await world.deleteCluster(subject);
    await waitFor('its control plane to be deleted', async () => {
      return (await management.get(...platform.finalizerHolder, WholeObject))?.metadata.deletionTimestamp;
    });
    await removeByForce(subject, platform.resource, platform.ref);
    const settings = withDefaults({ ...platform.ref, infraID: `${platform.infraID}-next` });
    await management.create(hostedCluster(settings, `https://oidc.sandbox.invalid/${settings.infraID}`));
  });
  defer(() => management.delete(platform.resource, platform.ref));
  await converge(world);
  return true;
}

async function forcedAfterDeletionBegan(context: StagedContext): Promise<boolean> {
  const { world, subject, defer } = context;
  defer(subject.site.proxy.shut());
  subject.remains = { machines: [] };
  await world.deleteCluster(subject);
  await checkUntil(world, async () => (await subject.provisioner())?.status?.phase === 'Deleting');
  await world.lull();
  await whileOperatorIsDown(world, async () => {
    await removeHostedCluster(subject);
    await addNamesake(context);
  });
  return useAndDeleteNamesake(context);
}

/** The operator cannot tell this from a move, so it need only report the machines. */
async function forcedUnseen(context: StagedContext): Promise<boolean> {
  const { world, subject, defer } = context;
  defer(subject.site.proxy.shut());
  subject.remains = { machines: subject.running().map(({ id }) => id) };
  await whileOperatorIsDown(world, async () => {
    await world.deleteCluster(subject, () => removeHostedCluster(subject));
    await addNamesake(context);
  });
  return useAndDeleteNamesake(context);
}

/** As `clusterctl move` does. The pause never ends here, so nothing permits the end of any of its machines. */
async function moved(context: StagedContext): Promise<boolean> {
  const { world, subject } = context;
  subject.remains = { machines: subject.running().map(({ id }) => id) };
  await world.setPaused(subject, true);
  await world.lull();
  await world.deleteCluster(subject, () =>
    removeWith(subject, [MachinePools, KubeadmConfigs, ShimMachinePools, ControlPlanes]),
  );
  await world.lull();
  await whileOperatorIsDown(world, () => addNamesake(context));
  return useAndDeleteNamesake(context);
}

export const NAMESAKE_ENDINGS: Record<string, StagedAccident> = {
  'ending: moved, namesake deleted': { kinds: ['cluster-api'], run: moved },
  'ending: forced, namesake over its control plane': { kinds: ['hypershift'], run: namesakeOverControlPlane },
  'ending: forced once deleting, namesake': { kinds: ['hypershift'], run: forcedAfterDeletionBegan },
  'ending: forced unseen, namesake': { kinds: ['hypershift'], run: forcedUnseen },
};
