// How limits and schedules combine. Pure.
import type { Limits, Schedule } from '../api/limits.ts';
import type { Settings } from '../api/settings.ts';
import { capacityOfLimits, RESOURCES } from '../contracts/capacity.ts';
import { sameJson } from '../util/json.ts';
import { windowAt } from './windows.ts';

export interface InForce {
  limits: Limits | undefined;
  /** Set while the cluster is to hibernate. `until` is Infinity unless a schedule ends it. */
  hibernation: { until: number } | undefined;
  /** When a schedule next begins or ends. */
  changesAt: number;
}

/** What the settings ask for at this time. */
export function inForceAt({ limits, hibernate, schedules = [] }: Settings, now: number): InForce {
  const states = schedules.map((schedule) => ({ ...schedule, ...windowAt(schedule, now) }));
  const open = states.filter(({ isOpen }) => isOpen);
  const ends = open.filter((each) => each.hibernate).map(({ changesAt }) => changesAt);
  if (hibernate) ends.push(Infinity);
  return {
    limits: open.reduce((lowest, each) => lowerLimits(lowest, each.limits), limits),
    hibernation: ends.length > 0 ? { until: Math.max(...ends) } : undefined,
    changesAt: Math.min(...states.map(({ changesAt }) => changesAt)),
  };
}

/** For each resource, the lower of the two. */
export function lowerLimits(a: Limits | undefined, b: Limits | undefined): Limits | undefined {
  return a && b ? { ...a, ...onlyLower(b, a) } : (a ?? b);
}

/** An override's settings, without what would raise a limit that the policies before it have set. */
export function withoutRaises(override: Settings, before: Settings): Settings {
  const { limits, schedules } = override;
  return {
    ...override,
    limits: limits && onlyLower(limits, before.limits ?? {}),
    schedules: schedules && withLimitsOf(before.schedules, schedules),
  };
}

/** `schedules`, and those of `others` that have limits. The latter no longer hibernate. */
export function withLimitsOf(others: Schedule[] = [], schedules: Schedule[] = []): Schedule[] {
  const limiting = others.filter(({ limits }) => limits).map(({ hibernate, ...schedule }) => schedule);
  const isCovered = (each: Schedule): boolean =>
    schedules.some(({ hibernate, ...schedule }) => sameJson(schedule, each));
  return [...limiting.filter((each) => !isCovered(each)), ...schedules];
}

function onlyLower(limits: Limits, than: Limits): Limits {
  const [given, other] = [capacityOfLimits(limits), capacityOfLimits(than)];
  const lower = RESOURCES.filter((resource) => given[resource] < other[resource]);
  return Object.fromEntries(lower.map((resource) => [resource, limits[resource]]));
}
