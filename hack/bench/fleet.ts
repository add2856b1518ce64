import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Policies } from '../../src/api/policy.ts';
import { manifest } from '../../src/kube/objects/resources.ts';
import { timeCommand } from './commands.ts';
import { measureRestart, type Restart } from './fleet-restart.ts';
import { measureSuspend, type Suspension } from './fleet-suspend.ts';
import { GuestPool, type GuestKind } from './guest-pool.ts';
import { RECORDED } from './peer/recorded.ts';
import { note, table, timed, twiceTheFloor, type Row } from './results.ts';
import { GATE_ON, Rig, SERVED, type Options } from './rig.ts';
import { cpuPercentOver, memoryOf, untilQuiet, type Memory } from './usage.ts';

interface Figures {
  idle: Memory & { cpuPercent: number; writes: Map<string, number> };
  statusMs: number;
  planMs: number;
  restart: Restart;
  suspension: Suspension;
}

/** The size that the targets are set for. */
export const FULL_SIZE = 500;
/** Each takes about 260 MiB. */
const REAL_GUESTS = 40;
/** V8 gives memory back once it has been idle for about 8 s. */
const BASELINE_IDLE_MS = 15_000;
/** With a fleet's heap that takes longer, and costs a second of CPU, once. */
const SETTLE_MS = 60_000;

/** Brings a fleet to Active under one operator process, and measures it. */
export function fleetRows(options: Options, kind: GuestKind): Promise<Row[]> {
  const { clusters } = options;
  return Rig.use(options, async (rig) => {
    const pool = await GuestPool.start(rig, kind);
    await pool.growTo(1);
    await rig.setPolicy({ ...GATE_ON, selector: { matchLabels: { name: 'c0' } } });
    await rig.startOperator();
    await rig.untilReady(1);
    await sleep(BASELINE_IDLE_MS);
    const baseline = memoryOf(rig.operator);

    note(`adding ${clusters} clusters with ${kind} guests`);
    await pool.growTo(clusters);
    await untilQuiet(rig.operator);
    note('turning their gate on');
    const onboarding: Row = {
      measure: `Gate on to Ready, ${clusters} clusters${options.wave ? `, ${options.wave} at a time` : ' at once'}`,
      ours: await timed(() => turnOn(rig)),
      unit: 'ms',
    };
    const label = (row: Row): Row => ({ ...row, measure: `${row.measure} (${kind} guests)` });
    const run = async (): Promise<Row[]> =>
      [onboarding, ...rowsOf(await measure(rig, pool), clusters, baseline)].map(label);
    if (options.keep) await keep(rig, run);
    const rows = await run();
    await pool.close();
    return rows;
  });
}

/** The same fleet on light and on real guests, which also shows how each figure grows up to the full size. */
export async function calibrationRows(options: Options): Promise<Row[]> {
  const small = {
    ...options,
    clusters: Math.min(options.clusters, REAL_GUESTS),
    idleSeconds: 15,
    keep: false,
  };
  const light = await fleetRows(small, 'light');
  const real = await fleetRows(small, 'real');
  return light.flatMap((row, index) => [row, ...real.slice(index, index + 1)]);
}

async function turnOn(rig: Rig): Promise<void> {
  const { clusters, wave = clusters } = rig.options;
  for (let count = wave; count < clusters; count += wave) {
    const values = Array.from({ length: count }, (_, index) => `c${index}`);
    await rig.setPolicy({
      ...GATE_ON,
      selector: { matchExpressions: [{ key: 'name', operator: 'In', values }] },
    });
    await rig.untilReady(count);
  }
  await rig.setPolicy(GATE_ON);
  await rig.untilReady(clusters);
}

