import pMap from 'p-map';
import { Autoprovisioners } from '../api/autoprovisioner.ts';
import { ANNOTATIONS, KARPENTER } from '../api/names.ts';
import type { ClusterRecord } from '../api/record.ts';
import { decideAction } from '../cluster/decide/phase.ts';
import { providerNamed, PROVIDERS } from '../cluster/providers.ts';
import type { Guest } from '../cluster/runtime/guest.ts';
import { ClusterRuntime } from '../cluster/runtime/runtime.ts';
import { watchWorkloads, type Workloads } from '../cluster/runtime/workloads.ts';
import { notReadyStatus } from '../cluster/status/build.ts';
import { writeOurStatus } from '../cluster/status/conditions.ts';
import { uninstall } from '../cluster/steps/removal.ts';
import { listClaims } from '../karpenter/claims.ts';
import { ignoring, isConflict } from '../kube/client/errors.ts';
import { refOf } from '../kube/objects/resources.ts';
import { backoffMs } from '../util/backoff.ts';
import type { Clock } from '../util/clock.ts';
import { messageOf } from '../util/errors.ts';
import type { Session } from './session.ts';

export interface ClusterRelease {
  cluster: string;
  result: 'released' | 'would be released' | 'not installed' | 'failed';
  /** The number of NodeClaims, whose machines keep running. Taken from the status if the guest is unreachable. */
  unmanagedNodes?: number | undefined;
  /** Why the guest cluster could not be reached. The objects that the operator created there then stay. */
  guestError?: string | undefined;
  /** The source, such as a policy, that still turns the gate on, so that a running operator will install again. */
  reinstalledBy?: string | undefined;
  /** The hosted cluster is being deleted, and after the release nothing will terminate its machines. */
  deleting?: boolean;
  error?: string;
}

const CONCURRENT_CLUSTERS = 16;
const CONFLICT_ATTEMPTS = 6;

/** Replaces a missing or unreadable record, so that the operator can finish a release that is interrupted. */
const LOST_RECORD: ClusterRecord = {
  format: 1,
  provider: PROVIDERS[0]?.name ?? '',
  gate: { enabled: false, source: 'default' },
  overruled: [],
  settings: {},
  removing: true,
};

/** Uninstalls from one cluster, or from all if `key` is undefined. A failure in one does not stop the others. */
export async function release(
  session: Session,
  key: string | undefined,
  dryRun: boolean,
): Promise<ClusterRelease[]> {
  const { view, client } = session;
  const ignore = (): void => undefined;
  const workloads = watchWorkloads(client, ignore, ignore);
  try {
    // Our CRDs may be gone already, and the finalizers must still be removable.
    const fleet = (await session.hasOurCrds()) ? view.caches : Object.values(view.platform.caches);
    await session.waitForSync([...fleet, ...Object.values(workloads)]);
    const known = view.platform.keys().sort();
    if (key !== undefined && !known.includes(key)) throw session.notFound(key);

    const keys = key === undefined ? known.filter((each) => isInstalled(session, workloads, each)) : [key];
    const releaseOne = (each: string): Promise<ClusterRelease> =>
      releaseCluster(session, workloads, each, dryRun);
    return await pMap(keys, releaseOne, { concurrency: CONCURRENT_CLUSTERS });
  } finally {
    for (const cache of Object.values(workloads)) cache.stop();
  }
}

function isInstalled({ view }: Session, workloads: Workloads, key: string): boolean {
  if (view.platform.recordState(key) !== 'nothing') return true;
  // Somebody may have removed both the finalizer and the record, and left Karpenter's Deployment behind.
  const namespace = view.readableCluster(key)?.controlPlaneNamespace;
  return workloads.Deployment.get({ namespace, name: KARPENTER }) !== undefined;
}

async function releaseCluster(
  session: Session,
  workloads: Workloads,
  cluster: string,
  dryRun: boolean,
): Promise<ClusterRelease> {
  if (!isInstalled(session, workloads, cluster)) return { cluster, result: 'not installed' };
  try {
    const found = { ...(await countNodes(session, cluster)), ...outlookAfterRelease(session, cluster) };
    if (dryRun) return { cluster, result: 'would be released', ...found };
    const outcome = await removeInstallation(session, workloads, cluster, found.guestError);
    return { cluster, result: 'released', ...found, ...outcome };
  } catch (error) {
    return { cluster, result: 'failed', error: messageOf(error) };
  }
}

