// The condition NodesUpToDate: a change replaces the cluster's nodes only in its turn and its maintenance window.
import { RolloutStatus } from '../../api/rollout-status.ts';
import type { Settings } from '../../api/settings.ts';
import type { Claim } from '../../contracts/claim.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Provider, Replacement } from '../../contracts/provider.ts';
import { maintenanceAt, nextMaintenanceAfter } from '../../gates/windows.ts';
import { findCondition, isTrue } from '../../kube/objects/metadata.ts';
import { messageOf } from '../../util/errors.ts';
import { timestamp, withinCalendar } from '../../util/text.ts';
import type { Context, Inputs, Services } from '../context.ts';
import {
  changedParts,
  isSuperseded,
  judgeRollout,
  pacedChange,
  withValuesOf,
  type PacedChange,
  type RolloutFacts,
} from '../decide/rollout.ts';
import { hasTurn, type Slot } from '../decide/slots.ts';
import type { ClassFindings } from './node-classes.ts';
import { NEEDS_NEW_SETTINGS } from './shims.ts';

/** A cluster gives up its turn when no node has been replaced for this many times `--rotation-settle`. */
const PATIENCE = 10;
/** One in which no node has drifted gives it up sooner. */
const PATIENCE_WITHOUT_DRIFT = 3;
/** Karpenter has no timeout for a node that registers and never becomes Ready. */
const READY_WITHIN_MS = 20 * 60_000;
const WITHIN_BUDGETS = 'Karpenter replaces them within its disruption budgets';

/** Takes out of the settings what has to wait for the cluster's turn. */
export function paceSettings(
  { cluster, resolution, provisioner }: Inputs,
  services: Services,
  provider: Provider,
  asked: Settings | ConditionError,
): Pick<Context, 'proposed' | 'pacedChange'> {
  const { record } = cluster;
  if (!record?.karpenter || asked instanceof ConditionError)
    return { proposed: asked, pacedChange: undefined };
  const { nodeVersion } = provisioner?.status ?? {};
  const whole = { cluster, provider, nodeVersion, from: record.settings, to: asked };
  const change = pacedChange(whole, services.view.platform, resolution.origins);
  if (!change || !services.hasNodes()) return { proposed: asked, pacedChange: undefined };
  return { proposed: withValuesOf(asked, record.settings, change.changes), pacedChange: change };
}

/** Adopts a paced change if its time has come. Resolves to what may become of running nodes now. */
export async function startRollout(context: Context): Promise<Replacement> {
  const { runtime, provider, report, action, clock } = context;
  const windows = provider.defersReplacement ? runtime.record.settings : {};
  const { isOpen, changesAt } = maintenanceAt(windows, clock.now());
  report.againAt(changesAt);
  if (action === 'run')
    await takeTurn(context, isOpen).catch((error: unknown) => report.fail('NodesUpToDate', error));
  const isHeld = runtime.record.heldRollout !== undefined;
  return { isDeferred: isHeld || changesAt < Infinity, isDue: isOpen && !isHeld };
}

async function takeTurn(context: Context, isOpen: boolean): Promise<void> {
  const { pacedChange: paced, runtime, provisioner, services, cluster, clock, report, guest } = context;
  const { settings, heldRollout } = runtime.record;
  const change = paced ?? heldRollout;
  const isRolling = hasTurn(services.rollouts.of(cluster.key));
  if (!change || (!guest && !isRolling)) return;
  const { target, changes } = change;
  const next = paced ? withValuesOf(settings, paced.asked, changes) : settings;
  const { rollout: before, nodes = 0 } = provisioner?.status ?? {};
  const queuedAt = (before?.target === target ? before.queuedAt : undefined) ?? timestamp(clock.now());
  // Every cluster that gets the change must have joined the queue before the first is chosen.
  const choosesAt = Date.parse(queuedAt) + Math.max(2000, services.settleMs / 10);
  try {
    if (!isRolling && !isOpen && nodes > 0) throw outsideWindow(context);
    if (!isRolling && clock.now() < choosesAt)
      throw new ConditionError('RolloutQueued', 'other clusters take the change first');
    if (!isRolling && nodes === 0) services.rollouts.checkRoom(cluster.key, target);
    else await takeSlot(context, change, next);
    await runtime.amendRecord({ settings: next, heldRollout: undefined });
  } catch (error) {
    report.againAt(choosesAt);
    report.measure({ rollout: waitingStatus(error, { changes, nodesLeft: nodes, target }, queuedAt) });
    if (paced) await adoptForNewMachines(context, paced);
    throw error;
  }
}

