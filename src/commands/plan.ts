import pMap from 'p-map';
import { Autoprovisioners } from '../api/autoprovisioner.ts';
import { Policies } from '../api/policy.ts';
import type { Settings } from '../api/settings.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { Provider } from '../contracts/provider.ts';
import { rolloutOrder } from '../fleet/pacing.ts';
import type { FleetView } from '../fleet/view.ts';
import { overrideLayer, type PolicyLayer } from '../gates/layers.ts';
import { applies } from '../gates/resolve.ts';
import { listClaims } from '../karpenter/claims.ts';
import { NodePools, PoolRequirements } from '../karpenter/node-pools.ts';
import { whyNotAllowed } from '../karpenter/requirements.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { messageOf } from '../util/errors.ts';
import { someOf } from '../util/text.ts';
import { forecast, recordedProvider, type Forecast, type NodeEffect } from './forecast.ts';
import { NO_OPERATOR_ANSWERS } from './gates.ts';
import { listReadable } from './list-readable.ts';
import type { Proposal } from './proposal.ts';
import type { Session } from './session.ts';

export interface AffectedNodes {
  effect: NodeEffect['effect'];
  /** If the guest cluster could not be read, `names` is missing and this is an upper bound from the status. */
  count: number | undefined;
  /** The name of each node, or of its NodeClaim if the node has not registered yet. */
  names?: string[];
  guestError?: string;
}

export interface ClusterPlan extends Omit<Forecast, 'nodes' | 'newRules' | 'isPaced'> {
  nodes: AffectedNodes | undefined;
}

export interface Plan {
  clusters: ClusterPlan[];
  /** The clusters that take the change one after the other, in the order in which they are expected to. */
  rolloutOrder: string[];
  unchanged: number;
  warnings: string[];
}

const CONCURRENT_GUESTS = 32;

/** Works out what applying the proposed policies and overrides would change. It writes nothing. */
export async function plan(session: Session, proposal: Proposal): Promise<Plan> {
  const { view } = session;
  const policies = proposedLayers(view, proposal);
  const keys = view.platform.keys().sort();
  const warnings: string[] = [];
  const clusters = keys.flatMap((key) => {
    const cluster = orConditionError(() => view.platform.cluster(key));
    if (!(cluster instanceof ConditionError)) return cluster ?? [];
    warnings.push(`${key} is left as it is: ${cluster.message}`);
    return [];
  });

  for (const [key, spec] of proposal.overrides) {
    const { problem } = overrideLayer(spec, view.registry);
    if (problem) throw new Error(`${Autoprovisioners.kind} ${key}: ${problem}`);
    if (!keys.includes(key))
      warnings.push(`there is no hosted cluster ${key}, so its override does nothing yet`);
  }
  for (const policy of policies.filter(({ name }) => proposal.policies.has(name))) {
    if (policy.problem) throw new Error(`${Policies.kind} ${policy.name}: ${policy.problem}`);
    if (!clusters.some((cluster) => applies(policy, cluster)))
      warnings.push(`${policy.source} matches no cluster`);
  }
  const unseen = keys.filter((key) => !session.status(key).operatorAnswers);
  if (unseen.length > 0)
    warnings.push(`no operator has reported on ${someOf(unseen)}: ${NO_OPERATOR_ANSWERS}`);

  const forecasts = clusters.flatMap((cluster) => {
    const status = session.status(cluster.key);
    const before = session.resolve(cluster);
    const after = session.resolve(cluster, { policies, override: proposal.overrides.get(cluster.key) });
    const change = forecast({
      platform: view.platform,
      cluster,
      status,
      before,
      after,
      now: session.client.clock.now(),
    });
    return change ? { cluster, change } : [];
  });
  const withNodes = async ({ cluster, change }: (typeof forecasts)[number]): Promise<ClusterPlan> => {
    const { nodes, notes, newRules, isPaced, ...rest } = change;
    return {
      ...rest,
      nodes: nodes && (await affectedNodes(session, cluster, nodes)),
      notes: [...notes, ...(newRules ? await ruleNotes(session, cluster, newRules) : [])],
    };
  };
  const paced = forecasts
    .filter(({ change }) => change.isPaced)
    .map(({ cluster: { key }, change }) => ({
      key,
      nodes: session.status(key).nodes ?? 0,
      windowAt: change.nextWindowAt ?? '',
    }));
  return {
    rolloutOrder: rolloutOrder(paced)
      .sort((a, b) => a.windowAt.localeCompare(b.windowAt))
      .map(({ key }) => key),
    clusters: await pMap(forecasts, withNodes, { concurrency: CONCURRENT_GUESTS }),
    unchanged: keys.length - forecasts.length,
    warnings,
  };
}

function proposedLayers(view: FleetView, proposal: Proposal): PolicyLayer[] {
  const stored = view.policies.values().map(({ metadata, spec }) => [metadata.name, spec] as const);
  const specs = new Map([...stored, ...proposal.policies]);
  return view.toLayers([...specs].map(([name, spec]) => ({ metadata: { name }, spec })));
}

/** What new rules would stop in one guest, and which of its machines would break them. */
async function ruleNotes(session: Session, cluster: HostedCluster, settings: Settings): Promise<string[]> {
  const provider = recordedProvider(cluster);
  const rules = provider?.launchRules?.(settings);
  if (!provider || !rules) return [];
  const refusals = async (guest: KubeClient): Promise<string[]> => {
    const classes = (await provider.refusedClasses?.(guest, settings)) ?? [];
    const pools = await listReadable(guest, NodePools, PoolRequirements);
    return [
      ...[...classes].map(([name, rule]) => `Node class ${name} would stop launching: ${rule}.`),
      ...pools.flatMap(({ metadata, spec }) => {
        const cause = whyNotAllowed(spec.template.spec.requirements, rules);
        return cause ? `NodePool ${metadata.name} would stop launching: ${cause}.` : [];
      }),
    ];
  };
  const notes = await session
    .withGuest(cluster.key, refusals)
    .catch((error: unknown) => [`Its node classes cannot be checked against the rules: ${messageOf(error)}`]);
  const kept = (session.status(cluster.key).usage?.byType ?? [])
    .filter(
      ({ instanceType, capacityType }) =>
        rules.allowsType?.(instanceType) === false || rules.capacityTypes?.includes(capacityType) === false,
    )
    .map(({ nodes, instanceType, capacityType }) => `${nodes} ${capacityType} ${instanceType}`);
  return kept.length > 0
    ? [...notes, `These machines would break the rules, and be kept: ${someOf(kept)}.`]
    : notes;
}

async function affectedNodes(
  session: Session,
  cluster: HostedCluster,
  nodes: NodeEffect,
): Promise<AffectedNodes> {
  const { effect, exceptPinned } = nodes;
  const pins = exceptPinned ? recordedProvider(cluster)?.classPins : undefined;
  try {
    const names = await session.withGuest(cluster.key, (guest) => nodeNames(guest, pins));
    return { effect, count: names.length, names };
  } catch (error) {
    return { effect, count: session.status(cluster.key).nodeClaims, guestError: messageOf(error) };
  }
}

async function nodeNames(guest: KubeClient, pins: Provider['classPins']): Promise<string[]> {
  const classes = pins ? await listReadable(guest, pins.resource, pins.schema) : [];
  const pinned = classes.filter(({ pinnedVersion }) => pinnedVersion).map(({ metadata }) => metadata.name);
  return (await listClaims(guest))
    .filter(({ deleting, className }) => !deleting && !pinned.includes(className))
    .map(({ nodeName, metadata }) => nodeName ?? metadata.name)
    .sort();
}
