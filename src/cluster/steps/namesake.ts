import type { HostedCluster } from '../../contracts/cluster.ts';
import { timestamp } from '../../util/text.ts';
import { providerNamed } from '../providers.ts';
import type { ClusterRuntime } from '../runtime/runtime.ts';
import { watchIsBehind } from './record.ts';
import { uninstall } from './removal.ts';

/**
 * For a record whose cluster has gone, while another object has taken its name. If that is the same cluster,
 * restored, it takes over the record. Otherwise we uninstall, and keep the backup, from which
 * fleet/orphans.ts ends or reports the old machines.
 */
export async function meetNamesake(cluster: HostedCluster, runtime: ClusterRuntime): Promise<void> {
  const { record, namesake, deletedAt, pausedUntil } = cluster;
  const { handle } = runtime;
  if (!record || (await handle.readLive())?.namesake !== namesake) throw watchIsBehind();
  const isDeleted = deletedAt !== undefined && pausedUntil === undefined;
  if (!record.removing) {
    if (!isDeleted && (await handle.isRestored?.(record))) {
      await runtime.amendRecord({ uid: namesake });
      return;
    }
    await runtime.backUp({ deletedAt: isDeleted ? timestamp(deletedAt) : undefined });
  }
  await uninstall(runtime, providerNamed(record.provider), cluster, undefined, { keepBackup: true });
}
