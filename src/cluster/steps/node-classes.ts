// The condition NodeClassesReady: every node class has the userdata and images of its shim.
import { ConditionError } from '../../contracts/condition-error.ts';
import {
  MAX_NODE_CLASSES,
  type NodeClassInput,
  type NodeClassReport,
  type NodeClassState,
  type Replacement,
} from '../../contracts/provider.ts';
import { refusesLaunch } from '../../karpenter/launch-policy.ts';
import { classesInUse } from '../../karpenter/node-pools.ts';
import { timestamp } from '../../util/text.ts';
import type { Context } from '../context.ts';
import type { Guest } from '../runtime/guest.ts';
import { tagMachines } from './machine-tags.ts';
import { keepShims } from './shims.ts';
import { storeSecret } from './tokens.ts';

export interface ClassFindings {
  /** Undefined if their state cannot be told now. */
  states: NodeClassState[] | undefined;
  areInjected: boolean;
  /** Set if the platform refuses a shim's release, config or template. It says why. */
  invalidShim?: string | undefined;
}

/** Resolves to undefined if the classes could not be looked at. */
export async function keepNodeClasses(
  context: Context,
  replacement: Replacement,
): Promise<ClassFindings | undefined> {
  const { cluster, guest, provider, report, runtime } = context;
  if (!guest || cluster.deletedAt !== undefined) return undefined;
  const classes = guest.nodeClasses(provider);
  if (!classes) return withoutUserData(context, guest);
  const inUse = classesInUse(guest.nodePools.values());
  const demand = await classes
    .demand(inUse)
    .catch((error: unknown) => report.fail('NodeClassesReady', error));
  if (!demand) return undefined;
  const shims = await keepShims(context, guest, demand);
  if (!shims) return undefined;

  const synced = await report.step('NodeClassesReady', async () => {
    const result = await classes.sync({
      cluster,
      settings: runtime.record.settings,
      bootstraps: shims.bootstraps,
      frozen: cluster.pausedUntil !== undefined,
      karpenter: karpenterState(context),
      replacement,
      inUse,
      tokenExpiry: (userData) => runtime.handle.tokenExpiry(userData),
      isPaused: (name) => isPaused(context, guest, name),
    });
    await runtime.handle.publishSubnets?.(result.subnets);
    const tokens = runtime.tokens.latest;
    if (result.files && tokens) await storeSecret(context, guest, tokens, result.files);
    return result;
  });
  if (!synced) return undefined;
  await tagMachines(context, synced.machineTags);

  reportClasses(context, synced, inUse);
  const problems = [synced.problem, ...(synced.classes ?? []).map(({ problem }) => problem)];
  const isWaiting = problems.some(
    (problem) => problem?.reason === 'ShimPending' || problem?.reason === 'Reconciling',
  );
  const areInjected = shims.areHealthy && !synced.blocksLaunches && !isWaiting;
  return { states: synced.classes, areInjected, invalidShim: shims.invalid };
}

/** Such a provider's classes are not ours to keep, so the gate knows them only by the NodePools that name them. */
function withoutUserData({ provider, report }: Context, { nodePools }: Guest): ClassFindings {
  const message = `the ${provider.name} provider needs no userdata`;
  report.succeed('ShimReady', message);
  report.succeed('NodeClassesReady', message);
  const names = [...new Set(nodePools.values().map(({ className }) => className))].sort();
  const states = names.slice(0, MAX_NODE_CLASSES).map((name) => ({ name, revision: name }));
  return { states: nodePools.failure ? undefined : states, areInjected: true };
}

/** The API server is asked only once the policy has been written. */
async function isPaused({ runtime }: Context, guest: Guest, className: string): Promise<boolean> {
  // No launch can begin from a class that no NodePool uses.
  const { nodePools } = guest;
  if (!nodePools.failure && !nodePools.values().some((pool) => pool.className === className)) return true;
  const launches = runtime.gate.launchesOf(className);
  return (launches === 'paused' || launches === 'closed') && refusesLaunch(guest.client, className);
}

function reportClasses({ report }: Context, synced: NodeClassReport, inUse: Set<string>): void {
  const { classes = [], nodeVersion } = synced;
  if (synced.problem) report.fail('NodeClassesReady', synced.problem);
  for (const { name, subject, problem } of classes) {
    if (!problem) continue;
    const { reason, message, retry } = problem;
    const named = new ConditionError(reason, `${subject?.kind ?? 'node class'} ${name}: ${message}`, {
      retry,
    });
    if (inUse.has(name)) report.fail('NodeClassesReady', named);
    else report.warn('NodeClassesReady', named);
  }
  report.againIn(synced.againInMs);
  if (nodeVersion) report.measure({ nodeVersion });
  const expiries = classes.flatMap(({ tokenExpiresAt }) => tokenExpiresAt ?? []);
  if (expiries.length > 0) report.measure({ tokenExpiresAt: timestamp(Math.min(...expiries)) });
}

function karpenterState({ services, cluster, runtime }: Context): NodeClassInput['karpenter'] {
  const { isAtZero, isServing } = runtime.karpenter;
  const slot = services.upgrades.of(cluster.key);
  // After a failed upgrade the old version goes on running, and its classes need new tokens.
  if (slot && !slot.failed && !isAtZero) return 'upgrading';
  return isAtZero && !isServing ? 'stopped' : 'running';
}
