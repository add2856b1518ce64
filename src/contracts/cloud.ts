import type { Settings } from '../api/settings.ts';
import type { KubeClient } from '../kube/client/client.ts';
import type { InstanceTypes } from './capacity.ts';
import type { ConditionError } from './condition-error.ts';

/** The cloud's own record of a machine. */
export interface Machine {
  id: string;
  /** `ending` means that the machine is being terminated, and `ended` that it is gone. */
  state: 'live' | 'stopped' | 'ending' | 'ended';
  /** True if the machine has both this cluster's tag and Karpenter's. */
  owned: boolean;
  launchedAt: number;
  /** Leave these out if the cloud's record does not have them. */
  instanceType?: string | undefined;
  capacityType?: 'spot' | 'on-demand' | undefined;
  /** Which of the rules that `listOwned` was given the machine breaks. */
  violation?: string | undefined;
  /** Set if it is too early to tell that. */
  isUnchecked?: boolean | undefined;
  /** Its NodeClaim's name. Set it if a Karpenter that stopped in the middle of a launch resumes with this machine. */
  claimName?: string | undefined;
  /** The names that its Node may have. Certificate requests are checked against these and the next two fields. */
  nodeNames: string[];
  dnsNames: string[];
  addresses: string[];
}

/** The tags that are due on the machines of each node class, by the name of the class. */
export type MachineTags = Map<string, Record<string, string>>;

export interface TagOutcome {
  /** When there is work to do again, even if the tags stay the same. */
  againAt: number;
  problem?: ConditionError;
}

/** A fault in how the cloud is set up. Karpenter is not started while it lasts. */
export interface PreflightFailure {
  problem: ConditionError;
  /** True if a running Karpenter must be stopped too, because it would do harm and not merely fail to launch. */
  mustStop: boolean;
}

/** Reads and terminates one cluster's machines, with that cluster's credentials. Methods throw ConditionError. */
export interface Cloud {
  /** Why the latest call failed, if it did. */
  readonly failure: Error | undefined;
  /** The minimum time between two calls of `describe`. Set it if all clusters share a small rate limit. */
  readonly spacingMs?: number;
  /** How many ids `describe` can look up in one call to the cloud. Leave it out if there is no limit. */
  readonly idsPerCall?: number;
  /** Converts a Node's `spec.providerID` to a `Machine.id`. Undefined if it names no machine of this cloud. */
  machineID(providerID: string): string | undefined;
  /** Proves that the credentials work. */
  probe(): Promise<void>;
  /** Leaves out ids that the cloud does not know. */
  describe(ids: string[]): Promise<Machine[]>;
  /** Why `describe` may have left out a name that a node could have. Nodes with the usual names still join. */
  namingProblem?(): Promise<ConditionError | undefined>;
  /** Every machine that is `owned` and has not ended. With settings, each is checked against their rules. */
  listOwned(checkAgainst?: Settings): Promise<Machine[]>;
  /** Has at least the named types that the cloud knows. With `all`, it has every type of the region. */
  instanceTypes?(names: string[], all: boolean): Promise<InstanceTypes>;
  /** Terminates those of the machines that are `owned`, and ignores the rest. */
  terminate(machines: Machine[]): Promise<void>;
  /** Deletes what Karpenter created beside machines, such as launch templates. Call it once no machine is left. */
  removeLeftovers?(): Promise<void>;
  /** Adds and changes tags on running machines. It is called in every pass, and limits its own calls to the cloud. */
  keepTags?(byClass: MachineTags): Promise<TagOutcome>;
  /** Checks how the cloud is set up. It is called before each start of Karpenter, and once a minute while it runs. */
  preflight?(): Promise<PreflightFailure | undefined>;
  /** Gives the guest's client to a cloud that reads from the guest. It is undefined while the guest is unreachable. */
  useGuest?(client: KubeClient | undefined): void;
}
