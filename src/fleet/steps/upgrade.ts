import type { KarpenterVersion } from '../../api/record.ts';
import { Blocked } from '../../contracts/blocked.ts';
import { digest } from '../../kube/digest.ts';
import { sameJson } from '../../kube/json.ts';
import { WholeObject } from '../../kube/objects.ts';
import { Crds } from '../../kube/resources.ts';
import { checkStoredVersions, type CrdSet } from '../../providers/karpenter/crds.ts';
import type { Guest } from '../guest.ts';
import { amendRecord, type Pass } from './pass.ts';

/** As long as Kubernetes gives a Deployment to make progress. */
const UPGRADE_DEADLINE_MS = 10 * 60_000;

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
    for (const crd of current.crds === set.digest ? [] : set.crds) {
      const live = await guest.client.get(Crds, crd.metadata, WholeObject);
      if (live) checkStoredVersions(live, crd);
    }
    // A Karpenter that is down finishes no rotation, and the new version may be what repairs it.
    if (installation.karpenter.isServing) {
      const classes = guest.nodeClasses(pass.provider);
      await classes?.demand();
      if (classes?.isRotating())
        throw new Blocked('UpgradeQueued', 'a token rotation is finishing', { retry: true });
    }
    await upgrades.take(cluster.key, digest(wanted));
    await amendRecord(pass, { karpenter: wanted });
    return wanted;
  });
  return upgraded ?? current;
}

/** Frees the cluster's slot, or halts the rollout, however the pass went: a slot that is forgotten stalls the fleet. */
export async function settleUpgrade(pass: Pass): Promise<void> {
  const { upgrades, cluster, decision, report, installation } = pass;
  const slot = upgrades.of(cluster.key);
  if (!slot) return;
  const karpenter = report.outcomes.get('KarpenterReady');
  const deadline = slot.since + UPGRADE_DEADLINE_MS;
  // A Karpenter that we have stopped says nothing about its version.
  const isOnTrial = decision.action === 'run' && !installation.karpenter.isAtZero;
  // Suspending a cluster whose upgrade has failed must not let that version go on to the others.
  const isDone = isOnTrial ? karpenter?.ok : !slot.failed;
  if (isDone) {
    await upgrades.free(cluster.key);
    // A rotation may have been waiting for this.
    report.againIn(0);
  } else if (karpenter?.reason === 'KarpenterFailed' || Date.now() >= deadline) {
    await upgrades.markFailed(cluster.key);
  } else {
    report.againAt(deadline);
  }
}
