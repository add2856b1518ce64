import type * as z from 'zod';
import type { Settings } from '../api/settings.ts';
import type { KubeClient } from '../kube/client/client.ts';
import type { Identified } from '../kube/objects/metadata.ts';
import type { Rule } from '../kube/objects/rbac.ts';
import type { Manifest, Resource } from '../kube/objects/resources.ts';
import type { Cache } from '../kube/runtime/cache.ts';
import type { EventSubject } from '../kube/runtime/events.ts';
import type { Clock } from '../util/clock.ts';
import type { Bootstraps, ShimDemand } from './bootstrap.ts';
import type { Claim } from './claim.ts';
import type { Cloud, MachineTags } from './cloud.ts';
import type { CloudLocation, HostedCluster, Subnet } from './cluster.ts';
import type { ConditionError } from './condition-error.ts';
import type { PlatformPool } from './platform-pool.ts';
import type { UserData } from './userdata.ts';

/** Describes one cloud's Karpenter: how to deploy it, and how to find its machines. See docs/providers.md. */
export interface Provider {
  readonly name: string;
  /** Karpenter's image. If there is no default, `completeSettings` must require `karpenter.image`. */
  readonly defaultImage: string | undefined;
  /** The environment variables of Karpenter that a policy may not set. */
  readonly reservedEnv: string[];
  /** Variables for which this Karpenter takes only some values, beyond those that every Karpenter checks. */
  readonly envRules?: EnvRules;
  /** The audience that the cloud expects in a web identity token, unless the platform names another. */
  readonly tokenAudience: string;
  /** Leave this out if the provider's node classes contain no userdata. */
  readonly delivery?: Delivery;
  readonly crds: ProviderCrds;
  /** Karpenter's rights in the guest, beyond those that every Karpenter has. */
  readonly guestRules: Rule[];
  /** The name of the leader Lease when this Karpenter is installed from upstream's manifest, if it is unusual. */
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
  /** The reasons of the Events with which its Karpenter announces that the cloud is about to take a machine. */
  readonly interruptionReasons?: string[];
  /** Set this if its node classes follow `NodeClassInput.replacement`, which maintenance windows need. */
  readonly defersReplacement?: boolean;
  /** For `autoprovision convert`: a node class and NodeClaim requirements that give machines like the pool's. */
  convertPool?(pool: PlatformPool, cluster: HostedCluster): ConvertedMachines;
  /** The kind of its node classes. */
  readonly nodeClassKind: Resource;
  /** Undefined if the settings allow a tenant to launch anything. */
  launchRules?(settings: Settings): LaunchRules | undefined;
  /** Copies the rules of `latest`, if it has any, into the stored settings. */
  withRules?(cluster: HostedCluster, stored: Settings, latest: Settings): Settings;
  /** For `autoprovision plan`: the guest's node classes that break a rule of the settings, each with that rule. */
  refusedClasses?(guest: KubeClient, settings: Settings): Promise<Map<string, string>>;
  admissionPolicies(cluster: HostedCluster, settings: Settings): Manifest[];
  /** Fills in variables such as `${infraID}`. Throws ConditionError if the cluster cannot run with the result. */
  completeSettings(cluster: HostedCluster, settings: Settings): Settings;
  /** Copies the latest credentials into the stored settings. A cluster that is not running takes no other change. */
  withCredentials(stored: Settings, latest: Settings): Settings;
  /** Who the settings sign in as. `account` bounds the machines that can be seen, so it cannot change under nodes. */
  identity(settings: Settings): { account: string; principal: string };
  pod(cluster: HostedCluster, settings: Settings, paths: PodPaths): PodInputs;
  cloud(cluster: CloudLocation, settings: Settings, scope: CloudScope): Cloud;
  /** Leave this out if something else joins the machines to the cluster. Such a cluster gets no shim. */
  nodeClasses?(scope: NodeClassScope): NodeClasses;
  /** Undoes what an unfinished token rotation has changed on NodeClaims, before the operator stops managing them. */
  handOver?(guest: KubeClient): Promise<void>;
  /** What an admin must grant in the cloud, for this one cluster. Variables in `settings` are not filled in yet. */
  accessPolicies?(cluster: HostedCluster, settings: Settings, request: AccessRequest): CloudAccessPolicies;
}

/** What a NodeClaim may ask for. The provider itself checks node classes and machines against its other rules. */
export interface LaunchRules {
  /** Changes whenever any of the rules does. */
  revision: string;
  /** Undefined if any instance type will do. */
  allowsType: ((name: string) => boolean) | undefined;
  /** The same in words, for a tenant. */
  allowedTypes: string;
  /** The values of Karpenter's capacity type label. Undefined if any will do. */
  capacityTypes: string[] | undefined;
  /** The labels that Karpenter derives from an instance type's name. */
  labelsOf(instanceType: string): Record<string, string>;
}

export interface ConvertedMachines {
  classSpec: object;
  requirements: { key: string; operator: string; values: string[] }[];
  /** A sentence for each thing that could not be carried over. */
  omitted: string[];
}

export interface EnvRule {
  accepts(value: string): boolean;
  /** Completes the sentence "the variable must …". */
  must: string;
}
export type EnvRules = Record<string, EnvRule>;

/** Adapts a platform's kubeadm userdata to this cloud. Userdata above `limitBytes` is compressed or stored. */
export interface Delivery {
  limitBytes: number;
  /** Adds what tells a node its name and its provider id. */
  complete(userData: UserData): UserData;
}

