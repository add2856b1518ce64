// Clusters come and go under one operator process. It fails unless heap, sockets, timers and series stay flat.
import { setTimeout as sleep } from 'node:timers/promises';
import { Command } from 'commander';
import pMap from 'p-map';
import * as z from 'zod';
import { Sandbox } from '../../../src/sandbox/sandbox.ts';
import { shutDown } from '../../../src/sandbox/servers/processes.ts';
import { markdownTable, note, rounded } from '../results.ts';
import { Lives } from './lives.ts';
import { MIN_ROUNDS, rises, Sampler, TOLERANCE, type Sample } from './samples.ts';

const LIGHT_CLUSTERS = 12;
const PASSING_MACHINES = 20;
const PROVIDERS = ['aws', 'azure', 'unbounded'] as const;
/** Lets idle connections close and short timers fire before a sample. */
const REST_MS = 10_000;
const FIELDS = ['heapMiB', 'sockets', 'timers', 'series'] as const;

const program = new Command('npm run test:soak --')
  .option('--minutes <minutes>', `for how long new rounds begin; there are at least ${MIN_ROUNDS}`, '30')
  .parse();
const flags = z.object({ minutes: z.coerce.number().positive() }).safeParse(program.opts());
const { minutes } = flags.success ? flags.data : program.error(z.prettifyError(flags.error));

const sandbox = await Sandbox.start();
const lives = await Lives.prepare(sandbox);
const sampler = new Sampler();
const operator = await sandbox.startOperator({
  env: { ...lives.azure.operatorEnv, NODE_OPTIONS: `--import=${new URL('probe.js', import.meta.url).href}` },
  onOutput: sampler.onOutput,
});

const samples: Sample[] = [];
try {
  const resident = await lives.addLight('resident');
  const deadline = Date.now() + minutes * 60_000;
  // No name is used twice, so that whatever is kept by name shows.
  for (let round = 0; round < MIN_ROUNDS || Date.now() < deadline; round += 1) {
    const names = Array.from({ length: LIGHT_CLUSTERS }, (_, index) => `r${round}-${index}`);
    await Promise.all([
      lives.churnMachines(resident, PASSING_MACHINES),
      pMap(names, (name) => lives.lightLife(name), { concurrency: 6 }),
      lives.hyperShiftLife(`r${round}`),
      ...PROVIDERS.map((provider) => lives.clusterApiLife(`r${round}-${provider}`, provider)),
    ]);
    await sleep(REST_MS);
    samples.push(await sampler.take(operator));
    note(`after round ${round + 1}: ${JSON.stringify(samples.at(-1))}`);
  }
} catch (error) {
  console.error(sandbox.diagnosis());
  throw error;
}

const risen = rises(samples);
const isFlat = (field: keyof Sample): boolean => risen[field] <= TOLERANCE[field];
const rows = FIELDS.map((field) => [
  field,
  ...[samples[0], samples.at(-1), risen, TOLERANCE].map((sample) => rounded(sample?.[field] ?? NaN)),
  isFlat(field) ? 'flat' : 'GROWS',
]);
const clusters = samples.length * (LIGHT_CLUSTERS + 1 + PROVIDERS.length);
console.log(`${clusters} clusters came and went, in ${samples.length} rounds.\n`);
console.log(markdownTable(['Measure', 'First round', 'Last round', 'Rise', 'Allowed', 'Verdict'], rows));
await shutDown();
process.exit(FIELDS.every(isFlat) ? 0 : 1);
