// The cluster's record is stored beside our finalizer. It has all that is needed to pause, drain or delete the
// cluster once its policy is gone.
import { ANNOTATIONS } from '../../api/names.ts';
import type { Settings } from '../../api/settings.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Context, Inputs } from '../context.ts';
import { gateRecord } from '../decide/drain-orders.ts';
import { decideAction } from '../decide/phase.ts';
import { identityOf } from '../decide/settings.ts';

/** Creates the record before the first side effect, with these settings, or brings it up to date. */
export async function keepRecord(context: Context, settings: Settings): Promise<void> {
  const { cluster, resolution, provisioner, provider, action, runtime } = context;
  if (cluster.record?.removing) return;
  const code = cluster.record?.bypass?.code;
  const isAcknowledged =
    code !== undefined && provisioner?.metadata.annotations[ANNOTATIONS.acknowledge] === code;
  if (isAcknowledged) {
    runtime.offences.forgive();
    runtime.quota.excuseAll();
  }
  const current = {
    ...gateRecord(cluster, resolution, provisioner?.status?.phase),
    ...identityOf(cluster),
    ...(await runtime.handle.fingerprint?.()),
    // A pause can call off a deletion, and a restored cluster is not being deleted.
    ...(action !== 'delete' && { deletedAt: undefined, terminatingSince: undefined }),
    ...((action === 'run' || action === 'drain') && { recovered: undefined }),
    ...(isAcknowledged && { bypass: undefined }),
  };
  const since = new Date(context.clock.now()).toISOString();
  if (cluster.record) await runtime.amendRecord(current);
  else await runtime.saveRecord({ format: 1, provider: provider.name, settings, since, ...current });
}

/**
 * Call it before what cannot be undone. Each watch lags by its own amount, so together they can show a state that
 * never existed. This throws unless the API server's present state calls for the same action.
 */
export async function confirmAction(context: Context): Promise<Pick<Inputs, 'cluster' | 'resolution'>> {
  const cluster = await context.runtime.handle.readLive();
  if (!cluster) throw watchIsBehind();
  // No policy has a say in a deletion, so one that cannot be read must not delay it.
  const resolution =
    cluster.deletedAt === undefined ? await context.services.resolveLive(cluster) : context.resolution;
  const previous = context.provisioner?.status?.phase;
  if (decideAction({ cluster, resolution, previous, claims: 'yes' }).action !== context.action)
    throw watchIsBehind();
  return { cluster, resolution };
}

export function watchIsBehind(): ConditionError {
  return new ConditionError('Reconciling', 'a watch of the management cluster is behind', { retry: true });
}
