import { KARPENTER } from '../../api/names.ts';
import type { ClusterRecord } from '../../api/record.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { ClusterHandle } from '../../contracts/platform.ts';
import type { Provider } from '../../contracts/provider.ts';
import { ApiError } from '../../kube/client/errors.ts';
import type { Ref } from '../../kube/objects/resources.ts';
import type { Applier } from '../../kube/runtime/apply.ts';
import { sameJson } from '../../util/json.ts';
import { Stopwatch } from '../../util/stopwatch.ts';
import type { Services } from '../context.ts';
import { backupName, Backups } from './backups.ts';
import { CloudAccess } from './cloud-access.ts';
import { Guest } from './guest.ts';
import { Karpenter } from './karpenter.ts';
import { Payloads } from './payloads.ts';
import { Tokens } from './tokens.ts';
import { ourApplier } from './workloads.ts';
import { GateMemory } from './gate-memory.ts';

export interface ClusterRuntimeOptions extends Pick<
  Services,
  'client' | 'view' | 'workloads' | 'settleMs' | 'trialIntervalMs'
> {
  mayWrite?: () => boolean;
  wake: () => void;
}

/** The connections and clients that an installed cluster keeps between passes. A restart can rebuild all of it. */
export class ClusterRuntime {
  readonly handle: ClusterHandle;
  readonly applier: Applier;
  readonly karpenter: Karpenter;
  readonly tokens: Tokens;
  readonly gate: GateMemory;
  readonly payloads: Payloads;
  readonly backups: Backups;
  /** Runs while the cloud shows no machine of a deleted cluster. */
  readonly emptyCloud = new Stopwatch();
  /** Runs from when an upgrade slot had to be given back unused. */
  readonly unusedSlot = new Stopwatch();
  readonly #infraID: string;
  readonly #key: string;
  readonly #ref: Ref;
  readonly #options: ClusterRuntimeOptions;
  readonly #abort = new AbortController();
  /** By principal: the role that is in use, and a new one that is being tried. */
  readonly #clouds = new Map<string, CloudAccess>();
  #guest: Guest | undefined;
  #record: ClusterRecord | undefined;
  #isRemoving: boolean;

  constructor(cluster: HostedCluster, options: ClusterRuntimeOptions) {
    const { view, workloads, wake } = options;
    const { signal } = this.#abort;
    const client = options.client.until(signal);
    const ref = { namespace: cluster.controlPlaneNamespace, name: KARPENTER };
    this.#infraID = cluster.infraID;
    this.#isRemoving = cluster.record?.removing ?? false;
    this.#key = cluster.key;
    this.#ref = ref;
    this.#options = options;
    this.applier = ourApplier(client, { ...view.platform.caches, ...workloads });
    this.handle = view.platform.attach(cluster.key, { client, applier: this.applier, wake });
    this.karpenter = new Karpenter(client, workloads.Deployment, ref);
    this.payloads = new Payloads({ cluster: cluster.key, client, namespace: view.namespace, signal, wake });
    this.tokens = new Tokens(workloads.Secret, ref);
    const stored = view.provisioners.get(cluster.key)?.status?.nodeClasses;
    this.gate = new GateMemory(stored, options.trialIntervalMs);
    this.backups = new Backups(client, workloads.Secret, view.namespace);
  }

  /** False once a new cluster has taken the name, or once all that was installed has been removed. */
  isFor({ infraID, record }: HostedCluster): boolean {
    return infraID === this.#infraID && (record !== undefined || !this.#isRemoving);
  }

  async beginPass({ record }: HostedCluster): Promise<void> {
    this.#record = record;
    await this.karpenter.beginPass();
  }

  /** The cluster's record, with the changes that this pass has made. */
  get record(): ClusterRecord {
    if (!this.#record) throw new Error('the cluster has no record yet');
    return this.#record;
  }

  /** Whether this process knows of a removal. If `release` has begun one meanwhile, the running pass must stop. */
  get isRemoving(): boolean {
    return this.#isRemoving;
  }

  get guest(): Guest | undefined {
    return this.#guest;
  }

  /** Karpenter's Secret goes with its namespace, and the backup then has the only token. */
  get cloudToken(): string | undefined {
    const name = backupName({ cluster: this.#key, record: { infraID: this.#infraID } });
    return this.tokens.latest?.cloud ?? this.backups.named(name)?.cloudToken;
  }

  cloudAccess(provider: Provider, cluster: HostedCluster, settings = this.record.settings): CloudAccess {
    const { principal } = provider.identity(settings);
    const { clock } = this.#options.client;
    const scope = {
      clock,
      token: () => this.cloudToken,
      onHealth: this.#options.wake,
      signal: this.#abort.signal,
    };
    const access =
      this.#clouds.get(principal) ?? new CloudAccess(provider.cloud(cluster, settings, scope), clock);
    this.#clouds.set(principal, access);
    return access;
  }

  forgetRolesExcept(principals: string[]): void {
    for (const principal of this.#clouds.keys())
      if (!principals.includes(principal)) this.#clouds.delete(principal);
  }

  /** Copies the stored record, with these changes, and the cloud token to the cluster's backup. */
  async backUp(change: Partial<ClusterRecord> = {}): Promise<void> {
    const stored = this.#options.view.platform.cluster(this.#key)?.record;
    if (!stored || stored.removing) return;
    const record = { ...stored, infraID: this.#infraID, ...change };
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
        gate: this.gate,
        upstreamLease,
        mayWrite,
        clock: this.#options.client.clock,
        wake,
      });
    }
    return this.#guest.reachable();
  }

  async saveRecord(record: ClusterRecord): Promise<void> {
    this.#isRemoving = record.removing ?? false;
    await this.handle.saveRecord(record);
    this.#record = record;
  }

  /** Changes the record as it is stored now, since `release` may have written it after the pass began. */
  async amendRecord(change: Partial<ClusterRecord>): Promise<void> {
    const stored = this.#options.view.platform.cluster(this.#key)?.record;
    if (!stored || (stored.removing && !change.removing))
      throw new ApiError(409, 'the cluster is being released');
    await this.saveRecord({ ...stored, ...change });
  }

  close(): void {
    this.#abort.abort();
    this.#guest?.close();
    this.handle.stop();
    this.payloads.stop();
  }
}