async function countNodes(session: Session, key: string): Promise<Partial<ClusterRelease>> {
  try {
    return { unmanagedNodes: (await session.withGuest(key, listClaims)).length };
  } catch (error) {
    return { unmanagedNodes: session.status(key).nodeClaims, guestError: messageOf(error) };
  }
}

/** Predicts what a running operator will do with the cluster once its record is gone. */
function outlookAfterRelease(session: Session, key: string): Partial<ClusterRelease> {
  const readable = session.view.readableCluster(key);
  if (!readable) {
    const { gate } = session.status(key);
    return { reinstalledBy: gate?.enabled ? gate.source : undefined };
  }
  const cluster = { ...readable, record: undefined };
  const resolution = session.resolve(cluster);
  const { action } = decideAction({ cluster, resolution, claims: 'unknown', previous: undefined });
  return {
    reinstalledBy: action === 'run' ? resolution.gate.source : undefined,
    deleting: cluster.deletedAt !== undefined,
  };
}

/** The guest cluster is left alone if `guestError` says that it could not be reached. */
async function removeInstallation(
  session: Session,
  workloads: Workloads,
  key: string,
  guestError: string | undefined,
): Promise<Partial<ClusterRelease>> {
  const { client, view } = session;
  const isRecordLost = view.platform.recordState(key) !== 'record';
  if (isRecordLost) {
    await session.withHandle(key, (handle) =>
      retryConflicts(client.clock, () => handle.saveRecord(LOST_RECORD)),
    );
    // A running operator may have seen that record, and finished the removal already.
    if (!view.readableCluster(key) && view.platform.recordState(key) === 'nothing') return {};
  }
  const cluster = session.cluster(key);
  const outlook = outlookAfterRelease(session, key);
  const provider = providerNamed(cluster.record?.provider ?? cluster.cloud);
  const options = { client, view, workloads, settleMs: 0, trialIntervalMs: 0, wake: () => undefined };
  const runtime = new ClusterRuntime(cluster, options);
  let guest: Guest | undefined;
  try {
    if (guestError === undefined) guest = await runtime.connect();
  } catch (error) {
    guestError = messageOf(error);
  }
  try {
    await markNotReady(session, key);
    // Without these annotations, the operator could take a backup, or leftovers in the guest, to mean a lost record.
    const annotations = {
      [ANNOTATIONS.released]: cluster.record?.since ?? '',
      [ANNOTATIONS.leftInGuest]: guest ? null : 'true',
    };
    await ignoring([403, 404], client.patch(Autoprovisioners, refOf(key), { metadata: { annotations } }));
    await retryConflicts(client.clock, async () => {
      if (!isRecordLost && view.readableCluster(key)?.record) await runtime.amendRecord({ removing: true });
    });
    await retryConflicts(client.clock, async () => {
      // A running operator uninstalls too. If it finished first, a record without `removing` is a new installation.
      if (view.readableCluster(key)?.record?.removing) await uninstall(runtime, provider, cluster, guest);
    });
  } finally {
    runtime.close();
  }
  return { ...outlook, guestError };
}

/** If the operator is down, nothing else would set Ready to false. If it is running, it overwrites this status. */
async function markNotReady({ client, view }: Session, key: string): Promise<void> {
  const provisioner = view.provisioners.get(key);
  if (!provisioner?.status) return;
  const cause = { reason: 'Removing', message: 'released with `autoprovision release`' } as const;
  const { observedGeneration, conditions = [] } = notReadyStatus(provisioner, cause, client.clock.now());
  const { gate, operatorAnswers } = provisioner.status;
  const ready = conditions.filter(({ type }) => type === 'Ready');
  const status = { observedGeneration, phase: 'Disabled' as const, gate, operatorAnswers, conditions: ready };
  await writeOurStatus(client, view.provisioners, provisioner, status);
}

/** Waits between attempts, so that the cache can receive the write that caused the conflict. */
async function retryConflicts(clock: Clock, work: () => Promise<void>): Promise<void> {
  for (let attempt = 1; ; attempt += 1) {
    try {
      await work();
      return;
    } catch (error) {
      if (!isConflict(error) || attempt === CONFLICT_ATTEMPTS) throw error;
      await clock.sleep(backoffMs(attempt));
    }
  }
}
