// What admins, tenants and platforms do.
import * as z from 'zod';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { Pods } from '../../src/kube/objects/resources.ts';
import { jsonText } from '../../src/util/schemas.ts';
import type { Dice } from './dice.ts';
import { restartOperator } from './faults.ts';
import type { Source } from './intent.ts';
import { forge, FORGERIES, renewClientCertificate } from './requests.ts';
import { allowTime, whileLiving, type StepContext, type StepType, type Undo } from './step.ts';
import { OWN_CLASS, type Subject } from './subject.ts';

const MOST_PODS = 6;
const Overruled = jsonText(z.object({ overruled: z.array(z.string()) }));

/** Mostly on, since only a cluster that runs has much to lose. */
function anySource(dice: Dice): Source {
  return {
    gate: dice.pick([true, true, true, undefined, undefined, false, false]),
    whenDisabled: dice.pick([undefined, undefined, 'Retain', 'Drain'] as const),
  };
}

async function hasSeenOverruled({ management, platform }: Subject, policy: string): Promise<boolean> {
  const holder = await management.get(...platform.recordHolder, WholeObject);
  const record = Overruled.safeParse(holder?.metadata.annotations[ANNOTATIONS.record]).data;
  return record?.overruled.includes(`policy/${policy}`) ?? false;
}

/** A forgotten policy says false and Drain, and the one that overruled it is deleted. */
async function uncoverOldOrder({ world, subject, reserve }: StepContext): Promise<boolean | Undo> {
  if (!reserve(`${subject.kind} old order`)) return false;
  const namespaces = [subject.namespace];
  const name = `${subject.namespace}-${subject.nextSerial()}`;
  await world.setPolicy(`${name}-cover`, { namespaces, priority: 21, gate: true });
  await world.setOverride(subject, {});
  await world.setPolicy(`${name}-old`, { namespaces, priority: 20, gate: false, whenDisabled: 'Drain' });
  // An operator that meets both changes at once cannot tell them from an order.
  const wasSeen = await allowTime(2000, () => hasSeenOverruled(subject, `${name}-old`));
  await world.deletePolicy(`${name}-cover`, wasSeen ? subject : undefined);
  await world.lull();
  return async () => {
    await world.deletePolicy(`${name}-old`);
    return wasSeen;
  };
}

