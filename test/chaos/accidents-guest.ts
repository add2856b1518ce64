// Accidents that a tenant causes in its guest, among the other steps of a seed.
import * as z from 'zod';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { Metadata } from '../../src/kube/objects/metadata.ts';
import { Crds, manifest, Nodes, pathOf } from '../../src/kube/objects/resources.ts';
import { NodeClasses } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { jsonText } from '../../src/util/schemas.ts';
import { patchAsOperator, refuseUpdates, type Refusal } from './refusal.ts';
import { ON_AWS, OWN_NODE } from './stage.ts';
import { allowTime, whileLiving, type StepType } from './step.ts';
import { OWN_CLASS, type Subject } from './subject.ts';
import type { World } from './world.ts';

const DEPTH = 5000;
const NESTED_JSON = `${'{"a":'.repeat(DEPTH)}0${'}'.repeat(DEPTH)}`;
/** A search for an Ignition config that backtracks needs seconds for these 4 KB. */
const SLOW_MESSAGE = '{'.repeat(1500) + 'ignition'.repeat(300);
/** One would page an admin for nothing, and the other would never. */
const FORGED_EXPIRIES = [Date.UTC(2001), Date.UTC(2999)];

const Annotation = jsonText(z.looseObject({}));
const OwnClass = z.object({
  metadata: Metadata,
  spec: z.object({ blockDeviceMappings: z.array(z.looseObject({ rootVolume: z.boolean().optional() })) }),
});
type OwnClass = z.infer<typeof OwnClass>;

/** The guest refuses class updates, and gets a class that the operator has to update. */
export async function refuseNestedClass(subject: Subject): Promise<Refusal> {
  const { guest } = subject;
  const refusal = await refuseUpdates(subject, {
    resource: NodeClasses,
    sample: OWN_CLASS,
    message: SLOW_MESSAGE,
  });
  const ref = { name: `nested-${subject.nextSerial()}` };
  const spec = { amiFamily: 'AL2023' };
  // The operator takes amiFamily out of this annotation, so its refused request carries the rest.
  const lastApplied = JSON.stringify({ metadata: { annotations: { notes: NESTED_JSON } }, spec });
  const annotations = { 'kubectl.kubernetes.io/last-applied-configuration': lastApplied };
  await guest.create(manifest(NodeClasses, { ...ref, annotations }, { spec }));
  return {
    ...refusal,
    async lift() {
      await guest.delete(NodeClasses, ref);
      await ignoring([404], guest.patch(NodeClasses, ref, { metadata: { finalizers: null } }));
      await refusal.lift();
    },
  };
}

/** The guest refuses updates of CRDs while one of ours needs one, and its Karpenter is upgraded. */
export async function refuseCrdsInUpgrade(subject: Subject): Promise<Refusal> {
  const name = 'nodepools.karpenter.sh';
  const refusal = await refuseUpdates(subject, { resource: Crds, sample: name, message: 'CRDs are frozen' });
  await subject.guest.patch(
    Crds,
    { name },
    { metadata: { annotations: { [ANNOTATIONS.applied]: 'edited' } } },
  );
  await subject.upgradeKarpenter();
  return refusal;
}

function undoOf({ wasMet, lift }: Refusal): () => Promise<boolean> {
  return () => lift().then(wasMet);
}

function ownClassOf({ guest }: Subject): Promise<OwnClass | undefined> {
  return guest.get(NodeClasses, { name: OWN_CLASS }, OwnClass);
}

function annotationOf(nodeClass: OwnClass | undefined, name: string): Record<string, unknown> | undefined {
  return Annotation.safeParse(nodeClass?.metadata.annotations[name]).data;
}

function setTainted(world: World, subject: Subject, isTainted: boolean): Promise<boolean> {
  const taints = isTainted ? [{ key: 'dedicated', effect: 'NoSchedule' }] : null;
  return world.change(
    () => (subject.isOwnNodeTainted = isTainted),
    () => subject.guest.patch(Nodes, { name: OWN_NODE }, { spec: { taints } }),
  );
}

/** For steps that edit an EC2NodeClass. If their cluster is gone, the one that takes its place may have none. */
export function onAws(weight: number, run: StepType['run']): StepType {
  const step = whileLiving(weight, (context) => ON_AWS.includes(context.subject.kind) && run(context));
  return { ...step, kinds: ON_AWS };
}

export const GUEST_ACCIDENTS: Record<string, StepType> = {
  'accident: nested class refused': {
    ...onAws(2, async ({ subject, reserve }) => {
      return reserve(`${subject.kind} refusal`) && undoOf(await refuseNestedClass(subject));
    }),
    followedBy: ['token rotation', 'SIGKILL'],
  },
  'accident: CRDs refused in an upgrade': whileLiving(1, async ({ subject, reserve }) => {
    return reserve(`${subject.kind} refusal`) && undoOf(await refuseCrdsInUpgrade(subject));
  }),
  'accident: token expiry edited': onAws(2, async ({ subject, dice }) => {
    const tokenExpiresAt = dice.pick(FORGED_EXPIRIES);
    subject.forgedExpiries.add(tokenExpiresAt);
    // The status gives the earliest expiry, so a late one shows only if every class has it.
    const edits = (await subject.guest.list(NodeClasses, z.object({ metadata: Metadata }))).map(
      ({ metadata }) => {
        const injected = Annotation.safeParse(metadata.annotations[ANNOTATIONS.injected]).data;
        const annotations = { [ANNOTATIONS.injected]: JSON.stringify({ ...injected, tokenExpiresAt }) };
        const patch = { metadata: { resourceVersion: metadata.resourceVersion, annotations } };
        const path = pathOf(NodeClasses, metadata);
        return Promise.resolve(injected && ignoring([404, 409, 422], patchAsOperator(subject, path, patch)));
      },
    );
    return (await Promise.all(edits)).some(Boolean);
  }),
  'accident: harmless edit in a rotation': onAws(2, async ({ subject, dice, say }) => {
    const isReordered = dice.chance(50);
    say(isReordered ? 'disks reordered' : 'rootVolume: false');
    await subject.platform.rotateTokens();
    const isRotating = await allowTime(2000, async () =>
      Boolean(annotationOf(await ownClassOf(subject), ANNOTATIONS.rotation)?.pending),
    );
    const disks = (await ownClassOf(subject))?.spec.blockDeviceMappings;
    const blockDeviceMappings = isReordered
      ? disks?.toReversed()
      : disks?.map((disk) => ({ ...disk, rootVolume: disk.rootVolume === false ? undefined : false }));
    await subject.guest.patch(NodeClasses, { name: OWN_CLASS }, { spec: { blockDeviceMappings } });
    return isRotating;
  }),
  'accident: other node tainted in a drain': whileLiving(
    3,
    async ({ world, subject, dice, say, reserve }) => {
      if (!reserve(`${subject.kind} taint`)) return false;
      const isTaintedFirst = dice.chance(70);
      say(isTaintedFirst ? 'before the order' : 'after the order');
      if (isTaintedFirst) await setTainted(world, subject, true);
      await world.setOverride(subject, { gate: false, whenDisabled: 'Drain' });
      if (!isTaintedFirst) await setTainted(world, subject, true);
      const tookEffect = world.wishOf(subject).drain && subject.claims.length > 0;
      return async () => {
        if (subject.deletedAt === undefined) await world.setOverride(subject, { gate: true });
        await setTainted(world, subject, false);
        return tookEffect;
      };
    },
  ),
};
