import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { timestamp } from '../../util/text.ts';
import { providerNamed } from '../providers.ts';
import type { Installation } from '../runtime/runtime.ts';
import { uninstall } from './removal.ts';

/**
 * For a record whose cluster has gone, while another object has taken its name. If that is the same cluster,
 * restored, it takes over the record. Otherwise the record makes way, and its backup accounts for the machines.
 */
export async function meetNamesake(cluster: HostedCluster, installation: Installation): Promise<void> {
  const { record, namesake, deletedAt, pausedUntil } = cluster;
  const { handle } = installation;
  if (!record || (await handle.readLive())?.namesake !== namesake) {
    throw new ConditionError('Reconciling', 'a watch of the management cluster is behind', { retry: true });
  }
  const isDeleted = deletedAt !== undefined && pausedUntil === undefined;
  if (!record.removing) {
    if (!isDeleted && (await handle.isRestored(record))) {
      await installation.amendRecord({ uid: namesake });
      return;
    }
    await installation.backUp({ deletedAt: isDeleted ? timestamp(deletedAt) : undefined });
  }
  await uninstall(installation, providerNamed(record.provider), cluster, undefined, { keepBackup: true });
}
