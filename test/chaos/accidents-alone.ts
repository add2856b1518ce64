// Accidents that last until the operator has shown what it still does, or does not do, in spite of them.
import * as z from 'zod';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { GROUP, KARPENTER } from '../../src/api/names.ts';
import { Identified, WholeObject } from '../../src/kube/objects/metadata.ts';
import { Crds, Csrs, Deployments, manifest } from '../../src/kube/objects/resources.ts';
import type { Instance } from '../../src/sandbox/stand-ins/aws/instances.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import { refuseCrdsInUpgrade, refuseNestedClass } from './accidents-guest.ts';
import { makeUnlistable } from './accidents-management.ts';
import { Violation, type Invariant } from './checker.ts';
import { staleClass } from './converge.ts';
import { whileOperatorIsDown } from './faults.ts';
import { askAsFormerHolder, registeredNode } from './requests.ts';
import { ON_AWS } from './stage.ts';
import { checkUntil, demand, enforce, enlist, otherAwsKind } from './staged.ts';
import type { StagedAccident, StagedContext } from './staged.ts';
import type { Subject } from './subject.ts';
import type { World } from './world.ts';

/** How long the operator is given to do something that it must not do. */
const TEMPTATION_MS = 3000;
/** A Lease lasts 15 s. */
const TAKEOVER_MS = 40_000;

const Images = z.object({
  spec: z.object({
    template: z.object({ spec: z.object({ containers: z.array(z.object({ image: z.string() })) }) }),
  }),
});

async function demandJoin(world: World, subject: Subject, invariant: Invariant): Promise<void> {
  const since = Date.now();
  await subject.demandNode();
  const { machines } = world.stage.sandbox;
  await demand(world, invariant, `${subject.kind}: no new node has joined`, () =>
    subject
      .running()
      .some(({ id, launchedAt }) => launchedAt >= since && machines.get(id)?.stage === 'joined'),
  );
}

function demandUnready(world: World): Promise<void> {
  const isUnready = async (): Promise<boolean> => !(await world.operator.isReady());
  return demand(world, 'readiness shows a failing watch', '/readyz answers 200', isUnready);
}

async function hasWantedImage({ management, platform, karpenterImage }: Subject): Promise<boolean> {
  const ref = { namespace: platform.controlPlaneNamespace, name: KARPENTER };
  const deployment = await management.get(Deployments, ref, Images);
  return deployment?.spec.template.spec.containers[0]?.image === karpenterImage;
}

async function nestedClassRefused({ world, subject, defer }: StagedContext): Promise<boolean> {
  const neighbour = await enlist(world, otherAwsKind(subject));
  const refusal = await refuseNestedClass(subject);
  defer(refusal.lift);
  const wasMet = await checkUntil(world, refusal.wasMet);
  await demandJoin(world, neighbour, 'no tenant holds up another');
  return wasMet;
}

async function crdsRefused({ world, subject, defer }: StagedContext): Promise<boolean> {
  const neighbour = await enlist(world, otherAwsKind(subject));
  const refusal = await refuseCrdsInUpgrade(subject);
  defer(refusal.lift);
  const wasMet = await checkUntil(world, refusal.wasMet);
  // The refusing cluster gets the first chance at the only upgrade slot.
  await checkUntil(world, () => hasWantedImage(subject), TEMPTATION_MS);
  await neighbour.upgradeKarpenter();
  const failure = `${neighbour.kind}: its Karpenter is not upgraded`;
  await demand(world, 'no tenant holds up another', failure, () => hasWantedImage(neighbour));
  return wasMet;
}

async function brokenUpgradeUnwatched({ world, subject, defer }: StagedContext): Promise<boolean> {
  const pair = [subject, await enlist(world, otherAwsKind(subject))];
  const lift = makeUnlistable(world, 'deployments');
  defer(lift);
  for (const each of pair) {
    world.stage.sandbox.workloads.brokenImages.add(`${each.provider.imageRepository}:broken`);
    defer(() => each.upgradeKarpenter());
    await each.upgradeKarpenter('broken');
  }
  const hasSpread = async (): Promise<boolean> =>
    (await Promise.all(pair.map(hasWantedImage))).every(Boolean);
  if (await checkUntil(world, hasSpread, TEMPTATION_MS))
    throw new Violation('a broken version reaches one cluster', 'two Deployments have the broken image');
  await demandUnready(world);
  return lift();
}

