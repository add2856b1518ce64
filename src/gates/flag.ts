import type { GateValues, Registry } from './registry.ts';

const TRUE = ['true', 'True', 'TRUE', 't', 'T', '1'];
const FALSE = ['false', 'False', 'FALSE', 'f', 'F', '0'];

/** Accepts what Go's ParseBool does, and so what every Kubernetes component does. */
export function parseBool(text: string): boolean | undefined {
  if (TRUE.includes(text)) return true;
  return FALSE.includes(text) ? false : undefined;
}

/** Reads each `--feature-gates=A=true,B=false` in turn. The last mention of a gate wins. */
export function parseFeatureGates(flags: string[], registry: Registry): GateValues {
  const values: GateValues = {};
  const items = flags.flatMap((flag) => flag.split(',')).filter((item) => item !== '');
  for (const item of items) {
    const equals = item.indexOf('=');
    if (equals < 0) {
      throw registry.refusal(
        `feature gate ${JSON.stringify(item)} has no value: write NAME=true or NAME=false`,
      );
    }
    const name = registry.canonicalName(item.slice(0, equals).trim());
    const value = item.slice(equals + 1).trim();
    const enabled = parseBool(value);
    if (enabled === undefined) {
      throw registry.refusal(`feature gate ${name} must be true or false, not ${JSON.stringify(value)}`);
    }
    values[name] = enabled;
  }
  return registry.expand(values);
}
