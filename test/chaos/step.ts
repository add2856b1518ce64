import { waitFor } from '../../src/sandbox/servers/wait.ts';
import type { Dice } from './dice.ts';
import type { Kind } from './stage.ts';
import type { Subject } from './subject.ts';
import type { World } from './world.ts';

export interface StepContext {
  world: World;
  /** The cluster that the step is aimed at. */
  subject: Subject;
  dice: Dice;
  /** Adds the choices that were made to the history. */
  say: (detail: string) => void;
  /** False if another step that has not ended yet is using the thing. */
  reserve: (thing: string) => boolean;
}

/** Ends what a step began, and tells whether it took effect. */
export type Undo = () => boolean | Promise<boolean>;

export interface StepType {
  /** How often it is chosen, relative to the others. */
  weight: number;
  /** For a step that only some clusters can meet: it is aimed at one of these. */
  kinds?: Kind[];
  /** For a fault that most work does not meet: the steps, one of which comes next, whose work does. */
  followedBy?: string[];
  /** Resolves to whether it took effect, or else to what ends it a few steps later. */
  run: (context: StepContext) => boolean | Undo | Promise<boolean | Undo>;
}

/** Waits for what usually happens, but that a fault may prevent. */
export async function allowTime(ms: number, condition: () => boolean | Promise<boolean>): Promise<boolean> {
  return waitFor('a step', condition, { timeoutMs: ms, intervalMs: 100 }).catch(() => false);
}

/** For steps that mean nothing to a cluster that is being deleted. */
export function whileLiving(weight: number, run: StepType['run']): StepType {
  return { weight, run: (context) => context.subject.deletedAt === undefined && run(context) };
}
