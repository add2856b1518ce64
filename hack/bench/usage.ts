// What a process uses, as Linux reports it.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Program } from '../../src/sandbox/servers/processes.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';

export interface Memory {
  residentMiB: number;
  /** Anonymous memory, which a second process of the same binary would not share. */
  privateMiB: number;
  peakMiB: number;
}

const MS_PER_TICK = 10;
const QUIET_WINDOW_MS = 1000;
const QUIET_PERCENT = 5;

function procFile(program: Program, name: string): string {
  if (!program.running) throw program.failure('exited');
  return readFileSync(`/proc/${String(program.pid)}/${name}`, 'utf8');
}

export function memoryOf(program: Program): Memory {
  const status = procFile(program, 'status');
  const mebibytes = (field: string): number =>
    Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)?.[1]) / 1024;
  return { residentMiB: mebibytes('VmRSS'), privateMiB: mebibytes('RssAnon'), peakMiB: mebibytes('VmHWM') };
}

/** User and system time of all its threads, so far. */
export function cpuMsOf(program: Program): number {
  const stat = procFile(program, 'stat');
  const [userTicks, systemTicks] = stat.slice(stat.lastIndexOf(')')).split(' ').slice(12, 14);
  return (Number(userTicks) + Number(systemTicks)) * MS_PER_TICK;
}

/** Waits, and resolves to the share of one core that it used meanwhile. */
export async function cpuPercentOver(program: Program, ms: number): Promise<number> {
  const before = cpuMsOf(program);
  await sleep(ms);
  return (100 * (cpuMsOf(program) - before)) / ms;
}

export async function untilQuiet(program: Program): Promise<void> {
  const isQuiet = async (): Promise<boolean> =>
    (await cpuPercentOver(program, QUIET_WINDOW_MS)) <= QUIET_PERCENT;
  await waitFor(`${program.name} to go quiet`, isQuiet, { timeoutMs: 300_000, intervalMs: 0 });
}