export interface AccessRequest {
  /** The tokens that the settings ask for. While a cluster moves to their issuer, those that it still uses follow. */
  trusted: [TrustedToken, ...TrustedToken[]];
  /** The cloud roles that nodes may run as. If it is empty, the platform's naming convention is assumed. */
  workerRoles: string[];
  /** The customer-managed keys that the nodes' volumes are encrypted with. */
  kmsKeys?: string[] | undefined;
  /** The network that nodes run in, where the platform does not say. */
  vpc?: string | undefined;
  /** Private images that nodes may boot from, beside those in the settings. */
  images?: string[] | undefined;
}

export interface TrustedToken {
  /** Undefined for the guest's own issuer. */
  issuerURL?: string;
  subject: string;
  audience: string;
}

export interface CloudAccessPolicies {
  role: string;
  trustPolicy: object;
  permissionPolicy: object;
  /** Tells the admin what had to be assumed. */
  notes: string[];
}

export interface ProviderCrds {
  /** A folder of assets/crds. */
  folder: string;
  required: string[];
  optional: string[];
  /** Changes a CRD before it is installed, for example so that a tenant can omit fields that the operator fills in. */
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
  /** Files that Karpenter reads only when it starts. A change to one restarts the pod. */
  files: Record<string, string>;
  /** These apply unless a policy sets them. */
  defaults?: { replicas?: number; featureGates?: Record<string, boolean> };
  spreadOverHosts?: boolean;
  /** Set this if Karpenter does not start without a ServiceAccount token file. It gets a dummy one. */
  needsAccountToken?: boolean;
  sidecar?: Sidecar;
}

/** A command of our own binary, run beside Karpenter. */
export interface Sidecar {
  name: string;
  args: string[];
  /** The only keys of Karpenter's Secret that it sees. They come from `NodeClassReport.files`, and need no restart. */
  files: string[];
}

export interface CloudScope {
  clock: Clock;
  /** The cluster's current web identity token. */
  token(): string | undefined;
  /** Call this when `describe` sets or clears `Cloud.failure`. The reconciler sees the result of other calls itself. */
  onHealth(): void;
  signal: AbortSignal;
}

export interface NodeClassScope {
  client: KubeClient;
  claims: Cache<Claim>;
  /** How long a node class must have been unchanged before its token is rotated. */
  settleMs: number;
  wake(): void;
}

/** When running nodes may be replaced for a change that is not their tenant's. */
export interface Replacement {
  /** Such a change must not make nodes drift by itself. New machines get it all the same. */
  isDeferred: boolean;
  /** The nodes whose replacement has been deferred may drift now. */
  isDue: boolean;
}

export interface NodeClassInput {
  cluster: HostedCluster;
  settings: Settings;
  bootstraps: Bootstraps;
  /** True while the cluster is paused through its platform. Change nothing then that would replace a node. */
  frozen: boolean;
  karpenter: 'stopped' | 'running' | 'upgrading';
  replacement: Replacement;
  /** The names of the classes that NodePools refer to. */
  inUse: Set<string>;
  /** When the token in userdata that a class already has expires. Undefined if the platform does not accept it. */
  tokenExpiry(userData: string): Promise<number | undefined>;
  /** Whether the guest refuses launches from this class, as `NodeClassState.wantsPause` has asked. */
  isPaused(className: string): Promise<boolean>;
}

/** No more classes than this are served in one guest. */
export const MAX_NODE_CLASSES = 250;

/** What the launch gate needs to know of one node class. */
export interface NodeClassState {
  name: string;
  /** The object that Events are about. */
  subject?: EventSubject | undefined;
  /** Set if no machine could be launched from the class and join, and says why. */
  launchError?: ConditionError | undefined;
  /** Why the class is not as it should be. Its machines may still be able to join. */
  problem?: ConditionError | undefined;
  /** Settings that will not do what they seem to. Each gets an Event, and affects no condition. */
  warnings?: string[] | undefined;
  /** Undefined if its machines need no token. */
  tokenExpiresAt?: number | undefined;
  /** Changes whenever the class does, except for a new token. */
  revision?: string | undefined;
  /** The names of the claims whose replacement has been deferred, whether or not it is due. */
  outdatedClaims?: string[] | undefined;
  /** Asks that launches wait a moment, so that none overlaps a change of the class. */
  wantsPause?: boolean | undefined;
}

export interface NodeClassReport {
  /** Undefined if it cannot be told now. The launch gate then goes by what it knew before. */
  classes: NodeClassState[] | undefined;
  /** What is wrong, other than with one of `classes`. */
  problem?: ConditionError | undefined;
  subnets: Subnet[];
  againInMs: number | undefined;
  /** For `Cloud.keepTags`. Classes without machines or without tags are left out. */
  machineTags?: MachineTags;
  /** The version that new nodes get, if that is not the shim's version. */
  nodeVersion?: string;
  /** The contents of the sidecar's files. Leave this out to keep the current ones. */
  files?: Record<string, string>;
  /** True if no new machine could join. A stopped Karpenter is then not started. */
  blocksLaunches?: boolean;
}

/** Keeps one guest's node classes (such as EC2NodeClasses) supplied with current userdata. */
export interface NodeClasses {
  /** Says which shims the classes need. It is called only once the CRDs are established. */
  demand(inUse: Set<string>): Promise<ShimDemand>;
  sync(input: NodeClassInput): Promise<NodeClassReport>;
  /** Whether a token rotation is under way. An upgrade of Karpenter waits for it to end. */
  isRotating?(): boolean;
  /** Whether a change to this claim must be reconciled at once, and not at the next routine pass. */
  isUrgent?(claim: Claim): boolean;
  stop(): void;
}
