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

/** The values of this setting are never printed, because they may be credentials, such as a proxy's password. */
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
  const from = new Map(flatten(before));
  const to = new Map(flatten(after));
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

/** Yields each setting with its dotted path, such as `aws.roleARN`. A list counts as one value. */
function* flatten(settings: object, prefix = ''): Generator<[string, unknown]> {
  for (const [name, value] of Object.entries(settings)) {
    if (isRecord(value)) yield* flatten(value, `${prefix}${name}.`);
    else if (value !== undefined) yield [`${prefix}${name}`, value];
  }
}
