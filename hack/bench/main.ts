// Measures the built binary. `npm run bench -- --help` lists the parts and the options.
import { existsSync } from 'node:fs';
import { cpus, networkInterfaces, totalmem } from 'node:os';
import { Argument, Command } from 'commander';
import * as z from 'zod';
import { shutDown } from '../../src/sandbox/servers/processes.ts';
import { bootstrapServerRows } from './bootstrap-server.ts';
import { commandRows } from './commands.ts';
import { csrRows } from './csrs.ts';
import { calibrationRows, fleetRows, FULL_SIZE } from './fleet.ts';
import { gateOnRows } from './gate-on.ts';
import { hostileRows } from './hostile.ts';
import { nodeRows } from './nodes.ts';
import { oneClusterRows } from './one-cluster.ts';
import { note, table, type Row } from './results.ts';
import type { Options } from './rig.ts';
import { rotationRows } from './rotation.ts';

const PARTS: Record<string, (options: Options) => Promise<Row[]>> = {
  csr: csrRows,
  cluster: oneClusterRows,
  gate: gateOnRows,
  nodes: nodeRows,
  rotation: rotationRows,
  fleet: (options) => fleetRows(options, 'light'),
  calibration: calibrationRows,
  hostile: hostileRows,
  bootstrap: bootstrapServerRows,
  commands: commandRows,
};

const ISOLATED = `unshare -rn sh -c 'ip link set lo up && npm run bench -- --peer PATH'`;

function hasOnlyLoopback(): boolean {
  return Object.values(networkInterfaces()).every((addresses = []) =>
    addresses.every(({ internal }) => internal),
  );
}

const Flags = z.object({
  clusters: z.coerce.number().int().min(2).max(1000),
  wave: z.coerce.number().int().positive().optional(),
  idleSeconds: z.coerce.number().positive(),
  nodeFlag: z.array(z.string()).default([]),
  quick: z.boolean().default(false),
  keep: z.boolean().default(false),
  peer: z
    .string()
    .refine(existsSync, 'there is no such file')
    .refine(hasOnlyLoopback, `the peer listens on every interface, so run the benchmark under: ${ISOLATED}`)
    .optional(),
});

const program = new Command('npm run bench --')
  .addArgument(new Argument('[parts...]', 'default: all').choices(Object.keys(PARTS)))
  .option('--clusters <count>', 'the size of the fleet', String(FULL_SIZE))
  .option('--wave <count>', 'how many of them have their gate turned on at a time (default: all)')
  .option('--idle-seconds <seconds>', 'how long the fleet is watched while idle', '75')
  .option('--node-flag <flag...>', "for the operator's node, such as --node-flag=--cpu-prof")
  .option('--quick', 'leave out the largest input of "csr", "nodes" and "rotation"')
  .option('--keep', 'with "fleet": keep it running, for operators that you start')
  .option('--peer <path>', "HyperShift's karpenter-operator, to run side by side")
  .parse();
const flags = Flags.safeParse(program.opts());
const options = flags.success ? flags.data : program.error(z.prettifyError(flags.error));

const rows: Row[] = [];
for (const [name, part] of Object.entries(PARTS)) {
  if (program.args.length > 0 && !program.args.includes(name)) continue;
  note(`measuring: ${name}`);
  try {
    const measured = await part(options);
    note(`done with ${name}:\n${table(measured)}`);
    rows.push(...measured);
  } catch (error) {
    // The other parts' figures are still worth having.
    console.error(`The part "${name}" failed:`, error);
    process.exitCode = 1;
  }
}
await shutDown();
const machine = `${cpus().length} x ${cpus()[0]?.model ?? 'CPU'}, ${Math.round(totalmem() / 2 ** 30)} GiB`;
console.log(`${machine}, Node ${process.version}; the run took ${Math.round(process.uptime())} s.`);
console.log(
  `The peer ${options.peer ? 'ran side by side, but is multiplied for fleets' : 'was measured separately'}.\n`,
);
console.log(table(rows));
// A part that failed may have left watches open.
process.exit();
