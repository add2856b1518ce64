import type { GateValue, OperatorAnswers } from '../api/autoprovisioner.ts';
import type { Settings } from '../api/settings.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { selects } from '../kube/objects/selector.ts';
import { digest, hashBucket } from '../util/digest.ts';
import { isRecord } from '../util/json.ts';
import type { Layer, PolicyLayer } from './layers.ts';
import { withoutRaises } from './limits.ts';

export interface Answer {
  source: string;
  /** Undefined for no opinion. */
  enabled: boolean | undefined;
}

export interface ResolveInput {
  cluster: Pick<HostedCluster, 'key' | 'namespace' | 'labels'>;
  builtIn: boolean;
  operator: OperatorAnswers;
  /** Weakest first, as `policyLayers` gives them. */
  policies: PolicyLayer[];
  override: Layer | undefined;
  lastGate: GateValue | undefined;
}

export interface HibernationOrder {
  source: string;
  setting: 'hibernate' | 'schedules';
  /** Stays the same for as long as the source says the same. */
  id: string;
}

export interface Resolution {
  gate: GateValue;
  /** Every source, weakest first. */
  answers: Answer[];
  settings: Settings;
  /** The source of each setting, by its dotted path. */
  origins: Record<string, string>;
  /** Every source that says whenDisabled: Drain, whether or not it wins. */
  drainSources: string[];
  /** The policies that beat the override. */
  enforcedSources: string[];
  /** Every order to hibernate, whether or not it wins. */
  hibernationOrders: HibernationOrder[];
  suspendedBy: string | undefined;
  /** A source that matches but is invalid; a policy is named before the override. `settings` lacks its values. */
  invalid: { source: string; message: string } | undefined;
}

const UNLEASH_ANSWERS = { on: true, off: false, none: undefined, silent: undefined };

/** Decides one cluster's gate and settings from every source. */
export function resolve(input: ResolveInput): Resolution {
  const { cluster, operator, override, lastGate } = input;
  const matching = input.policies.filter((policy) => applies(policy, cluster));
  const layers = [
    ...matching.filter((policy) => !policy.spec.enforce),
    ...(override ? [override] : []),
    ...matching.filter((policy) => policy.spec.enforce),
  ];

  const answers: Answer[] = [
    { source: 'default', enabled: input.builtIn },
    { source: 'feature-set', enabled: operator.featureSet },
    { source: 'flag', enabled: operator.flag },
    { source: 'unleash', enabled: UNLEASH_ANSWERS[operator.unleash ?? 'none'] },
    ...layers.map(({ source, enabled }) => ({ source, enabled })),
  ];
  const winner = answers.findLast((answer) => answer.enabled !== undefined);
  let gate = { enabled: winner?.enabled ?? input.builtIn, source: winner?.source ?? 'default' };

  const brokenLayers = layers.filter((layer) => layer.problem);
  const broken = brokenLayers.findLast((layer) => layer !== override) ?? brokenLayers[0];
  // An invalid source freezes the gate only if it could have won. Otherwise a tenant could escape an enforced policy by
  // breaking its own override.
  const strongest = layers.findLast(({ enabled, problem }) => enabled !== undefined || problem);
  const unleashCouldDecide =
    operator.unleash === 'silent' && layers.every(({ enabled }) => enabled === undefined);
  if (strongest?.problem) gate = lastGate ?? { enabled: false, source: 'default' };
  else if (unleashCouldDecide) gate = lastGate ?? gate;

  const settings: Record<string, unknown> = {};
  const origins: Record<string, string> = {};
  for (const layer of layers) {
    const given = layer === override ? withoutRaises(layer.settings, settings) : layer.settings;
    mergeInto(settings, given, (path) => (origins[path] = layer.source));
  }
  return {
    gate,
    answers,
    settings,
    origins,
    drainSources: layers
      .filter((layer) => layer.settings.whenDisabled === 'Drain')
      .map(({ source }) => source),
    enforcedSources: matching.filter(({ spec }) => spec.enforce).map(({ source }) => source),
    hibernationOrders: layers.flatMap(hibernationOrdersOf),
    suspendedBy: layers.findLast((layer) => layer.suspend)?.source,
    invalid: broken?.problem ? { source: broken.source, message: broken.problem } : undefined,
  };
}

export function applies({ spec }: PolicyLayer, cluster: ResolveInput['cluster']): boolean {
  if (spec.namespaces && !spec.namespaces.includes(cluster.namespace)) return false;
  if (spec.selector && !selects(spec.selector, cluster.labels)) return false;
  // Only the cluster's name is hashed, so that neither a restore nor a renamed policy selects other clusters.
  return spec.percent === undefined || hashBucket(cluster.key, 100) < spec.percent;
}

function hibernationOrdersOf({ source, settings }: Layer): HibernationOrder[] {
  const schedules = (settings.schedules ?? []).filter(({ hibernate }) => hibernate);
  const orders: HibernationOrder[] = [];
  if (settings.hibernate) orders.push({ source, setting: 'hibernate', id: source });
  if (schedules.length > 0)
    orders.push({ source, setting: 'schedules', id: `${source}/${digest(schedules, 8)}` });
  return orders;
}

/** Objects merge field by field; lists and plain values replace. */
function mergeInto(
  target: Record<string, unknown>,
  layer: Record<string, unknown>,
  onSet: (path: string) => void,
): void {
  for (const [name, value] of Object.entries(layer)) {
    if (isRecord(value)) {
      const existing = target[name];
      const child = isRecord(existing) ? existing : {};
      target[name] = child;
      mergeInto(child, value, (path) => onSet(`${name}.${path}`));
    } else if (value !== undefined) {
      target[name] = value;
      onSet(name);
    }
  }
}
