// The operator on a clock with which no request or ping times out, and one long wait ends only on SIGUSR2.
import { buildProgram } from '../../src/cli/program.ts';
import { systemClock, type Clock } from '../../src/util/clock.ts';

const REQUEST_AND_PING_MS = 15_000;
const SIGNALLED_WAIT_MS = Number(process.env.SIGNALLED_WAIT_MS);
const NEVER_MS = 3600_000;

const waiting = new Set<() => void>();
const stretched = (ms: number): number =>
  ms === REQUEST_AND_PING_MS || ms === SIGNALLED_WAIT_MS ? NEVER_MS : ms;

const clock: Clock = {
  ...systemClock,
  every: (ms, work, options) => systemClock.every(stretched(ms), work, options),
  after(ms, work, options) {
    const timer = systemClock.after(stretched(ms), work, options);
    if (ms !== SIGNALLED_WAIT_MS) return timer;
    waiting.add(work);
    return {
      refresh: () => timer.refresh(),
      cancel() {
        waiting.delete(work);
        timer.cancel();
      },
    };
  },
};

process.on('SIGUSR2', () => {
  for (const work of waiting) work();
});
await buildProgram(clock).parseAsync();