/** Where no machine can join with the old settings, new ones get the change at once, and only running nodes wait. */
async function adoptForNewMachines(
  { runtime, provider, provisioner }: Context,
  { target, changes, asked }: PacedChange,
): Promise<void> {
  const { reason = '' } = findCondition(provisioner?.status?.conditions ?? [], 'ShimReady') ?? {};
  if (!NEEDS_NEW_SETTINGS.includes(reason) || !provider.defersReplacement) return;
  const forMachines = changes.filter((path) => path !== 'nodePools');
  const settings = withValuesOf(runtime.record.settings, asked, forMachines);
  await runtime.amendRecord({ settings, heldRollout: { target, changes } });
}

/** A cluster that waits for its window is not in the queue, and so holds up no other. */
function waitingStatus(
  error: unknown,
  change: Pick<RolloutStatus, 'changes' | 'nodesLeft' | 'target'>,
  queuedAt: string,
): RolloutStatus {
  const given = error instanceof ConditionError ? error.reason : undefined;
  const reason = RolloutStatus.shape.reason.catch('RolloutQueued').parse(given);
  return { reason, message: messageOf(error), ...change, ...(reason !== 'OutsideWindow' && { queuedAt }) };
}

function takeSlot(
  context: Context,
  { target, changes }: Omit<PacedChange, 'asked'>,
  next: Settings,
): Promise<void> {
  const { services, cluster, guest, provisioner } = context;
  const failedAt = (provisioner?.status?.nodeClasses ?? []).flatMap(({ lastFailedLaunchAt }) =>
    lastFailedLaunchAt ? Date.parse(lastFailedLaunchAt) : [],
  );
  const createdAt = guest?.claims.values().map((claim) => claim.createdAt) ?? [context.clock.now()];
  const launchedAfter = [...createdAt, ...failedAt].reduce((latest, time) => Math.max(latest, time), 0);
  const isServing = failedAt.length === 0 && isTrue(provisioner?.status?.conditions ?? [], 'ShimReady');
  return services.rollouts.take(cluster.key, target, isServing, {
    changes,
    applied: changedParts(context.runtime.record.settings, next),
    launchedAfter,
  });
}

/** Ends the cluster's turn, or halts the rollout. It runs however the other steps went, or the fleet would wait. */
export async function settleRollout(
  context: Context,
  replacement?: Replacement,
  classes?: ClassFindings,
): Promise<void> {
  const { services, cluster, runtime, guest, report } = context;
  const { rollouts } = services;
  const outdated = new Set(classes?.states?.flatMap(({ outdatedClaims = [] }) => outdatedClaims));
  const claims = guest?.claims.values().filter(({ deleting }) => !deleting) ?? [];
  const isOld = ({ metadata, isDrifted }: Claim): boolean => isDrifted || outdated.has(metadata.name);
  const nodesLeft = claims.filter(isOld).length;
  const show = (reason: RolloutStatus['reason'], message: string, changes: string[] = []): void => {
    report.fail('NodesUpToDate', new ConditionError(reason, message));
    report.measure({ rollout: { reason, message, changes, nodesLeft } });
  };

  const applied = rollouts.of(cluster.key)?.rollout?.applied;
  const isLeaving = context.action === 'remove' || context.action === 'delete';
  if (isLeaving || (applied && isSuperseded(applied, runtime.record.settings)))
    await rollouts.free(cluster.key);
  const slot = rollouts.of(cluster.key);
  const facts = slot && rolloutFacts(context, slot, { claims, isOld, isDue: replacement?.isDue, classes });
  const turn = facts && (await settleTurn(context, facts));
  if (turn) {
    show(turn.reason, turn.message, slot.rollout?.changes);
    return;
  }
  const { changes } = rollouts.of(cluster.key)?.rollout ?? {};
  const isUnderWay = outdated.size > 0 || (changes !== undefined && nodesLeft > 0);
  if (!isUnderWay || context.pacedChange || runtime.record.heldRollout) return;
  if (replacement?.isDue) show('NodesBeingReplaced', WITHIN_BUDGETS, changes);
  else show('OutsideWindow', outsideWindow(context).message, changes);
}

