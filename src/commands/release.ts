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
import { uninstall } from '../cluster/steps/removal.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { listClaims } from '../karpenter/claims.ts';
import { ignoring, isConflict } from '../kube/client/errors.ts';
import { refOf } from '../kube/objects/resources.ts';
import { writeStatus } from '../kube/runtime/status.ts';
import { backoffMs } from '../util/backoff.ts';
import { messageOf } from '../util/errors.ts';
import type { Session } from './session.ts';

export interface ClusterRelease {
  cluster: string;
  result: 'released' | 'would be released' | 'not installed' | 'failed';
  /** NodeClaims, whose machines run on. From the last status if the guest is unreachable. */
  unmanagedNodes?: number | undefined;
  /** Why what we added to the guest stays there. */
  guestError?: string | undefined;
  /** The source that has a running operator install again. */
  reinstalledBy?: string | undefined;
  /** The hosted cluster is being deleted, and nothing will end its machines now. */
  deleting?: boolean;
  error?: string;
}

const CONCURRENT_CLUSTERS = 16;
const CONFLICT_ATTEMPTS = 6;

/** Stands in for a record that is lost, and lets the operator finish a release that was cut short. */
const LOST_RECORD: ClusterRecord = {
  format: 1,
  provider: PROVIDERS[0]?.name ?? '',
  gate: { enabled: false, source: 'default' },
  overruled: [],
  settings: {},
  removing: true,
};

/** Uninstalls from one cluster, or from all. One that fails does not stop the others. */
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
    await session.read([...fleet, ...Object.values(workloads)]);
    const known = view.platform.keys().sort();
    if (key !== undefined && !known.includes(key)) throw session.notFound(key);

    const releases = (key === undefined ? known : [key]).map((each) => new Release(session, workloads, each));
    const due = releases.filter((each) => key !== undefined || each.isInstalled);
    return await pMap(due, (each) => each.run(dryRun), { concurrency: CONCURRENT_CLUSTERS });
  } finally {
    for (const cache of Object.values(workloads)) cache.stop();
  }
}

class Release {
  readonly #session: Session;
  readonly #workloads: Workloads;
  readonly #key: string;

  constructor(session: Session, workloads: Workloads, key: string) {
    this.#session = session;
    this.#workloads = workloads;
    this.#key = key;
  }