/** Leaves the fleet to an operator of the user's own, until Ctrl-C. */
async function keep(rig: Rig, run: () => Promise<Row[]>): Promise<never> {
  for (;;) {
    await untilQuiet(rig.operator);
    await rig.stopOperator();
    console.log(`The fleet is settled, and has no operator. To run one:\n  ${await rig.commandLine()}`);
    console.log(`An admin's kubeconfig: ${rig.sandbox.management.kubeconfig}`);
    console.log(`To measure the build that is in dist/, stop yours and run: kill -USR2 ${process.pid}`);
    await once(process, 'SIGUSR2');
    await rig.startOperator();
    console.log(table((await run()).slice(1)));
    await rig.startOperator();
    await turnOn(rig);
  }
}

async function measure(rig: Rig, pool: GuestPool): Promise<Figures> {
  await untilQuiet(rig.operator);
  note(`idling; the operator is process ${String(rig.operator.pid)}`);
  const writesSince = await pool.countWrites();
  await sleep(Math.min(SETTLE_MS, rig.options.idleSeconds * 1000));
  const cpuPercent = await cpuPercentOver(rig.operator, rig.options.idleSeconds * 1000);
  const idle = { cpuPercent, ...memoryOf(rig.operator), writes: await writesSince() };

  const spec = { namespaces: [SERVED], featureGates: { Autoprovision: false } };
  const stdin = JSON.stringify(manifest(Policies, { name: SERVED }, { spec }));
  const statusMs = await timeCommand(() => rig.sandbox.spawn(['status']));
  const planMs = await timeCommand(() => rig.sandbox.spawn(['plan', '-f', '-'], { stdin }));
  note('restarting');
  const restart = await measureRestart(rig, pool);
  note('suspending');
  const suspension = await measureSuspend(rig, pool);
  return { idle, statusMs, planMs, restart, suspension };
}

function rowsOf(figures: Figures, clusters: number, baseline: Memory): Row[] {
  const { idle, statusMs, planMs, restart, suspension } = figures;
  const row = (measure: string, ours: number, unit: Row['unit'], atMost?: number): Row => ({
    measure,
    ours,
    unit,
    target: atMost !== undefined && clusters === FULL_SIZE ? { atMost } : undefined,
  });
  const writeRow = (measure: string, writes: Map<string, number>, atMost?: number): Row => {
    note(`${measure}: ${JSON.stringify(Object.fromEntries(writes))}`);
    const total = [...writes.values()].reduce((sum, count) => sum + count, 0);
    return row(measure, total, 'writes', atMost);
  };
  const perCluster = (idle.privateMiB - baseline.privateMiB) / (clusters - 1);
  const peerInAll = RECORDED.residentMiB + (clusters - 1) * RECORDED.privateMiB;
  return [
    {
      ...row(`Private memory per further idle cluster, at ${clusters}`, perCluster, 'MiB', 0.5),
      peer: RECORDED.privateMiB,
    },
    { ...row(`${clusters} idle clusters: RSS`, idle.residentMiB, 'MiB', 400), peer: peerInAll },
    row(`${clusters} idle clusters: private memory`, idle.privateMiB, 'MiB'),
    row(`${clusters} idle clusters: CPU`, idle.cpuPercent, '% of a core', 2),
    writeRow(`${clusters} idle clusters: writes but Leases`, idle.writes, 0),
    row(`Restart with ${clusters} clusters, until each has a CSR approved`, restart.ms, 'ms', 20_000),
    row(`Restart with ${clusters} clusters, until all is checked and it is quiet`, restart.quietMs, 'ms'),
    row(`Restart with ${clusters} clusters: CPU time`, restart.cpuMs, 'ms'),
    row(`Restart with ${clusters} clusters: peak RSS`, restart.peakMiB, 'MiB'),
    writeRow(`Restart with ${clusters} clusters: other writes but Leases`, restart.writes, 0),
    {
      ...row(`\`suspend\` on ${clusters} clusters`, suspension.ms, 'ms'),
      ...twiceTheFloor(suspension.floorMs),
    },
    { ...writeRow(`\`suspend\` on ${clusters} clusters: writes`, suspension.writes), floor: 4 * clusters },
    row(`\`status\` on ${clusters} clusters`, statusMs, 'ms', 1500),
    row(`\`plan\` on ${clusters} clusters`, planMs, 'ms', 1500),
  ];
}
