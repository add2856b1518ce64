import type { ClusterRecord } from '../api/record.ts';
import type { Settings } from '../api/settings.ts';
import type { KubeClient } from '../kube/client/client.ts';
import type { InlineKubeconfig } from '../kube/kubeconfig/inline.ts';
import type { Ref } from '../kube/objects/resources.ts';
import type { Applier, Watched } from '../kube/runtime/apply.ts';
import type { Watch } from '../kube/runtime/cache.ts';
import type { Bootstraps, ShimDemand } from './bootstrap.ts';
import type { HostedCluster, Subnet } from './cluster.ts';
import type { ConditionError } from './condition-error.ts';
import type { PlatformPool } from './platform-pool.ts';
import type { Provider } from './provider.ts';

export interface PlatformOptions {
  /** False for CLI commands, so that they do not list the kinds that only `syncShims` needs. */
  keepsShims: boolean;
  onChange(key: string): void;
  onHealth(): void;
}

/** What we have stored on a cluster. `remains` means a finalizer without a record, or an unreadable record. */
export type RecordState = 'nothing' | 'record' | 'remains';

/** A proposed change to the settings of a running cluster. */
export interface SettingsChange {
  cluster: HostedCluster;
  /** Undefined if the cluster's record names a provider that this operator does not have. */
  provider: Provider | undefined;
  /** The version that new nodes get now. */
  nodeVersion: string | undefined;
  from: Settings;
  to: Settings;
}

/** `unpinned` spares the nodes of each node class that pins a release of its own. */
export type ReplacedNodes = 'none' | 'unpinned' | 'all';

/** A system that creates hosted clusters, such as HyperShift. A key is a cluster's `namespace/name`. */
export interface Platform {
  /** The platform's watch caches by kind. They are used for health checks, and to skip writes that change nothing. */
  readonly caches: Record<string, Watched & Watch>;
  /** The kinds in `caches` that only shims need. Clusters are reconciled even while these cannot be listed. */
  readonly shimKinds: string[];
  keys(): string[];
  /** Throws ConditionError for a cluster that exists and cannot be read. */
  cluster(key: string): HostedCluster | undefined;
  recordState(key: string): RecordState;
  /** The keys of the clusters for which the operator may have created this object. */
  keysOwning(object: Ref): string[];
  /** Which nodes Karpenter would replace after the change. `autoprovision plan` asks this. */
  replacedNodes(change: SettingsChange): ReplacedNodes;
  attach(key: string, scope: ClusterScope): ClusterHandle;
}

/** What a platform uses to read and write the management cluster on behalf of one hosted cluster. */
export interface ClusterScope {
  client: KubeClient;
  applier: Applier;
  /** Queues the cluster to be reconciled again. */
  wake(): void;
}

export type GuestScope = Pick<ClusterScope, 'client' | 'applier'>;

export interface GuestAccess {
  /** An admin kubeconfig whose server can be reached from where the operator runs. */
  operator: InlineKubeconfig;
  /** The API server as a pod in the control plane namespace reaches it. */
  fromPod: Pick<InlineKubeconfig, 'server' | 'ca' | 'servername'>;
}

/** The user that requests a new node's first client certificate. */
export interface Bootstrapper {
  username: string | RegExp;
  groups: string[];
}

export interface PodConventions {
  labels: Record<string, string>;
  annotations: Record<string, string>;
  /** Fields of a PodSpec: placement, priority and pull secrets. */
  spec: Record<string, unknown>;
  runAsUser: number | undefined;
}

export interface ShimOptions {
  settings: Settings;
  guest: GuestScope;
  /** True while the cluster is paused through its platform. Existing shims then keep their release and config. */
  frozen: boolean;
  /** Reports a problem that does not fail the call, because earlier userdata can still be used. */
  onProblem(problem: ConditionError): void;
}

/** What a platform does for one cluster. Methods throw ConditionError when they have to wait for something. */
export interface ClusterHandle {
  readonly bootstrapper: Bootstrapper;
  /** The audience that the cloud expects in this cluster's tokens. The default is `Provider.tokenAudience`. */
  readonly cloudAudience?: string;
  /** Reads the cluster's object from the API server, for decisions that must not rely on a stale cache. */
  readLive(): Promise<HostedCluster | undefined>;
  /**
   * The values by which the record recognises the cluster after a restore. Unreadable ones are left out.
   * A platform needs neither this method nor the next if a restored cluster keeps its infraID, as on HyperShift.
   */
  fingerprint?(): Promise<Pick<ClusterRecord, 'endpoint' | 'authority'>>;
  /** Whether `HostedCluster.namesake` is the recorded cluster, restored. Throws ConditionError if that is unclear. */
  isRestored?(record: ClusterRecord): Promise<boolean>;
  guestAccess(): Promise<GuestAccess>;
  /** Raise this with a change to `podConventions`. It restarts Karpenter, so it waits its turn as an upgrade does. */
  readonly podRevision?: number;
  podConventions?(revision: number): PodConventions;
  /** Describes each object that the platform's own Karpenter left in the guest and that blocks ours, with its fix. */
  nativeKarpenterRemains?(guest: KubeClient): Promise<string[]>;
  /** Stores the record, and adds a finalizer that keeps the guest's API server until we have cleaned up. */
  saveRecord(record: ClusterRecord): Promise<void>;
  removeFinalizer(): Promise<void>;
  syncShims(demand: ShimDemand, options: ShimOptions): Promise<Bootstraps>;
  /**
   * When the token in this userdata stops working, which may be in the past. Undefined if the platform does not
   * accept it. Call it in each pass after `syncShims`, even if that failed: the cluster is then woken when the answer
   * changes. The userdata may be forged. It rejects if it cannot tell, such as when a watch is failing.
   */
  tokenExpiry(userData: string): Promise<number | undefined>;
  /** The platform's own pools of this cluster, as the API server has them now. */
  listPools?(): Promise<PlatformPool[]>;
  /** Tells the platform where nodes run, if it is the one that makes the API server reachable from there. */
  publishSubnets?(subnets: Subnet[]): Promise<void>;
  /** Removes the shims and all else that the methods above created. Without `guest`, objects in the guest stay. */
  removeObjects(guest: GuestScope | undefined): Promise<void>;
  stop(): void;
}
