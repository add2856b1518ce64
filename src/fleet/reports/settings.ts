import type { Settings } from '../../api/settings.ts';
import { isRecord, sameJson } from '../../kube/digest.ts';

export interface SettingChange {
  setting: string;
  from: unknown;
  to: unknown;
  source: string;
}

/** By dotted path, as a resolution's `origins` are. A list is one value. */
export function flatten(settings: object, prefix = ''): Map<string, unknown> {
  const entries = Object.entries(settings).flatMap(
    ([name, value]: [string, unknown]): [string, unknown][] => {
      if (isRecord(value)) return [...flatten(value, `${prefix}${name}.`)];
      return value === undefined ? [] : [[`${prefix}${name}`, value]];
    },
  );
  return new Map(entries);
}

export function changedSettings(
  before: Settings,
  after: Settings,
  origins: Record<string, string>,
): SettingChange[] {
  const from = flatten(before);
  const to = flatten(after);
  return [...new Set([...from.keys(), ...to.keys()])]
    .filter((setting) => !sameJson(from.get(setting), to.get(setting)))
    .sort()
    .map((setting) => ({
      setting,
      from: from.get(setting),
      to: to.get(setting),
      source: origins[setting] ?? 'default',
    }));
}
