import { BASE_SHIM, GuestFailure, type Bootstraps, type ShimDemand } from '../../contracts/bootstrap.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { NodeClassInput } from '../../contracts/provider.ts';
import { timestamp } from '../../util/text.ts';
import type { Pass } from '../context.ts';
import { tokenSupply } from '../decide/token-supply.ts';
import type { Guest } from '../runtime/guest.ts';
import { storeSecret } from './credentials.ts';

/** Keeps the shims, and injects what they give. Resolves to whether no class is still waiting for its data. */
export async function keepNodeClasses(pass: Pass, guest: Guest): Promise<boolean> {
  const { cluster, record, report, installation } = pass;
  const { settings } = record;
  const frozen = cluster.pausedUntil !== undefined;
  const classes = guest.nodeClasses(pass.provider);
  if (!classes) {
    for (const step of ['ShimReady', 'NodeClassesReady'] as const) {
      report.pass(step, `the ${pass.provider.name} provider needs no userdata`);
    }
    return true;
  }
  const demand = await classes.demand().catch((error: unknown) => report.fail('NodeClassesReady', error));
  if (!demand) return false;

  const bootstraps = await report.step('ShimReady', () => keepShims(pass, guest, demand, frozen));
  if (!bootstraps) return false;
  const base = bootstraps.get(BASE_SHIM);
  if (base instanceof ConditionError) report.fail('ShimReady', base);
  else report.figures.nodeVersion = base?.version;
  report.tokenSupply = tokenSupply(base, classes.holdsRotations?.(karpenterState(pass)) ?? false, Date.now());
  reportSkew(pass, bootstraps);
  for (const bootstrap of bootstraps.values()) {
    if (!(bootstrap instanceof ConditionError)) report.againAt(bootstrap.renewAt ?? bootstrap.overdueAt);
  }

  const synced = await report.step('NodeClassesReady', async () => {
    const result = await classes.sync({
      cluster,
      settings,
      bootstraps,
      frozen,
      karpenter: karpenterState(pass),
    });
    await installation.handle.publishSubnets(result.subnets);
    const tokens = installation.tokens.latest;
    if (result.files && tokens) await storeSecret(pass, guest, tokens, result.files);
    return result;
  });
  if (!synced) return false;
  // A drain means to remove nodes, and a paused platform allows no change of replicas.
  if (synced.mustStop && pass.decision.action === 'run') await installation.karpenter.stop();
  const { problems, tokenExpiresAt, againInMs } = synced;
  for (const problem of problems) report.fail('NodeClassesReady', problem);
  report.againIn(againInMs);
  if (synced.nodeVersion) report.figures.nodeVersion = synced.nodeVersion;
  if (tokenExpiresAt !== undefined) reportExpiry(pass, tokenExpiresAt);
  return (
    !synced.blocksLaunches &&
    !report.hasFailed('ShimReady') &&
    !problems.some(({ reason }) => ['ShimPending', 'Reconciling'].includes(reason))
  );
}

async function keepShims(pass: Pass, guest: Guest, demand: ShimDemand, frozen: boolean): Promise<Bootstraps> {
  const { installation, provider, report } = pass;
  const { settings } = pass.record;
  const onProblem = (problem: ConditionError): void => report.fail('ShimReady', problem);
  try {
    const given = await installation.handle.syncShims(demand, { settings, guest, frozen, onProblem });
    return await installation.payloads.deliver(given, provider.delivery, settings);
  } catch (error) {
    if (error instanceof GuestFailure) throw error.cause;
    report.tokenSupply = tokenSupply(undefined, false, Date.now());
    throw error;
  }
}

function karpenterState({ upgrades, cluster, installation }: Pass): NodeClassInput['karpenter'] {
  const { isAtZero, isServing } = installation.karpenter;
  if (upgrades.of(cluster.key) && !isAtZero) return 'upgrading';
  return isAtZero && !isServing ? 'stopped' : 'running';
}

function reportSkew({ report }: Pass, bootstraps: Bootstraps): void {
  for (const bootstrap of bootstraps.values()) {
    if (bootstrap instanceof ConditionError) continue;
    if (bootstrap.skew)
      report.fail('NodeVersionSupported', new ConditionError('VersionSkew', bootstrap.skew));
    else report.pass('NodeVersionSupported');
  }
}

function reportExpiry({ report }: Pass, expiresAt: number): void {
  report.figures.tokenExpiresAt = timestamp(expiresAt);
  report.againAt(expiresAt);
  if (expiresAt > Date.now()) return;
  report.fail(
    'NodeClassesReady',
    new ConditionError('TokenExpired', `a node class holds a token that expired at ${timestamp(expiresAt)}`),
  );
}
