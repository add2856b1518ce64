import { GUEST_STATUS, KARPENTER } from '../../api/names.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import type { Provider } from '../../contracts/provider.ts';
import { listClaims } from '../../karpenter/claims.ts';
import { guestAccount, guestRbac } from '../../karpenter/rbac.ts';
import { ConfigMaps, Deployments, manifest, Secrets, ServiceAccounts } from '../../kube/objects/resources.ts';
import { someOf } from '../../util/text.ts';
import type { Pass } from '../context.ts';
import type { Guest } from '../runtime/guest.ts';
import type { Installation } from '../runtime/runtime.ts';
import { keepCredentials } from './credentials.ts';
import { unclaimedMachines } from './start-guard.ts';

const STOP_POLL_MS = 500;

/** Switches off a cluster that has no claims: stops Karpenter, makes sure of it, then removes what we added. */
export async function remove(pass: Pass): Promise<void> {
  const { guest, installation, report } = pass;
  const decided = pass.decision;
  pass.decision = { ...decided, phase: 'Paused' };
  try {
    await installation.karpenter.stop();
    if (!guest)
      throw new ConditionError('GuestUnreachable', 'what the operator added to the guest cannot be removed');
    if (!pass.record.removing) await confirmNoMachines(pass, guest);
    await uninstall(installation, pass.provider, pass.cluster, guest);
    await pass.upgrades.free(pass.cluster.key);
    report.outcomes.clear();
    report.againIn(0);
    pass.decision = decided;
  } catch (error) {
    report.fail('Ready', error);
  }
}

async function confirmNoMachines(pass: Pass, guest: Guest): Promise<void> {
  const { installation, report, record, cluster } = pass;
  const cloud = await keepCredentials(pass);
  // Karpenter may have launched until the moment it stopped.
  if (!(await installation.karpenter.hasStopped()) || (await listClaims(guest.client)).length > 0) {
    report.againIn(STOP_POLL_MS);
    throw new ConditionError('Removing', 'waiting for Karpenter to stop');
  }
  if (!(record.karpenter ?? record.recovered) || cluster.conflict) return;
  const machines = await unclaimedMachines(cloud, []);
  if (machines.length === 0) return removeLeftovers(pass, cloud);
  const message = `there is no NodeClaim, but the cloud still has ${someOf(machines)}`;
  throw new ConditionError('MachinesWithoutClaims', message, { retry: true });
}

/** Launch templates and instance profiles cost nothing, so a cloud that keeps them does not hold up the cluster. */
export async function removeLeftovers({ cluster, notify }: Pass, cloud: Cloud): Promise<void> {
  // They may be those of the other Karpenter.
  if (cluster.conflict) return;
  const failure = await cloud.removeLeftovers?.().catch(asConditionError);
  if (!failure) return;
  const message = `Not all that Karpenter created for infraID ${cluster.infraID} could be deleted: ${failure.message}`;
  await notify({ type: 'Warning', reason: 'ResourcesLeft', message });
}

/**
 * Removes all that we added but the CRDs and node classes, and ends no machine.
 * The finalizer goes last, so that a removal that is cut short is taken up again.
 */
export async function uninstall(
  installation: Installation,
  provider: Provider,
  cluster: HostedCluster,
  guest: Guest | undefined,
  { keepBackup = false } = {},
): Promise<void> {
  const { settings } = await installation.amendRecord({ removing: true });
  for (const kind of [Deployments, Secrets, ServiceAccounts]) {
    await installation.applier.remove(
      manifest(kind, { namespace: cluster.controlPlaneNamespace, name: KARPENTER }),
    );
  }
  if (guest) {
    await provider.handOver?.(guest.client);
    const objects = [
      ...provider.admissionPolicies(cluster),
      ...guestRbac(provider.guestRules, false),
      guestAccount,
      manifest(ConfigMaps, GUEST_STATUS),
    ];
    await Promise.all(objects.map((object) => guest.applier.remove(object)));
  }
  await installation.handle.removeObjects(guest);
  // A cluster that is moving shares its folder with its new operator.
  if (cluster.pausedUntil === undefined) await installation.payloads.removeAll(settings);
  if (!keepBackup) await installation.backups.remove({ cluster: cluster.key, record: cluster });
  await installation.handle.removeFinalizer();
}
