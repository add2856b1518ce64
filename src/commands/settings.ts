import type { Settings } from '../api/settings.ts';
import { isRecord, sameJson } from '../util/json.ts';
import { HIDDEN } from '../util/redact.ts';

export interface SettingChange {
  setting: string;
  from: unknown;
  to: unknown;
  source: string;
}

export interface SettingValue {
  setting: string;
  value: unknown;
  source: string | undefined;
}

/** Its values may be credentials, such as a proxy's. */
const ENV = 'karpenter.env';

export function listSettings(settings: Settings, origins: Record<string, string>): SettingValue[] {
  return [...flatten(settings)].map(([setting, value]) => ({
    setting,
    value: setting === ENV ? hiddenEnv(settings) : value,
    source: origins[setting],
  }));
}

export function changedSettings(
  before: Settings,
  after: Settings,
  origins: Record<string, string>,
): SettingChange[] {
  const from = flatten(before);
  const to = flatten(after);
  const changed = [...new Set([...from.keys(), ...to.keys()])].filter(
    (setting) => !sameJson(from.get(setting), to.get(setting)),
  );
  return changed.sort().map((setting) => ({
    setting,
    from: setting === ENV ? hiddenEnv(before) : from.get(setting),
    to: setting === ENV ? hiddenEnv(after, before) : to.get(setting),
    source: origins[setting] ?? 'default',
  }));
}

function hiddenEnv({ karpenter }: Settings, earlier: Settings = {}): object[] | undefined {
  return karpenter?.env?.map(({ name, value }) => {
    const isChanged = earlier.karpenter?.env?.some((old) => old.name === name && old.value !== value);
    return { name, value: isChanged ? '(changed)' : HIDDEN };
  });
}

/** By dotted path, as a resolution's `origins` are. A list is one value. */
function flatten(settings: object, prefix = ''): Map<string, unknown> {
  const entries = Object.entries(settings).flatMap(
    ([name, value]: [string, unknown]): [string, unknown][] => {
      if (isRecord(value)) return [...flatten(value, `${prefix}${name}.`)];
      return value === undefined ? [] : [[`${prefix}${name}`, value]];
    },
  );
  return new Map(entries);
}
