// The fault simulation. docs/resilience.md describes it.
import { writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError } from 'commander';
import { log } from '../../src/util/log.ts';
import { shutDown } from '../../src/sandbox/servers/processes.ts';
import { Violation } from './checker.ts';
import { converge } from './converge.ts';
import { buildMutants, MUTANTS, type Mutant } from './mutants.ts';
import { deletionTimeoutOf, playSeed, populate, STEP_NAMES } from './seed.ts';
import { KINDS, startStage, type Stage } from './stage.ts';
import { Tally } from './tally.ts';
import { World } from './world.ts';

interface Options {
  seeds?: number[];
  steps: number;
  only?: string[];
  full?: boolean;
  mutants?: boolean;
  jobs: number;
}

/** Resolves to whether it passed. */
type Job = (stage: Stage) => Promise<boolean>;

const SHORT_SEEDS = [1, 2];
const FULL_SEEDS = range(1, 20);

function range(first: number, last: number): number[] {
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}

function wholeNumber(text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number above zero.');
}

function seedList(text: string): number[] {
  const seeds = text.split(',').flatMap((part) => {
    const [first = '', last = first] = part.split('-');
    return range(wholeNumber(first), wholeNumber(last));
  });
  if (seeds.length === 0) throw new InvalidArgumentError('Give a range with its lower end first.');
  return [...new Set(seeds)];
}

function stepNames(text: string, earlier: string[] = []): string[] {
  const names = STEP_NAMES.filter((name) => name.includes(text));
  if (names.length > 0) return [...new Set([...earlier, ...names])];
  throw new InvalidArgumentError(`No step has that in its name. They are:\n  ${STEP_NAMES.join('\n  ')}`);
}

/** Prints the failure, and keeps what helps to explain it. */
function report(name: string, world: World, error: unknown): void {
  const file = join(tmpdir(), `autoprovision-chaos-${name}.log`);
  const { problems, machines } = world.stage.sandbox;
  writeFileSync(file, [...world.history, ...problems, ...machines.stuck(), world.operator.log].join('\n'));
  console.log(error instanceof Violation ? error.message : error);
  console.log(
    `  after:\n${world.history.slice(-12).join('\n')}\n  every step, and the operator's log: ${file}`,
  );
}

function seedJob(seed: number, { steps, only }: Options, tally: Tally): Job {
  return async (stage) => {
    const name = `seed-${seed}`;
    const world = new World(stage, tally, { deletionTimeoutMs: deletionTimeoutOf(seed) });
    const startedAt = Date.now();
    try {
      await world.open(name, KINDS);
      await playSeed(world, { seed, steps, only });
      console.log(`seed ${seed}: no violation (${Math.round((Date.now() - startedAt) / 1000)} s)`);
      return true;
    } catch (error) {
      const flags = [
        `--seeds=${seed}`,
        `--steps=${steps}`,
        ...(only ?? []).map((step) => `--only="${step}"`),
      ];
      console.log(`seed ${seed} FAILED. Replay: npm run test:chaos -- ${flags.join(' ')}`);
      report(name, world, error);
      return false;
    } finally {
      await world.close();
    }
  };
}

function mutantJob(mutant: Mutant, binary: string): Job {
  return async (stage) => {
    const name = `mutant-${MUTANTS.indexOf(mutant)}`;
    const world = new World(stage, new Tally(), {
      deletionTimeoutMs: 600_000,
      binary,
      env: { MUTANT: mutant.fault },
    });
    let isProvoked = false;
    try {
      await world.open(name, ['hypershift']);
      await populate(world);
      isProvoked = true;
      for (const subject of world.subjects) await mutant.provoke(world, subject);
      await converge(world);
      throw new Error('no invariant was violated');
    } catch (error) {
      const isCaught = isProvoked && error instanceof Violation && error.invariant === mutant.invariant;
      console.log(`mutant, ${mutant.fault}: ${isCaught ? `caught by "${mutant.invariant}"` : 'NOT CAUGHT'}`);
      if (!isCaught) report(name, world, error);
      return isCaught;
    } finally {
      await world.close();
    }
  };
}

/** Resolves to the number of jobs that failed. */
async function work(jobs: Job[], stages: number): Promise<number> {
  let failures = 0;
  const worker = async (): Promise<void> => {
    const stage = await startStage();
    for (let job = jobs.shift(); job; job = jobs.shift()) if (!(await job(stage))) failures += 1;
    await stage.close();
  };
  await Promise.all(range(1, Math.min(stages, jobs.length)).map(worker));
  return failures;
}

async function main(options: Options): Promise<boolean> {
  const seeds = options.seeds ?? (options.full ? FULL_SEEDS : options.mutants ? [] : SHORT_SEEDS);
  const tally = new Tally(options.only ?? STEP_NAMES);
  const jobs = seeds.map((seed) => seedJob(seed, options, tally));
  if (options.mutants ?? !(options.seeds ?? options.only)) {
    const binary = await buildMutants();
    jobs.push(...MUTANTS.map((mutant) => mutantJob(mutant, binary)));
  }

  const failures = await work(jobs, options.jobs);
  if (seeds.length > 0) console.log(`\n${tally.tables(KINDS)}\n`);
  console.log(
    `${tally.steps} steps over ${seeds.length} seeds in ${Math.round(process.uptime())} s; ${failures} failed`,
  );
  const idle = options.full ? tally.idle() : [];
  if (idle.length > 0) console.log(`These steps never took effect: ${idle.join(', ')}`);
  return failures === 0 && idle.length === 0;
}

const options = new Command('npm run test:chaos --')
  .description('With no option: two seeds, and the operators that are broken on purpose.')
  .option('--seeds <list>', 'only these, such as 7 or 1-5,9', seedList)
  .option('--steps <n>', 'in each seed', wholeNumber, 100)
  .option('--only <text>', 'only the steps with this in their name; may be repeated', stepNames)
  .option('--full', '20 seeds; fails too if a kind of step never takes effect')
  .option('--mutants', 'only the broken operators, or those as well as --seeds')
  .option('--jobs <n>', 'seeds at once, each on API servers of its own', wholeNumber, 1)
  .parse()
  .opts<Options>();

log.level = 'silent';
const passed = await main(options).finally(shutDown);
process.exit(passed ? 0 : 1);
