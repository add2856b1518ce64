// When a recurring stretch of time is in force. Pure.
import parseDuration from 'parse-duration';
import { Cron } from 'croner';
import type { Window } from '../api/limits.ts';
import type { Settings } from '../api/settings.ts';

export interface WindowState {
  isOpen: boolean;
  /** When it ends if it is open, and else when it begins. The next one may follow without a gap. */
  changesAt: number;
}

/** A change of daylight saving time moves the clocks by no more than this. */
const CLOCK_CHANGE_MS = 2 * 3600_000;

/** The duration is real time: a window of eleven hours lasts as long on the night when the clocks change. */
export function windowAt(window: Window, now: number): WindowState {
  const durationMs = parseDuration(window.duration) ?? 0;
  const begins = firstBeginningAfter(window, now - durationMs);
  return begins <= now
    ? { isOpen: true, changesAt: begins + durationMs }
    : { isOpen: false, changesAt: begins };
}

/** Karpenter looks for drifted nodes every ten seconds, so it is told of a window's end a little early. */
const CLOSES_EARLY_MS = 20_000;

/** Whether nodes may be replaced now. With no window they always may. */
export function maintenanceAt({ nodes }: Settings, now: number): WindowState {
  const windows = nodes?.maintenanceWindows ?? [];
  const openAt = (time: number): boolean => windows.some((window) => windowAt(window, time).isOpen);
  const times = windows.flatMap((window) => [
    windowAt(window, now).changesAt,
    windowAt(window, now + CLOSES_EARLY_MS).changesAt - CLOSES_EARLY_MS,
  ]);
  return {
    isOpen: windows.length === 0 || (openAt(now) && openAt(now + CLOSES_EARLY_MS)),
    changesAt: Math.min(...times),
  };
}

/** When the next maintenance window begins. */
export function nextMaintenanceAfter({ nodes }: Settings, now: number): number {
  return Math.min(...(nodes?.maintenanceWindows ?? []).map((window) => firstBeginningAfter(window, now)));
}

/** Throws for what the schema cannot catch. */
export function checkWindow(window: Window): void {
  const { schedule, duration, timeZone = 'UTC' } = window;
  if (!parseDuration(duration)) throw new Error('its duration must be above zero');
  try {
    new Intl.DateTimeFormat('en', { timeZone });
  } catch {
    throw new Error(`${JSON.stringify(timeZone)} is not a time zone, such as Europe/Berlin`);
  }
  if (firstBeginningAfter(window, Date.UTC(2000)) === Infinity)
    throw new Error(`${JSON.stringify(schedule)} names a day that does not exist`);
}

function firstBeginningAfter({ schedule, timeZone = 'UTC' }: Window, time: number): number {
  const cron = new Cron(schedule, { timezone: timeZone });
  const next = (after: number): number => cron.nextRun(new Date(after))?.getTime() ?? Infinity;
  // The library works in local time. From within an hour that is skipped or repeated, it would miss a beginning.
  const isNearChange =
    offsetAt(timeZone, time - CLOCK_CHANGE_MS) !== offsetAt(timeZone, time + CLOCK_CHANGE_MS);
  if (!isNearChange) return next(time);
  for (let from = time - 2 * CLOCK_CHANGE_MS; ;) {
    const begins = next(from);
    if (begins > time) return begins;
    from = Math.max(begins, from + 60_000);
  }
}

function offsetAt(timeZone: string, time: number): string | undefined {
  const format = new Intl.DateTimeFormat('en', { timeZone, timeZoneName: 'longOffset' });
  return format.formatToParts(time).find(({ type }) => type === 'timeZoneName')?.value;
}