async function crdDeleted({ world, subject, defer }: StagedContext): Promise<boolean> {
  const { cluster } = world.stage.management;
  const ref = { name: `${Autoprovisioners.plural}.${GROUP}` };
  const { spec } = WholeObject.parse(await cluster.client.get(Crds, ref, z.unknown()));
  defer(() => cluster.apply([manifest(Crds, ref, { spec })]));
  await world.change(
    () => world.subjects.map((each) => Object.assign(each, { override: {}, mustDrain: false })),
    async () => {
      await cluster.client.delete(Crds, ref);
      await waitFor('the CRD to go', async () => !(await cluster.client.get(Crds, ref, Identified)));
    },
  );
  await demandUnready(world);

  const invariant = 'an outage stops only what needs it';
  await subject.platform.rotateTokens();
  await demand(world, invariant, 'a class lacks the new token', async () => !(await staleClass(subject)));
  await demandJoin(world, subject, invariant);
  await enforce(world, subject, { gate: true, suspend: true });
  const isStopped = (): boolean =>
    !world.stage.sandbox.workloads.isRunning(subject.platform.controlPlaneNamespace);
  await demand(world, invariant, 'a suspended Karpenter runs', isStopped);
  return true;
}

async function machineDeploymentsUnlistable({ world, subject, defer }: StagedContext): Promise<boolean> {
  const pair = [subject, await enlist(world, otherAwsKind(subject))];
  const lift = makeUnlistable(world, 'machinedeployments');
  defer(lift);
  await whileOperatorIsDown(world);
  for (const each of pair) await demandJoin(world, each, 'an outage stops only what needs it');
  await demandUnready(world);
  return lift();
}

/** A new machine gets the name of a node, and the older machine asks for a certificate under that name. */
async function formerHolderAsks({ world, subject, defer }: StagedContext): Promise<boolean> {
  const { cloud } = world.stage.sandbox;
  const older = registeredNode(subject);
  if (!older) return false;
  const launch = new Promise<Instance>((resolve) => {
    // Without userdata it does not boot, and so sends no requests of its own.
    cloud.prependOnceListener('launch', (instance) => {
      resolve(Object.assign(instance, { privateDnsName: older.nodeName, userData: undefined }));
    });
  });
  await subject.demandNode();
  const newer = await launch;
  const claim = await waitFor('its claim', () =>
    subject.claims.find(({ status }) => status.providerID?.includes(newer.id)),
  );
  defer(() => {
    newer.privateDnsName = '';
    return subject.deleteClaim(claim.metadata.name, 'registration timeout');
  });
  // The operator can only go by a record that it has been shown.
  const wasShown = await checkUntil(world, () =>
    cloud.calls.some(({ parameters }) => Object.values(parameters).includes(newer.id)),
  );
  const name = await askAsFormerHolder(subject, older);
  world.tally.saw('CSR forged', subject.kind);
  await checkUntil(world, () => false, TEMPTATION_MS).finally(() => subject.guest.delete(Csrs, { name }));
  return wasShown;
}

/** The holder cannot read Leases, so it learns nothing, and a replica that starts finds none. */
async function leaseDeletedUnseen({ world, subject, defer }: StagedContext): Promise<boolean> {
  const { operator, fleet } = world;
  const { cluster, proxy } = world.stage.management;
  const first = await operator.holder();
  defer(makeUnlistable(world, 'leases'));
  await operator.deleteLease();
  const replica = await operator.startReplica(fleet, cluster.server);
  defer(() => replica.stop());

  const isTaken = async (): Promise<boolean> => ![undefined, first].includes(await operator.holder());
  if (!(await checkUntil(world, isTaken, TAKEOVER_MS))) return false;
  const takenAt = Date.now();
  // Each replica that acts answers this with a write of the status.
  await world.setOverride(subject, { whenDisabled: 'Retain' });
  if (await checkUntil(world, () => proxy.lastWriteAt > takenAt, TEMPTATION_MS))
    throw new Violation('one replica writes at a time', 'the old holder wrote after another took the Lease');
  return true;
}

export const LONE_ACCIDENTS: Record<string, StagedAccident> = {
  'alone: nested class refused': { kinds: ON_AWS, run: nestedClassRefused },
  'alone: CRDs refused in an upgrade': { kinds: ON_AWS, run: crdsRefused },
  'alone: broken upgrade, Deployment watch fails': { kinds: ON_AWS, run: brokenUpgradeUnwatched },
  'alone: Autoprovisioner CRD deleted': { kinds: ['hypershift'], run: crdDeleted },
  'alone: MachineDeployments unlistable at a start': { kinds: ON_AWS, run: machineDeploymentsUnlistable },
  'alone: CSR of a machine that had the name': { kinds: ON_AWS, run: formerHolderAsks },
  'alone: Lease deleted as a replica starts': { kinds: ON_AWS, run: leaseDeletedUnseen },
};
