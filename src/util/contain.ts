// An exception in a timer or a callback has no caller to catch it, and would end the process for every cluster.
import { basename } from 'node:path';
import { Counter } from 'prom-client';
import type { Clock } from './clock.ts';
import { log } from './log.ts';
import { TokenBucket } from './token-bucket.ts';

const uncaughtErrors = new Counter({
  name: 'autoprovision_uncaught_errors_total',
  help: 'Unexpected exceptions in callbacks and timers, after which the operator went on. Each is a bug.',
});

/** Logging is rate-limited, because a guest cluster that can trigger one exception can trigger thousands. */
const logLines = new TokenBucket({ burst: 20, perSecond: 0.2 });
const MAX_FRAMES = 10;
const POSITION = /^[\w.-]{1,100}:\d+:\d+$/;

/** Runs a callback. What it throws is logged and counted, and goes no further. */
export function contain(what: string, callback: () => void): void {
  try {
    callback();
  } catch (error) {
    reportUncaught(what, error);
  }
}

/** The same clock, except that an exception in a timer's callback is logged and counted, and goes no further. */
export function containTimers(clock: Clock): Clock {
  return {
    now: () => clock.now(),
    monotonic: () => clock.monotonic(),
    after: (ms, work, options) => clock.after(ms, () => contain('a callback', work), options),
    every: (ms, work, options) => clock.every(ms, () => contain('a callback', work), options),
    sleep: (ms, options) => clock.sleep(ms, options),
  };
}

/** The last resort of a process that serves many clusters: it goes on after an exception that nothing caught. */
export function surviveUncaughtErrors(): void {
  // If stderr is closed, logging an exception would otherwise raise another one, without end.
  process.stderr.on('error', () => undefined);
  process.on('uncaughtException', (error) => reportUncaught('a callback', error));
  process.on('unhandledRejection', (error) => reportUncaught('a background task', error));
}

/** Logs the error's type and where it was thrown. Its message is left out, since it may quote a secret. */
export function reportUncaught(what: string, error: unknown): void {
  uncaughtErrors.inc();
  if (!logLines.tryTake()) return;
  const origin = error instanceof Error ? { type: error.name, at: framesOf(error) } : { type: typeof error };
  log.error(origin, `${what} failed unexpectedly; this is a bug in autoprovision`);
}

/** Only `file:line:column` is kept, because a stack begins with the message, which can have many lines. */
function framesOf({ stack = '' }: Error): string[] {
  return stack
    .split('\n')
    .filter((line) => line.startsWith('    at '))
    .map((line) => basename(line).replace(/\)$/, ''))
    .filter((position) => POSITION.test(position))
    .slice(0, MAX_FRAMES);
}
