// The end of a seed: accidents that are staged one at a time, and the deletion of every cluster.
import { LONE_ACCIDENTS } from './accidents-alone.ts';
import { DELETION_ENDINGS } from './accidents-deletion.ts';
import { STAGED_LAUNCH_ACCIDENTS } from './accidents-launch.ts';
import { demandPastLimit } from './accidents-limits.ts';
import { NAMESAKE_ENDINGS } from './accidents-namesake.ts';
import { changeOutsideWindow } from './accidents-windows.ts';
import { converge } from './converge.ts';
import { KINDS, ON_AWS, type Kind } from './stage.ts';
import { enlist, playStaged, type StagedAccident } from './staged.ts';
import type { World } from './world.ts';

const ENDINGS = { ...DELETION_ENDINGS, ...NAMESAKE_ENDINGS };
const LIMIT_ACCIDENTS = { 'alone: demand past a limit': { kinds: [...KINDS], run: demandPastLimit } };
const WINDOW_ACCIDENTS = {
  'alone: a change outside the window': { kinds: ON_AWS, run: changeOutsideWindow },
};
export const STAGED_ACCIDENTS = {
  ...STAGED_LAUNCH_ACCIDENTS,
  ...LIMIT_ACCIDENTS,
  ...WINDOW_ACCIDENTS,
  ...LONE_ACCIDENTS,
  ...ENDINGS,
};

/** Most endings wait it out once or twice. Each restarts the operator, which then has this timeout. */
const ENDING_TIMEOUT_MS = 4000;

interface Planned {
  name: string;
  kind: Kind;
  run: StagedAccident['run'];
}

/** Seeds take the accidents in turn, not by chance, so that a few seeds cover them all. */
function planOf(table: Record<string, StagedAccident>, turn: number, only: string[] | undefined): Planned[] {
  const entries = Object.entries(table);
  const round = only ? turn : Math.floor(turn / entries.length);
  return entries
    .filter(([name], index) => (only ? only.includes(name) : index === turn % entries.length))
    .map(([name, { kinds, run }]) => ({ name, kind: kinds[round % kinds.length] ?? 'hypershift', run }));
}

/** With `only`, it stages each accident that is named there. Throws a Violation. */
export async function playFinale(world: World, seed: number, only: string[] | undefined): Promise<void> {
  for (const table of [STAGED_LAUNCH_ACCIDENTS, LIMIT_ACCIDENTS, WINDOW_ACCIDENTS])
    for (const accident of planOf(table, seed - 1, only)) await stage(world, accident);
  // Even seeds are slower as it is, since their deletions wait for a timeout.
  const lone = only || seed % 2 === 1 ? planOf(LONE_ACCIDENTS, Math.floor(seed / 2), only) : [];
  for (const accident of lone) await stage(world, accident);

  const endings = planOf(ENDINGS, seed - 1, only);
  world.note('the remaining clusters are deleted');
  for (const subject of world.living)
    if (subject.kind !== endings[0]?.kind) await world.deleteCluster(subject);
  await converge(world);
  world.operator.deletionTimeoutMs = ENDING_TIMEOUT_MS;
  for (const ending of endings) await stage(world, ending);
}

async function stage(world: World, { name, kind, run }: Planned): Promise<void> {
  world.note(`${name} [${kind}]`);
  const subject = await enlist(world, kind);
  world.tally.step(name, await playStaged(world, subject, run));
  world.note(`    end of ${name}`);
  await converge(world);
}
