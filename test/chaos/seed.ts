// One seed: which steps it takes, and in what order, follows from the seed alone.
import { GUEST_ACCIDENTS } from './accidents-guest.ts';
import { LAUNCH_ACCIDENTS } from './accidents-launch.ts';
import { MANAGEMENT_ACCIDENTS } from './accidents-management.ts';
import { ACTIONS } from './actions.ts';
import { converge, proveNodesJoin } from './converge.ts';
import { Dice } from './dice.ts';
import { FAULTS } from './faults.ts';
import { playFinale, STAGED_ACCIDENTS } from './finale.ts';
import { KINDS, type Kind } from './stage.ts';
import type { Undo } from './step.ts';
import { OWN_CLASS } from './subject.ts';
import { TRAPS } from './traps.ts';
import type { World } from './world.ts';

/** The steps that can keep the operator from seeing a change, or from acting on it. */
const HINDRANCES = { ...FAULTS, ...TRAPS, ...MANAGEMENT_ACCIDENTS };
const STEP_TYPES = { ...ACTIONS, ...HINDRANCES, ...GUEST_ACCIDENTS, ...LAUNCH_ACCIDENTS };
export const STEP_NAMES = Object.keys({ ...STEP_TYPES, ...STAGED_ACCIDENTS });

export interface SeedOptions {
  seed: number;
  /** The number of steps that are drawn at random. */
  steps: number;
  /** The names of the only steps to take, apart from those that follow them. */
  only?: string[] | undefined;
}

interface PlannedStep {
  name: string;
  kind: Kind;
  /** If it is of those that last: for how many further steps. */
  lasts: number;
  /** Whether the next step comes at once, with no time for the operator to react. */
  isHasty: boolean;
}

interface Lasting {
  name: string;
  endsAfter: number;
  reserved: string[];
  undo: Undo;
}

function planOf({ seed, steps, only = STEP_NAMES }: SeedOptions): PlannedStep[] {
  const dice = new Dice(seed, 'plan');
  const names = Object.entries(STEP_TYPES)
    .filter(([name]) => only.includes(name))
    .flatMap(([name, { weight }]) => Array<string>(weight).fill(name));
  let kind = dice.pick(KINDS);
  let followers: string[] | undefined;
  return Array.from({ length: names.length > 0 ? steps : 0 }, () => {
    // Steps come in runs on one cluster, so that a fault meets the work that it can spoil.
    if (!followers && dice.chance(15)) kind = dice.pick(KINDS);
    const name = dice.pick(followers ?? names);
    const { kinds, followedBy } = STEP_TYPES[name] ?? {};
    if (kinds && !kinds.includes(kind)) kind = dice.pick(kinds);
    followers = followedBy;
    return { name, kind, lasts: 1 + dice.below(8), isHasty: dice.chance(25) };
  });
}

/** Half of the seeds have so short a timeout that the operator ends machines itself. */
export function deletionTimeoutOf(seed: number): number {
  return seed % 2 === 0 ? 10_000 : 600_000;
}

/** Gives each cluster two nodes. */
export async function populate(world: World): Promise<void> {
  for (const subject of world.subjects) {
    for (const pool of ['default', OWN_CLASS]) await subject.addPod(pool);
  }
  await converge(world);
}

/** Throws a Violation. */
export async function playSeed(world: World, options: SeedOptions): Promise<void> {
  const { seed, only } = options;
  const lasting = new Set<Lasting>();
  const endSteps = async (upTo: number): Promise<void> => {
    for (const step of lasting) {
      if (step.endsAfter > upTo) continue;
      lasting.delete(step);
      world.note(`    end of ${step.name}`);
      world.tally.step(step.name, await step.undo());
    }
    const isHindered = [...lasting].some(({ name }) => name in HINDRANCES);
    if (!isHindered) world.faultsEndAt = Math.min(world.faultsEndAt, Date.now());
  };

  await populate(world);
  try {
    for (const [index, step] of planOf(options).entries()) {
      if (step.name in HINDRANCES) world.faultsEndAt = Infinity;
      const begun = await take(world, step, new Dice(seed, index), [...lasting]);
      if (begun) lasting.add({ ...begun, name: step.name, endsAfter: index + step.lasts });
      if (!step.isHasty) await world.lull();
      await world.check();
      await endSteps(index);
    }
  } finally {
    await endSteps(Infinity);
  }

  world.note('the faults have stopped');
  await converge(world);
  for (const subject of world.living) {
    world.tally.saw(`converged as ${(await subject.provisioner())?.status?.phase}`, subject.kind);
  }
  world.note('new nodes must join');
  await proveNodesJoin(world);
  await playFinale(world, seed, only);
}

async function take(
  world: World,
  { name, kind }: PlannedStep,
  dice: Dice,
  lasting: Lasting[],
): Promise<Pick<Lasting, 'reserved' | 'undo'> | undefined> {
  // The steps of a cluster that is gone would be wasted, but a deletion must meet faults too.
  const aimedAt = world.subjects.find((subject) => subject.kind === kind);
  const heir = world.living[0];
  const subject = heir && aimedAt?.deletedAt !== undefined && !(name in FAULTS) ? heir : aimedAt;
  const type = STEP_TYPES[name];
  if (!subject || !type) throw new Error(`cannot take step "${name}" on ${kind}`);

  const reserved: string[] = [];
  const reserve = (thing: string): boolean =>
    !lasting.some((step) => step.reserved.includes(thing)) && Boolean(reserved.push(thing));
  world.note(`${name} [${subject.kind}]`);
  const say = (detail: string): void => world.note(`    ${detail}`);
  const result = await type.run({ world, subject, dice, say, reserve });
  if (typeof result === 'function') return { reserved, undo: result };
  world.tally.step(name, result);
  return undefined;
}
