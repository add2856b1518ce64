import { KARPENTER } from '../../api/names.ts';
import type { ClusterRecord } from '../../api/record.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { ClusterHandle } from '../../contracts/platform.ts';
import type { FleetView } from '../../fleet/view.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { ApiError } from '../../kube/client/errors.ts';
import type { Ref } from '../../kube/objects/resources.ts';
import type { Applier } from '../../kube/runtime/apply.ts';
import { sameJson } from '../../util/json.ts';
import { backupName, Backups, type Backup } from './backups.ts';
import { CloudAccess } from './cloud-access.ts';
import { Guest } from './guest.ts';
import { Karpenter } from './karpenter.ts';
import { Payloads } from './payloads.ts';
import { Tokens } from './tokens.ts';
import { ourApplier, type Workloads } from './workloads.ts';

export interface InstallationOptions {
  client: KubeClient;
  view: FleetView;
  workloads: Workloads;
  settleMs: number;
  mayWrite?: () => boolean;
  wake: () => void;
}

/** All that is open for a cluster that has, or is getting, a Karpenter. It holds nothing that a restart would lose. */
export class Installation {
  readonly infraID: string;
  readonly handle: ClusterHandle;
  readonly applier: Applier;
  readonly karpenter: Karpenter;
  readonly tokens: Tokens;
  readonly clouds: CloudAccess;
  readonly payloads: Payloads;
  readonly backups: Backups;
  /** Since when the cloud has shown no machine of a deleted cluster. */
  emptySince: number | undefined;
  /** When this cluster may next take an upgrade slot, after it had to give one back unused. */
  nextUpgradeAt = 0;
  /** Whether it knows of a removal. One that `release` has begun must stop a pass that would put things back. */
  isRemoving: boolean;
  readonly #key: string;
  readonly #ref: Ref;
  readonly #options: InstallationOptions;
  readonly #abort = new AbortController();
  #guest: Guest | undefined;

  constructor(cluster: HostedCluster, options: InstallationOptions) {
    const { view, workloads, wake } = options;
    const { signal } = this.#abort;
    const client = options.client.until(signal);
    const ref = { namespace: cluster.controlPlaneNamespace, name: KARPENTER };
    this.infraID = cluster.infraID;
    this.isRemoving = cluster.record?.removing ?? false;
    this.#key = cluster.key;
    this.#ref = ref;
    this.#options = options;
    this.applier = ourApplier(client, { ...view.platform.caches, ...workloads });
    this.handle = view.platform.attach(cluster.key, { client, applier: this.applier, wake });
    this.karpenter = new Karpenter(client, workloads.Deployment, ref);
    this.payloads = new Payloads({ cluster: cluster.key, client, namespace: view.namespace, signal, wake });
    this.tokens = new Tokens(workloads.Secret, ref);
    this.backups = new Backups(client, workloads.Secret, view.namespace);
    this.clouds = new CloudAccess({
      clock: client.clock,
      token: () => this.cloudToken,
      onHealth: wake,
      signal,
    });
  }

  get guest(): Guest | undefined {
    return this.#guest;
  }

  /** Karpenter's Secret goes with its namespace, and the backup then has the only token. */
  get cloudToken(): string | undefined {
    return this.tokens.latest?.cloud ?? this.backup?.cloudToken;
  }

  get backup(): Backup | undefined {
    return this.backups.named(backupName({ cluster: this.#key, record: this }));
  }

  /** Copies the stored record, with these changes, and the cloud token to the cluster's backup. */
  async backUp(change: Partial<ClusterRecord> = {}): Promise<void> {
    const stored = this.#options.view.platform.cluster(this.#key)?.record;
    if (!stored || stored.removing) return;
    const record = { ...stored, infraID: this.infraID, ...change };
    await this.backups.store({ cluster: this.#key, record, cloudToken: this.tokens.latest?.cloud });
  }

  /** A file of Karpenter's Secret. */
  storedFile(name: string): string | undefined {
    return this.#options.workloads.Secret.get(this.#ref)?.data[name];
  }

  /** Follows a change of the guest's address or credentials. Throws ConditionError while it cannot be reached. */
  async connect(upstreamLease?: string): Promise<Guest> {
    const access = await this.handle.guestAccess();
    this.#abort.signal.throwIfAborted();
    if (!this.#guest || !sameJson(this.#guest.access, access)) {
      this.#guest?.close();
      const { settleMs, wake, mayWrite = () => true } = this.#options;
      this.#guest = new Guest({
        cluster: this.#key,
        access,
        bootstrapper: this.handle.bootstrapper,
        settleMs,
        upstreamLease,
        mayWrite,
        wake,
      });
    }
    return this.#guest.reachable();
  }

  /** Changes the stored record as it is now: `release` may have written it since the pass began. */
  async amendRecord(change: Partial<ClusterRecord>): Promise<ClusterRecord> {
    const stored = this.#options.view.platform.cluster(this.#key)?.record;
    if (!stored || (stored.removing && !change.removing))
      throw new ApiError(409, 'the cluster is being released');
    const record = { ...stored, ...change };
    this.isRemoving = record.removing ?? false;
    await this.handle.saveRecord(record);
    return record;
  }

  close(): void {
    this.#abort.abort();
    this.#guest?.close();
    this.handle.stop();
    this.payloads.stop();
  }
}
