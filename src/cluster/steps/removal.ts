import { GUEST_STATUS, KARPENTER } from '../../api/names.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import type { Provider } from '../../contracts/provider.ts';
import { listClaims } from '../../karpenter/claims.ts';
import { guestAccount, guestRbac } from '../../karpenter/rbac.ts';
import { ConfigMaps, Deployments, manifest, Secrets, ServiceAccounts } from '../../kube/objects/resources.ts';
import { someOf } from '../../util/text.ts';
import type { Context } from '../context.ts';
import type { Progress } from '../decide/phase.ts';
import type { Guest } from '../runtime/guest.ts';
import type { ClusterRuntime } from '../runtime/runtime.ts';
import { handOver } from './hand-over.ts';
import { confirmAction } from './record.ts';
import { unclaimedMachines } from './start-guard.ts';

const STOP_POLL_MS = 500;

/** For a cluster whose gate is off and that has no claims: makes sure of that, then removes what we added. */
export async function switchOff(context: Context, cloud: Cloud): Promise<Progress> {
  const { runtime, report, cluster } = context;
  const guest = guestToClean(context);
  // Karpenter may have launched until the moment it stopped.
  if (!(await runtime.karpenter.hasStopped()) || (await listClaims(guest.client)).length > 0) {
    report.againIn(STOP_POLL_MS);
    throw new ConditionError('Removing', 'waiting for Karpenter to stop');
  }
  if ((runtime.record.karpenter ?? runtime.record.recovered) && !cluster.conflict) {
    const machines = await unclaimedMachines(cloud, []);
    const message = `there is no NodeClaim, but the cloud still has ${someOf(machines)}`;
    if (machines.length > 0) throw new ConditionError('MachinesWithoutClaims', message, { retry: true });
    await removeLeftovers(context, cloud);
  }
  return finishRemoval(context);
}

/** Takes up a removal that a restart cut short, or that `release` has begun. Under a pause it waits. */
export async function resumeRemoval(context: Context): Promise<Progress> {
  if (context.action === 'delete') await confirmAction(context);
  return context.action === 'delete' || context.action === 'remove' ? finishRemoval(context) : {};
}

export async function finishRemoval(context: Context): Promise<Progress> {
  const { runtime, provider, cluster, services, report } = context;
  const isDeleted = context.action === 'delete';
  // A deleted cluster's guest is about to go, with all that is in it.
  const guest = isDeleted ? undefined : guestToClean(context);
  const backup = isDeleted
    ? await runtime.backups.readLive({ cluster: cluster.key, record: cluster })
    : undefined;
  await uninstall(runtime, provider, cluster, guest, { keepBackup: backup?.left !== undefined });
  await services.upgrades.free(cluster.key);
  await services.rollouts.free(cluster.key);
  if (isDeleted) return {};
  report.againIn(0);
  return { isRemoved: true };
}

function guestToClean({ guest }: Context): Guest {
  if (guest) return guest;
  throw new ConditionError('GuestUnreachable', 'what the operator added to the guest cannot be removed');
}

/** Launch templates and instance profiles cost nothing, so a cloud that keeps them does not delay the cluster. */
export async function removeLeftovers({ cluster, events }: Context, cloud: Cloud): Promise<void> {
  // They may be those of the other Karpenter.
  if (cluster.conflict) return;
  const failure = await cloud.removeLeftovers?.().catch(asConditionError);
  if (!failure) return;
  const message = `Not all that Karpenter created for infraID ${cluster.infraID} could be deleted: ${failure.message}`;
  await events.record({ type: 'Warning', reason: 'ResourcesLeft', message });
}

/**
 * Removes all that we added but the CRDs and node classes, and ends no machine.
 * The finalizer goes last, so that a removal that is cut short is taken up again.
 */
export async function uninstall(
  runtime: ClusterRuntime,
  provider: Provider,
  cluster: HostedCluster,
  guest: Guest | undefined,
  { keepBackup = false } = {},
): Promise<void> {
  await runtime.amendRecord({ removing: true });
  const { settings } = runtime.record;
  for (const kind of [Deployments, Secrets, ServiceAccounts]) {
    await runtime.applier.remove(
      manifest(kind, { namespace: cluster.controlPlaneNamespace, name: KARPENTER }),
    );
  }
  if (guest) {
    await handOver(guest, provider, cluster);
    const objects = [
      ...guestRbac(provider.guestRules, false),
      guestAccount,
      manifest(ConfigMaps, GUEST_STATUS),
    ];
    await Promise.all(objects.map((object) => guest.applier.remove(object)));
  }
  await runtime.handle.removeObjects(guest);
  // A paused cluster may be moving, and its new operator then uses the same folder of the payload store.
  if (cluster.pausedUntil === undefined) await runtime.payloads.removeAll(settings);
  if (!keepBackup) await runtime.backups.remove({ cluster: cluster.key, record: cluster });
  await runtime.handle.removeFinalizer();
}
