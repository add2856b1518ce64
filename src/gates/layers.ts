import type { PolicySpec } from '../api/policy.ts';
import { Settings, type OverrideSpec } from '../api/settings.ts';
import type { Stored } from '../api/stored.ts';
import { messageOf } from '../util/errors.ts';
import { checkSettings } from './check.ts';
import { AUTOPROVISION, type Registry } from './registry.ts';

/** What one policy or override says. */
export interface Layer {
  source: string;
  enabled: boolean | undefined;
  suspend: boolean;
  settings: Settings;
  /** Why it cannot be used. Its `suspend` still counts. */
  problem: string | undefined;
}

export interface PolicyLayer extends Layer {
  name: string;
  spec: PolicySpec;
}

/** Throws if a policy's settings name something that does not exist. */
export type SettingsCheck = (settings: Settings) => void;

export function overrideLayer(spec: Stored<OverrideSpec>, registry: Registry): Layer {
  return toLayer('override', spec, registry);
}

/** One layer for each policy, from the lowest precedence to the highest. */
export function policyLayers(
  policies: { metadata: { name: string }; spec: Stored<PolicySpec> }[],
  registry: Registry,
  check: SettingsCheck,
): PolicyLayer[] {
  return policies
    .map(({ metadata: { name }, spec }) => ({
      ...toLayer(`policy/${name}`, spec, registry, check),
      name,
      spec,
    }))
    .sort((a, b) => (a.spec.priority ?? 0) - (b.spec.priority ?? 0) || (a.name < b.name ? 1 : -1));
}

function toLayer(
  source: string,
  spec: Stored<OverrideSpec>,
  registry: Registry,
  check?: SettingsCheck,
): Layer {
  const layer = { source, suspend: spec.suspend ?? false };
  try {
    if (spec.unreadable) throw new Error(spec.unreadable);
    const settings = Settings.parse(spec);
    const enabled = registry.expand(spec.featureGates ?? {})[AUTOPROVISION];
    checkSettings(settings);
    check?.(settings);
    return { ...layer, settings, enabled, problem: undefined };
  } catch (error) {
    return { ...layer, settings: {}, enabled: undefined, problem: messageOf(error) };
  }
}