  get isInstalled(): boolean {
    if (this.#session.view.platform.recordState(this.#key) !== 'nothing') return true;
    // Somebody may have taken off both the finalizer and the record.
    const namespace = this.#readableCluster()?.controlPlaneNamespace;
    return this.#workloads.Deployment.get({ namespace, name: KARPENTER }) !== undefined;
  }

  async run(dryRun: boolean): Promise<ClusterRelease> {
    const cluster = this.#key;
    if (!this.isInstalled) return { cluster, result: 'not installed' };
    try {
      const { guestError, unmanagedNodes } = await this.#countNodes();
      const outlook = this.#outlook();
      const found = { unmanagedNodes, guestError, ...outlook };
      if (dryRun) return { cluster, result: 'would be released', ...found };
      return { cluster, result: 'released', ...found, ...(await this.#uninstall(guestError)) };
    } catch (error) {
      return { cluster, result: 'failed', error: messageOf(error) };
    }
  }

  async #countNodes(): Promise<Pick<ClusterRelease, 'unmanagedNodes' | 'guestError'>> {
    try {
      return { unmanagedNodes: (await this.#session.withGuest(this.#key, listClaims)).length };
    } catch (error) {
      const { nodeClaims } = this.#session.view.provisioners.get(this.#key)?.status ?? {};
      return { unmanagedNodes: nodeClaims, guestError: messageOf(error) };
    }
  }

  /** What the operator makes of the cluster once its record is gone. */
  #outlook(): Pick<ClusterRelease, 'reinstalledBy' | 'deleting'> {
    const readable = this.#readableCluster();
    if (!readable) {
      const { gate } = this.#session.view.provisioners.get(this.#key)?.status ?? {};
      return { reinstalledBy: gate?.enabled ? gate.source : undefined };
    }
    const cluster = { ...readable, record: undefined };
    const resolution = this.#session.resolve(cluster);
    const { action } = decideAction({ cluster, resolution, claims: 'unknown', previous: undefined });
    return {
      reinstalledBy: action === 'run' ? resolution.gate.source : undefined,
      deleting: cluster.deletedAt !== undefined,
    };
  }

  async #uninstall(knownGuestError: string | undefined): Promise<Partial<ClusterRelease>> {
    const { client, view } = this.#session;
    const damaged = view.platform.recordState(this.#key) !== 'record';
    if (damaged) {
      await this.#session.withHandle(this.#key, (handle) =>
        this.#retryConflicts(() => handle.saveRecord(LOST_RECORD)),
      );
      // A running operator can have finished already.
      if (!this.#readableCluster() && view.platform.recordState(this.#key) === 'nothing') return {};
    }
    const cluster = this.#session.cluster(this.#key);
    const outlook = this.#outlook();
    const provider = providerNamed(cluster.record?.provider ?? cluster.cloud);
    const options = { client, view, workloads: this.#workloads, settleMs: 0, wake: () => undefined };
    const runtime = new ClusterRuntime(cluster, options);
    let guestError = knownGuestError;
    try {
      let guest: Guest | undefined;
      try {
        if (guestError === undefined) guest = await runtime.connect();
      } catch (error) {
        guestError = messageOf(error);
      }
      await this.#withdrawReady();
      await this.#markReleased(cluster.record, guest === undefined);
      if (!damaged) await this.#retryConflicts(() => this.#markRemoving(runtime));
      await this.#retryConflicts(async () => {
        // A running operator joins in. Once it has let go, any record is that of a new installation.
        if (this.#readableCluster()?.record?.removing) await uninstall(runtime, provider, cluster, guest);
      });
    } finally {
      runtime.close();
    }
    return { ...outlook, guestError };
  }

  async #markRemoving(runtime: ClusterRuntime): Promise<void> {
    if (this.#readableCluster()?.record) await runtime.amendRecord({ removing: true });
  }

  /** Otherwise the operator could take a backup, or what stays in the guest, for the sign of a record that was lost. */
  async #markReleased(record: ClusterRecord | undefined, isGuestLeft: boolean): Promise<void> {
    const annotations = {
      [ANNOTATIONS.released]: record?.since ?? '',
      [ANNOTATIONS.leftInGuest]: isGuestLeft ? 'true' : null,
    };
    const patch = { metadata: { annotations } };
    await ignoring([403, 404], this.#session.client.patch(Autoprovisioners, refOf(this.#key), patch));
  }

  /** With the operator down, nobody else would take back Ready. One that runs writes its own status over this. */
  async #withdrawReady(): Promise<void> {
    const { client, view } = this.#session;
    const provisioner = view.provisioners.get(this.#key);
    if (!provisioner?.status) return;
    const { observedGeneration, conditions = [] } = notReadyStatus(
      provisioner,
      {
        reason: 'Removing',
        message: 'released with `autoprovision release`',
      },
      client.clock.now(),
    );
    const { gate, operatorAnswers } = provisioner.status;
    const ready = conditions.filter(({ type }) => type === 'Ready');
    const status = { observedGeneration, phase: 'Disabled', gate, operatorAnswers, conditions: ready };
    await writeStatus(client, { resource: Autoprovisioners, cache: view.provisioners }, provisioner, status);
  }

  #readableCluster(): HostedCluster | undefined {
    return this.#session.view.readableCluster(this.#key);
  }

  /** The wait lets the watch bring the version that won. */
  async #retryConflicts(work: () => Promise<void>): Promise<void> {
    for (let attempt = 1; ; attempt += 1) {
      try {
        await work();
        return;
      } catch (error) {
        if (!isConflict(error) || attempt === CONFLICT_ATTEMPTS) throw error;
        await this.#session.client.clock.sleep(backoffMs(attempt));
      }
    }
  }
}
