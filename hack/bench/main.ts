// Measures the built binary. `npm run bench -- --help` lists the parts and the options.
import { cpus, totalmem } from 'node:os';
import { Argument, Command } from 'commander';
import * as z from 'zod';
import { shutDown } from '../../src/sandbox/processes.ts';
import { bootstrapServerRows } from './bootstrap-server.ts';
import { commandRows } from './commands.ts';
import { fleetRows, FULL_SIZE } from './fleet.ts';
import { note, table, type Row } from './results.ts';
import type { Options } from './rig.ts';

const PARTS: Record<string, (options: Options) => Promise<Row[]>> = {
  fleet: (options) => fleetRows(options, 'light'),
  bootstrap: bootstrapServerRows,
  commands: commandRows,
};

const Flags = z.object({
  clusters: z.coerce.number().int().min(2),
  idleSeconds: z.coerce.number().positive(),
  nodeFlag: z.array(z.string()).default([]),
  keep: z.boolean().default(false),
});

const program = new Command('npm run bench --')
  .addArgument(new Argument('[parts...]', 'default: all').choices(Object.keys(PARTS)))
  .option('--clusters <count>', 'the size of the fleet', String(FULL_SIZE))
  .option('--idle-seconds <seconds>', 'how long the fleet is watched while idle', '60')
  .option('--node-flag <flag...>', "for the operator's node, such as --node-flag=--cpu-prof")
  .option('--keep', 'with "fleet": keep it running, for operators that you start')
  .parse();
const flags = Flags.safeParse(program.opts());
const options = flags.success ? flags.data : program.error(z.prettifyError(flags.error));

const rows: Row[] = [];
for (const [name, part] of Object.entries(PARTS)) {
  if (program.args.length > 0 && !program.args.includes(name)) continue;
  note(`measuring: ${name}`);
  rows.push(...(await part(options)));
}
await shutDown();
const machine = `${cpus().length} x ${cpus()[0]?.model ?? 'CPU'}, ${Math.round(totalmem() / 2 ** 30)} GiB`;
console.log(`${machine}, Node ${process.version}; the run took ${Math.round(process.uptime())} s.\n`);
console.log(table(rows));
