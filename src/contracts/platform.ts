import type { ClusterRecord } from '../api/record.ts';
import type { Settings } from '../api/settings.ts';
import type { KubeClient } from '../kube/client/client.ts';
import type { InlineKubeconfig } from '../kube/kubeconfig/inline.ts';
import type { Ref } from '../kube/objects/resources.ts';
import type { Applier, Watched } from '../kube/runtime/apply.ts';
import type { Bootstraps, ShimDemand } from './bootstrap.ts';
import type { HostedCluster, Subnet } from './cluster.ts';
import type { ConditionError } from './condition-error.ts';
import type { Provider } from './provider.ts';

export interface PlatformOptions {
  /** False for a command, which then lists nothing that only `syncShims` needs. */
  keepsShims: boolean;
  onChange(key: string): void;
  onHealth(): void;
}

/** `remains` is a finalizer without a record, or a record that cannot be read. */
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

/** Where hosted clusters come from. */
export interface Platform {
  /** Its caches by kind: for their health, and for the objects that it applies. */
  readonly caches: Record<string, Watched & { attempted: Promise<void> }>;
  /** The kinds among them that only shims need. Clusters are served while these cannot be listed. */
  readonly shimKinds: string[];
  keys(): string[];
  /** Throws ConditionError for a cluster that exists and cannot be read. */
  cluster(key: string): HostedCluster | undefined;
  /** What we have on a cluster. */
  recordState(key: string): RecordState;
  /** The clusters that an object of ours may have been created for. */
  keysOwning(object: Ref): string[];
  /** Which nodes Karpenter would replace after the change. `autoprovision plan` asks this. */
  replacedNodes(change: SettingsChange): ReplacedNodes;
  attach(key: string, scope: ClusterScope): ClusterHandle;
  stop(): void;
}

/** What a platform acts through, on behalf of one cluster. */
export interface ClusterScope {
  client: KubeClient;
  applier: Applier;
  /** Asks for another pass over the cluster. */
  wake(): void;
}

export type GuestScope = Pick<ClusterScope, 'client' | 'applier'>;

export interface GuestAccess {
  /** The admin's rights, from where the operator runs. */
  operator: InlineKubeconfig;
  /** The API server as a pod in the control plane namespace reaches it. */
  fromPod: { server: string; ca: string };
}

/** Who asks for a new node's first certificate. */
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
  /** The platform is paused: existing shims keep their release and config. */
  frozen: boolean;
  /** For a problem in spite of which earlier data is given. */
  onProblem(problem: ConditionError): void;
}

/** A platform's part of the job, for one cluster. Methods throw ConditionError when they have to wait. */
export interface ClusterHandle {
  readonly bootstrapper: Bootstrapper;
  /** The audience that the cloud expects in the cluster's tokens, unless it is the provider's usual one. */
  readonly cloudAudience: string | undefined;
  /** The cluster by its object as the API server has it now, where a watch may be behind. */
  readLive(): Promise<HostedCluster | undefined>;
  /** What the record needs to recognise the cluster after a restore, as far as it can be read now. */
  fingerprint(): Promise<Pick<ClusterRecord, 'endpoint' | 'authority'>>;
  /** Whether the cluster's namesake is the recorded cluster, restored. Throws ConditionError if that cannot be told. */
  isRestored(record: ClusterRecord): Promise<boolean>;
  guestAccess(): Promise<GuestAccess>;
  podConventions(): Promise<PodConventions>;
  /** What the platform's own Karpenter left in the guest that stops ours, each with its fix. */
  nativeKarpenterRemains(guest: KubeClient): Promise<string[]>;
  /** Stores the record, and holds the guest's API server against deletion. */
  saveRecord(record: ClusterRecord): Promise<void>;
  removeFinalizer(): Promise<void>;
  syncShims(demand: ShimDemand, options: ShimOptions): Promise<Bootstraps>;
  /** Tells the platform where nodes run, so that it can make the API server reachable from there. */
  publishSubnets(subnets: Subnet[]): Promise<void>;
  /** Removes the shims and whatever else the methods above created. Without a guest, what is in there stays. */
  removeObjects(guest: GuestScope | undefined): Promise<void>;
  stop(): void;
}
