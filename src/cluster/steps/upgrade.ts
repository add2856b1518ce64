// The condition KarpenterUpToDate.
import type { KarpenterVersion } from '../../api/record.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { checkStoredVersions, type CrdSet } from '../../karpenter/crds.ts';
import { classesInUse } from '../../karpenter/node-pools.ts';
import { WholeObject } from '../../kube/objects/metadata.ts';
import { Crds } from '../../kube/objects/resources.ts';
import { digest } from '../../util/digest.ts';
import { sameJson } from '../../util/json.ts';
import type { Context } from '../context.ts';
import { judgeUpgrade, UPGRADE_DEADLINE_MS, type UpgradeFacts } from '../decide/upgrade.ts';
import type { Guest } from '../runtime/guest.ts';

/** A guest that keeps refusing the new version's objects must not keep the slots busy. */
const RETRY_UPGRADE_MS = 30_000;

/** A cluster keeps its version of Karpenter until it gets one of the fleet's upgrade slots. */
export async function versionToRun(
  context: Context,
  guest: Guest,
  wanted: KarpenterVersion,
  set: CrdSet,
): Promise<KarpenterVersion> {
  const { action, report, cluster, runtime, clock } = context;
  const { upgrades } = context.services;
  const current = runtime.record.karpenter;
  if (!current || sameJson(current, wanted)) {
    report.succeed('KarpenterUpToDate');
    return wanted;
  }
  // A stopped Karpenter starts on its old version and is upgraded later, since a start can wait long for an admin.
  if (action !== 'run' || runtime.karpenter.isAtZero) return current;

  const upgraded = await report.step('KarpenterUpToDate', async () => {
    const retryAt = (runtime.unusedSlot.startedAt ?? -Infinity) + RETRY_UPGRADE_MS;
    runtime.unusedSlot.update(clock.now() < retryAt, clock.now());
    if (clock.now() < retryAt) {
      report.againAt(retryAt);
      const message = 'the new version could not be installed, and is tried again shortly';
      throw new ConditionError('UpgradeQueued', message);
    }
    for (const crd of current.crds === set.digest ? [] : set.crds) {
      const live = await guest.client.get(Crds, crd.metadata, WholeObject);
      if (live) checkStoredVersions(live, crd);
    }
    // A Karpenter that is down finishes no rotation, and the new version may be what repairs it.
    if (runtime.karpenter.isServing) {
      const classes = guest.nodeClasses(context.provider);
      await classes?.demand(classesInUse(guest.nodePools.values()));
      if (classes?.isRotating?.())
        throw new ConditionError('UpgradeQueued', 'a token rotation is finishing', { retry: true });
    }
    if (current.crds !== set.digest && !upgrades.of(cluster.key)) {
      upgrades.checkRoom(cluster.key, digest(wanted));
      // A guest that refuses the new CRDs keeps a Karpenter that works, and takes no slot.
      for (const crd of set.crds) await guest.client.apply(crd, { dryRun: true });
    }
    await upgrades.take(cluster.key, digest(wanted), runtime.karpenter.isServing);
    return wanted;
  });
  return upgraded ?? current;
}

/** Frees the cluster's slot, or halts the rollout. It runs however the other steps went, or the fleet would wait. */
export async function settleUpgrade(
  context: Context,
  { isGuestReady = false, isDeployed = false } = {},
): Promise<void> {
  const { cluster, report, runtime, clock } = context;
  const { upgrades } = context.services;
  const slot = upgrades.of(cluster.key);
  if (!slot) return;
  const karpenter = await stateOf(context, slot.target, isDeployed);
  const verdict = judgeUpgrade({ slot, karpenter, isGuestReady, now: clock.now() });
  if (verdict === 'halt') await upgrades.markFailed(cluster.key);
  if (verdict !== 'free') {
    report.againAt(slot.since + UPGRADE_DEADLINE_MS);
    return;
  }
  runtime.unusedSlot.update(karpenter === 'not applied', clock.now());
  await upgrades.free(cluster.key);
  // A rotation may have been waiting for this.
  report.againIn(0);
}

async function stateOf(
  { action, runtime }: Context,
  target: string,
  isDeployed: boolean,
): Promise<UpgradeFacts['karpenter']> {
  if (action !== 'run' || runtime.karpenter.isAtZero) return 'stopped';
  if (digest(runtime.record.karpenter) !== target && !isDeployed) return 'not applied';
  // The watch may still show the old version, which is healthy.
  const problem = await runtime.karpenter.check({ live: true }).catch((error: unknown) => error);
  if (!problem) return 'ready';
  return problem instanceof ConditionError && problem.reason === 'KarpenterFailed' ? 'failed' : 'starting';
}