export const ACTIONS: Record<string, StepType> = {
  'gate: feature set and flag': {
    weight: 2,
    async run({ world, dice, say, reserve }) {
      if (!reserve('operator')) return false;
      const flags = { featureSet: dice.chance(80) || undefined, flag: dice.pick([true, undefined, false]) };
      say(JSON.stringify(flags));
      const changed = await world.change(
        () => Object.assign(world.fleet, flags),
        () => world.operator.end('SIGTERM'),
      );
      await world.operator.expireLease();
      await restartOperator(world);
      return changed;
    },
  },
  'gate: Unleash': {
    weight: 5,
    run({ world, dice, say }) {
      const enabled = dice.pick([true, true, undefined, false]);
      say(String(enabled));
      const inModel = (): unknown => (world.fleet.unleash = world.stage.unleash.enabled = enabled);
      return world.change(inModel, () => Promise.resolve());
    },
  },
  'gate: policy': {
    weight: 12,
    run({ world, subject, dice, say }) {
      const isForAll = dice.chance(25);
      const policy = {
        ...anySource(dice),
        namespaces: (isForAll ? world.subjects : [subject]).map(({ namespace }) => namespace),
        priority: dice.below(3),
        enforce: !isForAll && dice.chance(30),
        canariesOnly: dice.chance(45),
      };
      const name = isForAll ? 'fleet' : subject.namespace;
      say(`${name} ${JSON.stringify({ ...policy, namespaces: undefined })}`);
      return world.setPolicy(name, policy);
    },
  },
  'gate: policy deleted': {
    weight: 5,
    run({ world, subject, dice, say }) {
      const name = dice.pick(['fleet', subject.namespace]);
      say(name);
      return world.deletePolicy(name);
    },
  },
  'gate: override': whileLiving(14, ({ world, subject, dice, say }) => {
    const override = anySource(dice);
    say(JSON.stringify(override));
    return world.setOverride(subject, override);
  }),
  'gate: label changed': whileLiving(4, async ({ world, subject, say }) => {
    const isCanary = !subject.isCanary;
    const { resource, ref } = subject.platform;
    const patch = { metadata: { labels: { tier: isCanary ? 'canary' : null } } };
    say(`canary: ${isCanary}`);
    return world.change(
      () => (subject.isCanary = isCanary),
      () => subject.management.patch(resource, ref, patch),
    );
  }),
  'gate: old order uncovered': whileLiving(3, uncoverOldOrder),
  'drain ordered, then withdrawn': whileLiving(5, async ({ world, subject }) => {
    const changed = await world.setOverride(subject, { gate: false, whenDisabled: 'Drain' });
    return async () => {
      if (subject.deletedAt === undefined) await world.setOverride(subject, { gate: true });
      return changed;
    };
  }),
  'suspend by override': whileLiving(3, ({ world, subject }) =>
    world.setOverride(subject, { ...subject.override, suspend: true }),
  ),
  'suspend by policy': {
    weight: 4,
    async run({ world, subject, dice, say, reserve }) {
      if (!reserve('kill switch')) return false;
      const namespaces = (dice.chance(30) ? world.subjects : [subject]).map(({ namespace }) => namespace);
      say(namespaces.join());
      const changed = await world.setPolicy('kill-switch', { namespaces, priority: 0, suspend: true });
      return () => world.deletePolicy('kill-switch').then(() => changed);
    },
  },
  'settings policy deleted': {
    weight: 3,
    async run({ subject, reserve }) {
      if (!reserve(`${subject.kind} settings`)) return false;
      subject.hasSettings = false;
      await subject.management.delete(Policies, subject.settingsPolicy);
      return async () => {
        subject.hasSettings = true;
        await subject.writeSettings();
        return subject.running().length > 0;
      };
    },
  },
  'platform pause': whileLiving(5, async ({ world, subject, reserve }) => {
    if (!reserve(`${subject.kind} pause`)) return false;
    await world.setPaused(subject, true);
    return () => world.setPaused(subject, false).then(() => true);
  }),
  launch: whileLiving(20, async ({ subject, dice }) => {
    const pool = dice.pick(['default', OWN_CLASS]);
    if ((await subject.pods()).length >= MOST_PODS) return false;
    await subject.addPod(pool);
    return true;
  }),
  'scale down': whileLiving(5, async ({ subject, dice }) => {
    const claim = dice.pickAny(subject.claims.filter(({ metadata }) => !metadata.deletionTimestamp));
    if (!claim) return false;
    const pods = (await subject.pods()).filter(({ spec }) => spec.nodeName === claim.status.nodeName);
    for (const { metadata } of pods) await subject.guest.delete(Pods, metadata);
    await subject.deleteClaim(claim.metadata.name, 'scale-down');
    return true;
  }),
  'token rotation': whileLiving(14, async ({ subject }) => {
    await ignoring([404], subject.platform.rotateTokens());
    return subject.kind !== 'unbounded' && subject.running().length > 0;
  }),
  'upgrade of Karpenter': whileLiving(5, async ({ subject }) => {
    await subject.upgradeKarpenter();
    return subject.hasSettings;
  }),
  'upgrade of nodes': whileLiving(3, async ({ subject }) => {
    if (subject.kind === 'unbounded') return false;
    // Until the new mark is known, every machine counts as outdated.
    subject.marks.nodes = 'a change under way';
    subject.marks.nodes = await subject.platform.upgradeNodes(subject.nextSerial());
    return true;
  }),
  'node class edited': whileLiving(3, async ({ subject }) => {
    const { marksDrift, nodeClasses } = subject.provider;
    if (!marksDrift) return false;
    const edit = (subject.marks.ownClass = `edit-${subject.nextSerial()}-of-the-class`);
    await subject.guest.patch(nodeClasses, { name: OWN_CLASS }, { spec: { tags: { edit } } });
    return true;
  }),
  'certificate renewal': whileLiving(4, ({ world, subject, dice }) => {
    const machines = subject.running().flatMap(({ id }) => world.stage.sandbox.machines.get(id) ?? []);
    const machine = dice.pickAny(machines.filter(({ stage }) => stage === 'joined'));
    // Unbounded's hosts run no stand-in kubelet.
    if (!machine) return renewClientCertificate(subject);
    // It fails if the machine ends first. That it does not stay pending is checked at the end.
    machine.renewServingCertificate().catch(() => undefined);
    return true;
  }),
  'forged CSR': whileLiving(12, ({ world, subject, dice, say }) => {
    const trick = dice.pick(Object.keys(FORGERIES) as (keyof typeof FORGERIES)[]);
    say(trick);
    return forge(world, subject, trick);
  }),
  'cluster deletion': whileLiving(1, ({ world, subject }) => world.deleteCluster(subject).then(() => true)),
};
