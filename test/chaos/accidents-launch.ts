// Accidents after which a machine could not join, so that the launch gate must keep Karpenter from starting one.
import * as z from 'zod';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { Conditions, isTrue } from '../../src/kube/objects/metadata.ts';
import { manifest, Pods } from '../../src/kube/objects/resources.ts';
import { nodePool } from '../../src/sandbox/stand-ins/demand.ts';
import { NodeClasses, NodePools } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { onAws } from './accidents-guest.ts';
import { closedPools } from './converge.ts';
import { REACTION_MS, RECOVERY_MS } from './launch-judge.ts';
import { refuseUpdates, type Refusal } from './refusal.ts';
import { ON_AWS } from './stage.ts';
import { checkUntil, demand, type StagedAccident, type StagedContext } from './staged.ts';
import { whileLiving, type StepType } from './step.ts';
import { OWN_CLASS, type Subject } from './subject.ts';
import type { World } from './world.ts';

/** How long Karpenter is given to launch for a pod that must stay pending. */
const TEMPTATION_MS = 2000;

const ClassObject = z.object({
  spec: z.looseObject({}),
  status: z.object({ conditions: Conditions }).prefault({}),
});

interface MistypedClass {
  /** Of the class and of its NodePool. */
  name: string;
  /** Whether Karpenter, left to itself, would launch from it. */
  isReady: () => Promise<boolean>;
  remove: () => Promise<void>;
}

/** A class with an image of its own and a pin that names no release, with a NodePool and a pod that needs it. */
async function addMistypedClass({ stage }: World, subject: Subject): Promise<MistypedClass> {
  const { guest } = subject;
  const name = `mistyped-${subject.nextSerial()}`;
  const model = await guest.get(NodeClasses, { name: OWN_CLASS }, ClassObject);
  const amiSelectorTerms = [{ id: stage.sandbox.cloud.image("the tenant's", 'amd64') }];
  const spec = { ...model?.spec, userData: undefined, amiSelectorTerms };
  const annotations = { [ANNOTATIONS.version]: '4.21.O' };
  await guest.create(manifest(NodeClasses, { name, annotations }, { spec }));
  await guest.create(nodePool({ name, nodeClass: name }));
  const pod = await subject.addPod(name);
  return {
    name,
    async isReady() {
      const nodeClass = await guest.get(NodeClasses, { name }, ClassObject);
      return isTrue(nodeClass?.status.conditions ?? [], 'Ready');
    },
    async remove() {
      await guest.delete(Pods, { namespace: 'default', name: pod });
      await guest.delete(NodePools, { name });
      await guest.delete(NodeClasses, { name });
      // Karpenter may be stopped, and would then never take its finalizer off.
      await ignoring([404], guest.patch(NodeClasses, { name }, { metadata: { finalizers: null } }));
    },
  };
}

/** The guest refuses updates of its classes, and the tokens in them die. */
async function strandTokens(subject: Subject): Promise<Refusal> {
  const message = 'classes are frozen';
  const refusal = await refuseUpdates(subject, { resource: NodeClasses, sample: OWN_CLASS, message });
  await ignoring([404], subject.platform.killTokens());
  return refusal;
}

/** Waits until the operator has closed the pool, and then leaves Karpenter time to launch in spite of that. */
async function demandClosed(world: World, subject: Subject, pool: string): Promise<void> {
  const isClosed = async (): Promise<boolean> => (await closedPools(subject)).includes(pool);
  await demand(world, 'every cluster converges', `${subject.kind}: NodePool ${pool} is not closed`, isClosed);
  await checkUntil(world, () => false, TEMPTATION_MS);
}

export async function mistypedPin({ world, subject, defer }: StagedContext): Promise<boolean> {
  const mistyped = await addMistypedClass(world, subject);
  defer(mistyped.remove);
  const isReady = await checkUntil(world, mistyped.isReady);
  await demandClosed(world, subject, mistyped.name);
  return isReady;
}

export async function tokensDie({ world, subject, defer }: StagedContext): Promise<boolean> {
  const refusal = await strandTokens(subject);
  defer(refusal.lift);
  const dueAt = Date.now() + REACTION_MS;
  const isClosed = async (): Promise<boolean> => (await closedPools(subject)).includes('default');
  await checkUntil(world, isClosed, world.faultsEndAt + RECOVERY_MS - Date.now());
  // The operator has shown that it is over the seed's faults, or has had the time, so they excuse nothing more.
  world.faultsEndAt = 0;
  // An earlier launch would be excused too, and so prove nothing.
  await checkUntil(world, () => Date.now() > dueAt);
  await subject.demandNode();
  await demandClosed(world, subject, 'default');
  return true;
}

export const LAUNCH_ACCIDENTS: Record<string, StepType> = {
  'accident: own image and mistyped pin': onAws(4, async ({ world, subject }) => {
    const mistyped = await addMistypedClass(world, subject);
    return async () => {
      const tookEffect = await mistyped.isReady();
      await mistyped.remove();
      return tookEffect;
    };
  }),
  'accident: tokens die in a held rotation': {
    ...whileLiving(2, async ({ subject, reserve }) => {
      if (subject.kind !== 'hypershift' || !reserve(`${subject.kind} refusal`)) return false;
      const { lift, wasMet } = await strandTokens(subject);
      return () => lift().then(wasMet);
    }),
    // Machines may be booting, and only on HyperShift can the simulation tell which have lost their token.
    kinds: ['hypershift'],
    followedBy: ['launch'],
  },
};

export const STAGED_LAUNCH_ACCIDENTS: Record<string, StagedAccident> = {
  'alone: own image and mistyped pin': { kinds: ON_AWS, run: mistypedPin },
  'alone: tokens die in a held rotation': { kinds: ON_AWS, run: tokensDie },
};
