// Settings that make Karpenter exit when it starts. It ignores numbers, durations and booleans that it cannot parse.
import type { Settings } from '../api/settings.ts';
import type { EnvRule, EnvRules, Provider } from '../contracts/provider.ts';
import { builtInCrds, type CrdSet } from './crds.ts';

type KarpenterSettings = NonNullable<Settings['karpenter']>;

const GO_TRUE = ['1', 't', 'T', 'true', 'TRUE', 'True'];
const GO_FALSE = ['0', 'f', 'F', 'false', 'FALSE', 'False'];
/** Karpenter watches the kind that each of these gates brings. */
const CRD_OF_GATE = {
  CapacityBuffer: 'capacitybuffers.autoscaling.x-k8s.io',
  NodeOverlay: 'nodeoverlays.karpenter.sh',
};

export function oneOf(...values: string[]): EnvRule {
  return {
    accepts: (value) => values.includes(value),
    must: `be one of ${values.filter(Boolean).join(', ')}`,
  };
}

export function atLeast(least: number): EnvRule {
  return { accepts: (value) => !(Number.parseFloat(value) < least), must: `be at least ${least}` };
}

export function neverTrue(because: string): EnvRule {
  return { accepts: (value) => !GO_TRUE.includes(value), must: `not be true, since ${because}` };
}

/** The pod can write only to /tmp. */
const LOG_PATHS: EnvRule = {
  accepts: (value) =>
    value.split(',').every((path) => /^((\/dev\/)?std(out|err)|\/dev\/null|\/tmp\/[^/]+)$/.test(path)),
  must: 'list only stdout, stderr, /dev/null and files in /tmp',
};

/** What every provider's Karpenter requires. */
const CORE_RULES: EnvRules = {
  LOG_LEVEL: oneOf('', 'debug', 'info', 'error'),
  LOG_OUTPUT_PATHS: LOG_PATHS,
  LOG_ERROR_OUTPUT_PATHS: LOG_PATHS,
  PREFERENCE_POLICY: oneOf('Ignore', 'Respect'),
  MIN_VALUES_POLICY: oneOf('Strict', 'BestEffort'),
  KUBE_CLIENT_BURST: atLeast(1),
  FEATURE_GATES: {
    accepts: (value) => parseGates(value).every(([, state]) => [...GO_TRUE, ...GO_FALSE].includes(state)),
    must: 'look like NodeRepair=true,NodeOverlay=false',
  },
  GOMEMLIMIT: {
    accepts: (value) => /^(off|\d+([KMGT]iB|B)?)?$/.test(value),
    must: 'be a whole number of B, KiB, MiB, GiB or TiB',
  },
};

/** Throws for a variable that any of these providers' Karpenters refuses. The message never quotes a value. */
export function checkVariables({ env = [] }: KarpenterSettings, providers: Provider[]): void {
  const rules = [CORE_RULES, ...providers.map(({ envRules = {} }) => envRules)];
  const byName = new Map(rules.flatMap((each) => Object.entries(each)));
  for (const { name, value } of env) {
    const rule = byName.get(name);
    if (rule && !rule.accepts(value)) {
      throw new Error(`karpenter.env would crash Karpenter: ${name} must ${rule.must}`);
    }
  }
}

/** Says which feature gate is on although its CRD is not in the set, if one is. */
export function gateWithoutCrd(settings: KarpenterSettings, { crds }: CrdSet): string | undefined {
  for (const [gate, crd] of Object.entries(CRD_OF_GATE)) {
    if (!isOn(gate, settings) || crds.some(({ metadata }) => metadata.name === crd)) continue;
    return `feature gate ${gate} would crash Karpenter: switch it off, or supply CRD ${crd} with karpenter.crdsFrom`;
  }
  return undefined;
}

/** The same for a cluster, whose provider a policy need not name. `crdsFrom` is checked with its own policy. */
export function gateWithoutBuiltInCrd({ karpenter }: Settings, provider: Provider): string | undefined {
  if (!karpenter || karpenter.crdsFrom !== undefined) return undefined;
  return gateWithoutCrd(karpenter, builtInCrds(provider.crds));
}

/** The variable FEATURE_GATES replaces all of `featureGates`. */
function isOn(gate: string, { env = [], featureGates = {} }: KarpenterSettings): boolean {
  const variable = env.findLast(({ name }) => name === 'FEATURE_GATES');
  if (!variable) return featureGates[gate] === true;
  return GO_TRUE.includes(new Map(parseGates(variable.value)).get(gate) ?? '');
}

function parseGates(text: string): [name: string, state: string][] {
  const pairs = text.split(',').filter(Boolean);
  return pairs.map((pair) => {
    const [name = '', ...state] = pair.split('=');
    return [name.trim(), state.join('=').trim()];
  });
}
