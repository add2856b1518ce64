import { ANNOTATIONS } from '../../api/names.ts';
import type { KarpenterVersion } from '../../api/record.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { deployment, POD_PATHS, podAccount } from '../../karpenter/deployment.ts';
import { amendRecord, type Pass } from '../context.ts';
import type { Guest } from '../runtime/guest.ts';
import { keepCredentials, startupFiles } from './credentials.ts';
import { installInGuest } from './guest.ts';
import { keepNodeClasses } from './node-classes.ts';
import { findObstacle } from './preflight.ts';
import { checkStartIsSafe } from './start-guard.ts';

export interface Upkeep {
  cloud: Cloud;
  /** Set once the guest has all that this version of Karpenter needs. */
  version?: KarpenterVersion | undefined;
  classesInjected?: boolean;
}

/** All of the job but Karpenter's Deployment: what goes on whether it runs or not. */
export async function upkeep(pass: Pass): Promise<Upkeep> {
  const { guest, report, cluster, provider } = pass;
  const cloud = await keepCredentials(pass);
  // What a guest shows is enough to hold its deletion, but it takes an order to install anything for it.
  if (!guest || pass.record.recovered) return { cloud };
  if (cluster.conflict) {
    // The guest's Karpenter objects are another's now, and our policies would refuse its writes.
    await report.step('GuestReady', async () => {
      for (const policy of provider.admissionPolicies(cluster)) await guest.applier.remove(policy);
      const isShielded = guest.claims.values().some((claim) => ANNOTATIONS.shieldedHash in claim.annotations);
      if (isShielded) await provider.handOver?.(guest.client);
    });
    return { cloud };
  }
  const version = await report.step('GuestReady', () => installInGuest(pass, guest));
  const classesInjected =
    version !== undefined && cluster.deletedAt === undefined && (await keepNodeClasses(pass, guest));
  return { cloud, version, classesInjected };
}

export async function run(pass: Pass): Promise<void> {
  const { guest, report, installation } = pass;
  const { cloud, version, classesInjected } = await upkeep(pass);
  const obstacle = guest && (await findObstacle(pass, cloud, 'launching'));
  const conflict = report.outcomes.get('GuestReady');
  if (installation.karpenter.isAtZero || conflict?.reason === 'Conflict')
    pass.decision = { ...pass.decision, phase: 'Pending' };
  // A Karpenter that starts on classes that we have not taken over yet would find their nodes drifted.
  if (!guest || !version || obstacle || (installation.karpenter.isAtZero && !classesInjected)) return;

  await report.step('KarpenterReady', async () => {
    await deployKarpenter(pass, guest, version, cloud);
    await installation.karpenter.check();
  });
}

/** Without `cloud`, starts even if that ends nodes. */
export async function deployKarpenter(
  pass: Pass,
  guest: Guest,
  version: KarpenterVersion,
  cloud?: Cloud,
): Promise<void> {
  const { cluster, provider, installation, report } = pass;
  if (installation.karpenter.isAtZero) {
    if (!installation.tokens.latest || report.hasFailed('KarpenterReady')) {
      throw new ConditionError('Waiting', 'Karpenter has no credentials yet');
    }
    if (cloud?.failure) throw cloud.failure;
    if (cloud) await checkStartIsSafe(pass, guest, cloud);
  }
  // A first start is recorded before it can launch anything. An upgrade is recorded once it has been applied.
  if (!pass.record.karpenter) await amendRecord(pass, { karpenter: version });
  const { settings } = pass.record;
  const namespace = cluster.controlPlaneNamespace;
  await installation.applier.ensure(podAccount(namespace));
  await installation.applier.ensure(
    deployment({
      ...provider.pod(cluster, settings, POD_PATHS),
      namespace,
      image: version.image,
      sidecarImage: version.sidecarImage,
      settings: settings.karpenter,
      conventions: await installation.handle.podConventions(),
      files: startupFiles(pass, guest),
    }),
  );
  await amendRecord(pass, { karpenter: version });
}
