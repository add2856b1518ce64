import { readdirSync, readlinkSync } from 'node:fs';
import * as z from 'zod';
import type { Operator } from '../../../src/sandbox/servers/operator.ts';
import { waitFor } from '../../../src/sandbox/servers/wait.ts';
import { jsonText } from '../../../src/util/schemas.ts';

export type Sample = Record<keyof typeof TOLERANCE, number>;

/** How much each may rise. Compiled code still grows a little, and an idle connection may not have closed yet. */
export const TOLERANCE = { heapMiB: 1.5, sockets: 2, timers: 2, series: 2 };
export const MIN_ROUNDS = 4;

const Probe = jsonText(z.object({ heapMiB: z.number(), timers: z.number() }));

/** Takes the probe's answers from the operator's output, which would otherwise be searched whole each time. */
export class Sampler {
  #answer: string | undefined;

  readonly onOutput = (text: string): void => {
    this.#answer ??= /^probe (.*)$/m.exec(text)?.[1];
  };

  async take(operator: Operator): Promise<Sample> {
    if (!operator.running || operator.pid === undefined) throw operator.failure('exited');
    const lines = (await operator.metrics()).split('\n');
    this.#answer = undefined;
    process.kill(operator.pid, 'SIGUSR2');
    const probe = Probe.parse(await waitFor('the probe', () => this.#answer));
    const series = lines.filter((line) => line && !line.startsWith('#')).length;
    return { ...probe, sockets: await waitFor('its sockets', () => socketsOf(operator)), series };
  }
}

/** Throws if one closes while they are counted. */
function socketsOf({ pid }: Operator): number {
  const folder = `/proc/${String(pid)}/fd`;
  return readdirSync(folder).filter((fd) => readlinkSync(`${folder}/${fd}`).startsWith('socket:')).length;
}

/** The first half of the rounds is the warm-up. A rise is from its highest sample to the lowest of the last two. */
export function rises(samples: Sample[]): Sample {
  const earlier = samples.slice(0, Math.ceil(samples.length / 2));
  const rise = (field: keyof Sample): number =>
    Math.min(...samples.slice(-2).map((sample) => sample[field])) -
    Math.max(...earlier.map((sample) => sample[field]));
  return {
    heapMiB: rise('heapMiB'),
    sockets: rise('sockets'),
    timers: rise('timers'),
    series: rise('series'),
  };
}
