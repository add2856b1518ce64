import pMap from 'p-map';
import { Autoprovisioners } from '../api/autoprovisioner.ts';
import { Policies } from '../api/policy.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { Provider } from '../contracts/provider.ts';
import type { FleetView } from '../fleet/view.ts';
import { overrideLayer, type PolicyLayer } from '../gates/layers.ts';
import { applies } from '../gates/resolve.ts';
import { listClaims } from '../karpenter/claims.ts';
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
  /** If the guest could not be read, `names` is missing and this is an upper bound from the last status. */
  count: number | undefined;
  /** The name of each node, or of its claim until it registers. */
  names?: string[];
  guestError?: string;
}

export interface ClusterPlan extends Omit<Forecast, 'nodes'> {
  nodes: AffectedNodes | undefined;
}

export interface Plan {
  clusters: ClusterPlan[];
  unchanged: number;
  warnings: string[];
}

const CONCURRENT_GUESTS = 32;

/** What applying the proposal would change. It only reads. */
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
  const unseen = keys.filter((key) => !session.operatorAnswers(key));
  if (unseen.length > 0)
    warnings.push(`no operator has reported on ${someOf(unseen)}: ${NO_OPERATOR_ANSWERS}`);

  const forecasts = clusters.flatMap((cluster) => {
    const status = view.provisioners.get(cluster.key)?.status ?? {};
    const after = session.resolve(cluster, { policies, override: proposal.overrides.get(cluster.key) });
    const change = forecast({
      platform: view.platform,
      cluster,
      status,
      before: session.resolve(cluster),
      after,
    });
    return change ? { change, provider: recordedProvider(cluster) } : [];
  });
  const withNodes = async ({ change, provider }: (typeof forecasts)[number]): Promise<ClusterPlan> => ({
    ...change,
    nodes: change.nodes && (await affectedNodes(session, change.cluster, change.nodes, provider)),
  });
  return {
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

async function affectedNodes(
  session: Session,
  key: string,
  nodes: NodeEffect,
  provider: Provider | undefined,
): Promise<AffectedNodes> {
  const { effect } = nodes;
  try {
    const names = await session.withGuest(key, (guest) =>
      nodeNames(guest, nodes.exceptPinned ? provider?.classPins : undefined),
    );
    return { effect, count: names.length, names };
  } catch (error) {
    return {
      effect,
      count: session.view.provisioners.get(key)?.status?.nodeClaims,
      guestError: messageOf(error),
    };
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
