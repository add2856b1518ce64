// What one pass over one hosted cluster works with. A pass is one run of the reconciler.
import type { Autoprovisioner, OperatorAnswers } from '../api/autoprovisioner.ts';
import type { OverrideSpec, Settings } from '../api/settings.ts';
import type { Stored } from '../api/stored.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import type { ConditionError } from '../contracts/condition-error.ts';
import type { Platform } from '../contracts/platform.ts';
import type { Provider } from '../contracts/provider.ts';
import type { Resolution } from '../gates/resolve.ts';
import type { PodUsers } from '../karpenter/pod-users.ts';
import type { KubeClient } from '../kube/client/client.ts';
import type { Cache } from '../kube/runtime/cache.ts';
import type { Clock } from '../util/clock.ts';
import type { Action } from './decide/phase.ts';
import type { PacedChange } from './decide/rollout.ts';
import type { FleetSlots } from './decide/slots.ts';
import type { AdminFiles } from './runtime/admin-files.ts';
import type { Guest } from './runtime/guest.ts';
import type { ClusterRuntime } from './runtime/runtime.ts';
import type { Workloads } from './runtime/workloads.ts';
import type { ClusterEvents } from './status/events.ts';
import type { Reporter } from './status/report.ts';

/** The fleet's watches of the management cluster, as far as a single cluster needs them. */
export interface ManagementView {
  /** The operator's own. */
  readonly namespace: string;
  readonly platform: Platform;
  readonly provisioners: Cache<Autoprovisioner>;
  readonly files: AdminFiles;
  readableCluster(key: string): HostedCluster | undefined;
}

/** The values of the operator's flags that are durations. */
export interface Timings {
  settleMs: number;
  deletionTimeoutMs: number;
  trialIntervalMs: number;
  outageLimitMs: number;
  hibernationDeadlineMs: number;
}

/** What the fleet gives to the reconciler of each cluster. */
export interface Services extends Timings {
  client: KubeClient;
  view: ManagementView;
  workloads: Workloads;
  upgrades: FleetSlots;
  rollouts: FleetSlots;
  /** Whether any cluster of the fleet has a node of Karpenter's. */
  hasNodes(): boolean;
  podUsers: PodUsers;
  /** Works out the gate and the settings from the watches. `override` replaces the cluster's own. */
  resolve(cluster: HostedCluster, override?: Stored<OverrideSpec>): Sources;
  /** The same from the API server, for a decision that must not rest on a watch that is behind. */
  resolveLive(cluster: HostedCluster): Promise<Resolution>;
  /** Whether this replica may write to the cluster. */
  owns(key: string): boolean;
  /** Asks for another pass over the cluster. */
  wake(key: string): void;
}

/** What the flags, Unleash, the policies and the override ask of a cluster. */
export interface Sources {
  readonly resolution: Resolution;
  readonly operatorAnswers: OperatorAnswers;
}

/** What a pass reads before it does anything. */
export interface Inputs extends Sources {
  readonly cluster: HostedCluster;
  readonly provisioner: Autoprovisioner | undefined;
}

/** What every step gets. A step hands its findings to later steps by returning them. */
export interface Context extends Inputs {
  readonly services: Services;
  readonly clock: Clock;
  readonly action: Action;
  readonly provider: Provider;
  /** The settings that the sources ask for. They replace those in the record once they are seen to work. */
  readonly proposed: Settings | ConditionError;
  /** What the sources ask for beyond `proposed`, and waits for the cluster's turn. */
  readonly pacedChange: PacedChange | undefined;
  readonly runtime: ClusterRuntime;
  /** Undefined while the guest's API server cannot be reached. */
  readonly guest: Guest | undefined;
  readonly report: Reporter;
  readonly events: ClusterEvents;
}
