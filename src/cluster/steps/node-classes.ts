// The condition NodeClassesReady: every node class has the userdata and images of its shim.
import { ConditionError } from '../../contracts/condition-error.ts';
import type { NodeClassInput } from '../../contracts/provider.ts';
import { timestamp } from '../../util/text.ts';
import type { Context } from '../context.ts';
import type { ClassFindings } from '../decide/replicas.ts';
import { keepShims } from './shims.ts';
import { storeSecret } from './tokens.ts';

/** Resolves to undefined if the classes could not be looked at. */
export async function keepNodeClasses(context: Context): Promise<ClassFindings | undefined> {
  const { cluster, guest, provider, report, runtime } = context;
  if (!guest || cluster.deletedAt !== undefined) return undefined;
  const classes = guest.nodeClasses(provider);
  if (!classes) {
    const message = `the ${provider.name} provider needs no userdata`;
    report.succeed('ShimReady', message);
    report.succeed('NodeClassesReady', message);
    return { areInjected: true, mustStop: false };
  }
  const demand = await classes.demand().catch((error: unknown) => report.fail('NodeClassesReady', error));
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
    });
    await runtime.handle.publishSubnets?.(result.subnets);
    const tokens = runtime.tokens.latest;
    if (result.files && tokens) await storeSecret(context, guest, tokens, result.files);
    return result;
  });
  if (!synced) return undefined;

  const { problems, tokenExpiresAt, nodeVersion, blocksLaunches, mustStop = false } = synced;
  for (const problem of problems) report.fail('NodeClassesReady', problem);
  report.againIn(synced.againInMs);
  if (nodeVersion) report.measure({ nodeVersion });
  if (tokenExpiresAt !== undefined) reportExpiry(context, tokenExpiresAt);
  const isWaiting = problems.some(({ reason }) => reason === 'ShimPending' || reason === 'Reconciling');
  return { areInjected: shims.areHealthy && !blocksLaunches && !isWaiting, mustStop };
}

function karpenterState({ services, cluster, runtime }: Context): NodeClassInput['karpenter'] {
  const { isAtZero, isServing } = runtime.karpenter;
  const slot = services.upgrades.of(cluster.key);
  // After a failed upgrade the old version goes on running, and its classes need new tokens.
  if (slot && !slot.failed && !isAtZero) return 'upgrading';
  return isAtZero && !isServing ? 'stopped' : 'running';
}

function reportExpiry({ report, clock }: Context, expiresAt: number): void {
  report.measure({ tokenExpiresAt: timestamp(expiresAt) });
  report.againAt(expiresAt);
  if (expiresAt > clock.now()) return;
  const message = `a node class holds a token that expired at ${timestamp(expiresAt)}`;
  report.fail('NodeClassesReady', new ConditionError('TokenExpired', message));
}