/** Resolves to what the turn waits for, unless it is over. */
async function settleTurn(
  { services: { rollouts }, cluster }: Context,
  facts: RolloutFacts,
): Promise<Pick<RolloutStatus, 'reason' | 'message'> | undefined> {
  const verdict = judgeRollout(facts);
  if (verdict === 'halt') await rollouts.markFailed(cluster.key);
  if (verdict === 'halt' || (verdict === 'keep' && facts.slot.failed))
    return { reason: 'RolloutFailed', message: facts.failure ?? 'no new node has become Ready' };
  if (verdict === 'keep') return { reason: 'NodesBeingReplaced', message: waitsFor(facts) };
  const outcome = { hasPassed: verdict === 'pass' };
  if (facts.isDelivered && facts.nodesLeft === 0) await rollouts.free(cluster.key, outcome);
  else await rollouts.park(cluster.key, outcome);
  return undefined;
}

function rolloutFacts(
  { runtime, services, report, clock, action }: Context,
  slot: Slot,
  found: {
    claims: Claim[];
    isOld: (claim: Claim) => boolean;
    isDue: boolean | undefined;
    classes: ClassFindings | undefined;
  },
): RolloutFacts {
  const { claims, isOld, classes } = found;
  const now = clock.now();
  const isSettled = now >= slot.since + services.settleMs;
  const old = claims.filter(isOld);
  const nodesLeft = old.length;
  if (runtime.rolloutProgress?.since !== slot.since)
    runtime.rolloutProgress = { since: slot.since, nodesLeft, at: now, pools: new Set() };
  const progress = runtime.rolloutProgress;
  if (progress.nodesLeft !== nodesLeft) Object.assign(progress, { nodesLeft, at: now });
  for (const { poolName } of old) progress.pools.add(poolName);
  const isUntouched = progress.pools.size === 0 && classes?.areInjected;
  const stallsAt = progress.at + (isUntouched ? PATIENCE_WITHOUT_DRIFT : PATIENCE) * services.settleMs;
  if (!slot.parked) report.againIn(services.settleMs / 2);

  // A node of a pool that the change leaves alone shows nothing about it.
  const fresh = claims.filter(
    (claim) =>
      claim.createdAt > (slot.rollout?.launchedAfter ?? 0) &&
      !isOld(claim) &&
      progress.pools.has(claim.poolName),
  );
  const unready = fresh.filter(({ isInitialized }) => !isInitialized);
  const stuck = unready.find(({ nodeName, createdAt }) => nodeName && now - createdAt > READY_WITHIN_MS);
  const failing = classes?.states?.find(({ name }) => {
    const { lastFailedLaunchAt = '' } = runtime.gate.history.failuresOf(name) ?? {};
    return Date.parse(lastFailedLaunchAt) > (slot.rollout?.launchedAfter ?? 0);
  });
  const failures = [
    isSettled && classes?.invalidShim,
    failing && `a machine of node class ${failing.name} did not join`,
    stuck && `the node of NodeClaim ${stuck.metadata.name} has not become Ready`,
  ];
  return {
    slot,
    isRunning: action === 'run',
    isDelivered: isSettled && classes?.areInjected === true,
    launches: {
      hasReadyNode: unready.length < fresh.length,
      isAnyJoining: unready.some(({ createdAt }) => now - createdAt <= READY_WITHIN_MS),
    },
    failure: failures.find((failure) => typeof failure === 'string'),
    nodesLeft,
    isStalled: now >= stallsAt || (found.isDue === false && isSettled),
  };
}

function waitsFor({ launches, isDelivered }: RolloutFacts): string {
  if (!isDelivered) return 'waiting for the node classes to get the change';
  if (launches.hasReadyNode) return WITHIN_BUDGETS;
  return launches.isAnyJoining
    ? 'waiting for the first new node to be Ready'
    : 'waiting for Karpenter to launch a new node';
}

function outsideWindow({ runtime, clock }: Context): ConditionError {
  const next = nextMaintenanceAfter(runtime.record.settings, clock.now());
  return new ConditionError(
    'OutsideWindow',
    `the next maintenance window begins at ${timestamp(withinCalendar(next))}`,
  );
}
