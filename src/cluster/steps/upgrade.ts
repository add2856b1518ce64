import type { KarpenterVersion } from '../../api/record.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import { checkStoredVersions, type CrdSet } from '../../karpenter/crds.ts';
import { WholeObject } from '../../kube/objects/metadata.ts';
import { Crds } from '../../kube/objects/resources.ts';
import { digest } from '../../util/digest.ts';
import { sameJson } from '../../util/json.ts';
import type { Pass } from '../context.ts';
import { judgeUpgrade, UPGRADE_DEADLINE_MS, type Trial } from '../decide/upgrade.ts';
import type { Guest } from '../runtime/guest.ts';

/** A guest that keeps refusing the new version's objects must not keep the slots busy. */
const RETRY_UPGRADE_MS = 30_000;

/** A cluster keeps its version of Karpenter until it gets one of the fleet's upgrade slots. */
export async function versionToRun(
  pass: Pass,
  guest: Guest,
  wanted: KarpenterVersion,
  set: CrdSet,
): Promise<KarpenterVersion> {
  const { record, decision, report, upgrades, cluster, installation } = pass;
  const current = record.karpenter;
  if (!current || sameJson(current, wanted)) {
    report.pass('KarpenterUpToDate');
    return wanted;
  }
  // A start can be held for long, so a stopped Karpenter starts as it was, and takes its turn afterwards.
  if (decision.action !== 'run' || installation.karpenter.isAtZero) return current;

  const upgraded = await report.step('KarpenterUpToDate', async () => {
    if (Date.now() < installation.nextUpgradeAt) {
      report.againAt(installation.nextUpgradeAt);
      throw new ConditionError(
        'UpgradeQueued',
        'the new version could not be installed, and is tried again shortly',
      );
    }
    for (const crd of current.crds === set.digest ? [] : set.crds) {
      const live = await guest.client.get(Crds, crd.metadata, WholeObject);
      if (live) checkStoredVersions(live, crd);
    }
    // A Karpenter that is down finishes no rotation, and the new version may be what repairs it.
    if (installation.karpenter.isServing) {
      const classes = guest.nodeClasses(pass.provider);
      await classes?.demand();
      if (classes?.isRotating())
        throw new ConditionError('UpgradeQueued', 'a token rotation is finishing', { retry: true });
    }
    if (current.crds !== set.digest && !upgrades.of(cluster.key)) {
      upgrades.checkRoom(cluster.key);
      // A guest that refuses the new CRDs keeps a Karpenter that works, and takes no slot.
      for (const crd of set.crds) await guest.client.apply(crd, { dryRun: true });
    }
    await upgrades.take(cluster.key, digest(wanted), installation.karpenter.isServing);
    return wanted;
  });
  return upgraded ?? current;
}

/** Frees the cluster's slot, or halts the rollout, however the pass went: a slot that is forgotten stalls the fleet. */
export async function settleUpgrade(pass: Pass): Promise<void> {
  const { upgrades, cluster, report, installation } = pass;
  const slot = upgrades.of(cluster.key);
  if (!slot) return;
  const karpenter = await stateOf(pass, slot.target);
  const isGuestSound = pass.guest !== undefined && !report.hasFailed('GuestReady');
  const verdict = judgeUpgrade({ slot, karpenter, isGuestSound, now: Date.now() });
  if (verdict === 'halt') await upgrades.markFailed(cluster.key);
  if (verdict !== 'free') {
    report.againAt(slot.since + UPGRADE_DEADLINE_MS);
    return;
  }
  if (karpenter === 'not applied' && !report.raced)
    installation.nextUpgradeAt = Date.now() + RETRY_UPGRADE_MS;
  await upgrades.free(cluster.key);
  // A rotation may have been waiting for this.
  report.againIn(0);
}

async function stateOf(
  { decision, record, installation }: Pass,
  target: string,
): Promise<Trial['karpenter']> {
  if (decision.action !== 'run' || installation.karpenter.isAtZero) return 'stopped';
  if (digest(record.karpenter) !== target) return 'not applied';
  // The watch may still show the old version, which is healthy.
  const problem = await installation.karpenter.check({ live: true }).catch(asConditionError);
  if (!problem) return 'ready';
  return problem.reason === 'KarpenterFailed' ? 'failed' : 'starting';
}
