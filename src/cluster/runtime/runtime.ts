import { KARPENTER } from '../../api/names.ts';
import type { ClusterRecord } from '../../api/record.ts';
import { issuerOf, type TokenIssuer } from '../../api/settings.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { ClusterHandle } from '../../contracts/platform.ts';
import type { Provider } from '../../contracts/provider.ts';
import { ApiError } from '../../kube/client/errors.ts';
import type { Ref } from '../../kube/objects/resources.ts';
import type { Applier } from '../../kube/runtime/apply.ts';
import { sameJson } from '../../util/json.ts';
import { Stopwatch } from '../../util/stopwatch.ts';
import type { Services } from '../context.ts';
import { credentialOf } from '../decide/settings.ts';
import { backupName, Backups, cloudAccount } from './backups.ts';
import { CloudAccess } from './cloud-access.ts';
import { Guest } from './guest.ts';
import { Karpenter } from './karpenter.ts';
import { Offences } from './offences.ts';
import { Payloads } from './payloads.ts';
import { Quota } from './quota.ts';
import { mintForAccount, Tokens, type MintedToken } from './tokens.ts';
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
  readonly quota: Quota;
  readonly offences = new Offences();
  /** By the name of each NodePool that a policy gives: the version at which it was last found as it should be. */
  readonly keptPools = new Map<string, string>();
  readonly payloads: Payloads;
  readonly backups: Backups;
  /** Runs while the cloud shows no machine of a deleted cluster. */
  readonly emptyCloud = new Stopwatch();
  /** Runs from when an upgrade slot had to be given back unused. */
  readonly unusedSlot = new Stopwatch();
  /** For the turn that began at `since`: when `nodesLeft` last changed, and the NodePools that have had old nodes. */
  rolloutProgress:
    { since: number; nodesLeft: number; at: number; pools: Set<string | undefined> } | undefined;
  readonly #infraID: string;
  readonly #key: string;
  readonly #ref: Ref;
  readonly #options: ClusterRuntimeOptions;
  readonly #abort = new AbortController();
  /** By credential: the role that is in use, and a new one that is being tried. */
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
    this.quota = new Quota(client.clock, wake);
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

  cloudToken(issuer: TokenIssuer): string | undefined {
    const token = this.tokens.forCloud(issuer);
    // Karpenter's Secret goes with its namespace, and the backup then has the only token that a dead guest issued.
    if (token !== undefined || issuer === 'Management') return token;
    return this.backups.named(backupName({ cluster: this.#key, record: { infraID: this.#infraID } }))
      ?.cloudToken;
  }

  /** Has the management cluster issue a token for the cloud. */
  mintManagementToken(audience: string): Promise<MintedToken> {
    const { client, view } = this.#options;
    const account = cloudAccount(view.namespace, { cluster: this.#key, record: { infraID: this.#infraID } });
    return mintForAccount(client.until(this.#abort.signal), account, audience);
  }

  cloudAccess(provider: Provider, cluster: HostedCluster, settings = this.record.settings): CloudAccess {
    const credential = credentialOf(provider, settings);
    const { clock } = this.#options.client;
    const scope = {
      clock,
      token: () => this.cloudToken(issuerOf(settings)),
      onHealth: this.#options.wake,
      signal: this.#abort.signal,
    };
    const access =
      this.#clouds.get(credential) ?? new CloudAccess(provider.cloud(cluster, settings, scope), clock);
    this.#clouds.set(credential, access);
    return access;
  }

  forgetCredentialsExcept(credentials: string[]): void {
    for (const credential of this.#clouds.keys())
      if (!credentials.includes(credential)) this.#clouds.delete(credential);
  }

  /** Copies the stored record, with these changes, and the cloud token to the cluster's backup. */
  async backUp(change: Partial<ClusterRecord> = {}): Promise<void> {
    const stored = this.#options.view.platform.cluster(this.#key)?.record;
    if (!stored || stored.removing) return;
    const record = { ...stored, infraID: this.#infraID, ...change };
    await this.backups.store({ cluster: this.#key, record, cloudToken: this.tokens.forCloud('Guest') });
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
        places: this.quota,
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
    this.quota.census.stop();
    this.handle.stop();
    this.payloads.stop();
  }
}
