import type * as z from 'zod';
import type { Settings } from '../api/settings.ts';
import type { KubeClient } from '../kube/client/client.ts';
import type { Identified } from '../kube/objects/metadata.ts';
import type { Rule } from '../kube/objects/rbac.ts';
import type { Manifest, Resource } from '../kube/objects/resources.ts';
import type { Cache } from '../kube/runtime/cache.ts';
import type { EventRecorder } from '../kube/runtime/events.ts';
import type { Clock } from '../util/clock.ts';
import type { Bootstraps, ShimDemand } from './bootstrap.ts';
import type { Claim } from './claim.ts';
import type { Cloud } from './cloud.ts';
import type { CloudLocation, HostedCluster, Subnet } from './cluster.ts';
import type { ConditionError } from './condition-error.ts';
import type { UserData } from './userdata.ts';

/** What is deployed, and what a machine is. */
export interface Provider {
  readonly name: string;
  /** Without one, `completeSettings` must insist on `karpenter.image`. */
  readonly defaultImage: string | undefined;
  /** Variables of Karpenter's that a policy may not set. */
  readonly reservedEnv: string[];
  /** What the cloud expects in a web identity token, where the platform has no convention of its own. */
  readonly tokenAudience: string;
  /** Left out where node classes hold no userdata. */
  readonly delivery?: Delivery;
  readonly crds: ProviderCrds;
  /** Karpenter's rights in the guest, beyond those that every Karpenter has. */
  readonly guestRules: Rule[];
  /** The Lease of this Karpenter when its own manifest installs it, if that is not the usual one. */
  readonly upstreamLease?: string;
  /** For `autoprovision plan`: the kind of node class that can pin a release, and how to read its pin. */
  readonly classPins?: {
    resource: Resource;
    schema: z.ZodType<Identified & { pinnedVersion?: string | undefined }>;
  };
  /** For `autoprovision plan`: what to tell an admin who changes a setting, by that setting's path. */
  readonly settingNotes?: Record<string, string>;
  /** The machine images that the settings choose, where the platform gives none. A change replaces nodes. */
  nodeImages?(settings: Settings): string[] | undefined;
  admissionPolicies(cluster: HostedCluster): Manifest[];
  /** Fills in variables. Throws ConditionError if the cluster cannot be run with the result. */
  completeSettings(cluster: HostedCluster, settings: Settings): Settings;
  /** The stored settings with the latest credentials: all that a cluster takes while it is not running. */
  withCredentials(stored: Settings, latest: Settings): Settings;
  /** Who the settings act as. Machines in one account cannot be reached from another. */
  identity(settings: Settings): { account: string; principal: string };
  pod(cluster: HostedCluster, settings: Settings, paths: PodPaths): PodInputs;
  cloud(cluster: CloudLocation, settings: Settings, scope: CloudScope): Cloud;
  /** Left out where others join the machines. Such a cluster gets no shim. */
  nodeClasses?(scope: NodeClassScope): NodeClasses;
  /** Undoes what a token rotation has changed on NodeClaims, before the operator stops looking after them. */
  handOver?(guest: KubeClient): Promise<void>;
  /** What an admin must grant in the cloud, for this one cluster. Variables in `settings` are not filled in yet. */
  accessPolicies?(cluster: HostedCluster, settings: Settings, request: AccessRequest): CloudAccessPolicies;
}

/** How userdata that a platform leaves unfinished reaches this cloud's machines. */
export interface Delivery {
  limitBytes: number;
  /** Adds what tells a node its name and its provider id. */
  complete(userData: UserData): UserData;
}

export interface AccessRequest {
  /** Of the cluster's web identity tokens. */
  audience: string;
  /** What nodes may run as. Empty for the platform's convention. */
  workerRoles: string[];
}

export interface CloudAccessPolicies {
  role: string;
  trustPolicy: object;
  permissionPolicy: object;
  /** What had to be assumed. */
  notes: string[];
}

export interface ProviderCrds {
  /** A folder of assets/crds. */
  folder: string;
  required: string[];
  optional: string[];
  /** Lets a tenant leave out what the operator fills in. */
  adjust?(crd: Manifest): Manifest;
}

export interface PodPaths {
  /** Where the files of PodInputs are mounted. */
  folder: string;
  cloudToken: string;
  /** Where a sidecar finds its files. */
  sidecarFolder: string;
}

export interface PodInputs {
  env: Record<string, string>;
  /** Read only at start: a change restarts the pod. */
  files: Record<string, string>;
  /** Where no policy says otherwise. */
  defaults?: { replicas?: number; featureGates?: Record<string, boolean> };
  spreadOverHosts?: boolean;
  /** Karpenter does not start without the file of a ServiceAccount token. It gets one that is no credential. */
  needsAccountToken?: boolean;
  sidecar?: Sidecar;
}

/** A command of our own binary, run beside Karpenter. */
export interface Sidecar {
  name: string;
  args: string[];
  /** All that it sees of Karpenter's Secret. They come from `NodeClassReport.files`, and change without a restart. */
  files: string[];
}

export interface CloudScope {
  clock: Clock;
  /** The cluster's current web identity token. */
  token(): string | undefined;
  /** Called when `describe` makes `failure` appear or clear. A pass sees the outcome of its own calls. */
  onHealth(): void;
  signal: AbortSignal;
}

export interface NodeClassScope {
  client: KubeClient;
  claims: Cache<Claim>;
  events: EventRecorder;
  /** How long a class must have been still before its token is rotated. */
  settleMs: number;
  wake(): void;
}

export interface NodeClassInput {
  cluster: HostedCluster;
  settings: Settings;
  bootstraps: Bootstraps;
  /** The platform is paused: change nothing that would replace a node. */
  frozen: boolean;
  karpenter: 'stopped' | 'running' | 'upgrading';
}

export interface NodeClassReport {
  problems: ConditionError[];
  tokenExpiresAt: number | undefined;
  subnets: Subnet[];
  againInMs: number | undefined;
  /** Where new nodes do not get the shim's version. */
  nodeVersion?: string;
  /** For the sidecar. Left out to keep those that it has. */
  files?: Record<string, string>;
  /** No machine could join, so a Karpenter that is not running is not started. */
  blocksLaunches?: boolean;
  /** That will last, and a Karpenter that runs would go on removing nodes that it cannot replace. */
  mustStop?: boolean;
}

/** Keeps one guest's node classes current. */
export interface NodeClasses {
  /** Call once the CRDs are established. */
  demand(): Promise<ShimDemand>;
  sync(input: NodeClassInput): Promise<NodeClassReport>;
  /** A rotation is under way, and a change of Karpenter's version should wait. */
  isRotating(): boolean;
  /** Whether no class gets a new token while Karpenter is in this state, whatever the guest holds. */
  defersRotations?(karpenter: NodeClassInput['karpenter']): boolean;
  /** The claim cannot wait for the next routine pass. */
  isUrgent(claim: Claim): boolean;
  stop(): void;
}
