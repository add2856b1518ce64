import type { KubeClient } from '../kube/client/client.ts';
import type { ConditionError } from './condition-error.ts';

/** The cloud's own record of a machine. */
export interface Machine {
  id: string;
  /** `ending` is on its way out, `ended` is gone. */
  state: 'live' | 'stopped' | 'ending' | 'ended';
  /** It carries both this cluster's tag and Karpenter's. */
  owned: boolean;
  launchedAt: number;
  /** The claim that it is for, where a Karpenter that stopped in the middle of a launch takes it up again. */
  claimName?: string | undefined;
  /** What its Node may be called. */
  nodeNames: string[];
  dnsNames: string[];
  addresses: string[];
}

/** A fault in how the cloud is set up. Karpenter is not started beside it. */
export interface PreflightFailure {
  problem: ConditionError;
  /** Karpenter would do harm, and not merely fail to launch. */
  mustStop: boolean;
}

/** One cluster's machines, seen with that cluster's own credentials. Failures are ConditionError. */
export interface Cloud {
  /** Why the latest call failed, if it did. */
  readonly failure: Error | undefined;
  /** The least time between two calls of `describe`, where tenants share a small allowance. */
  readonly spacingMs?: number;
  /** How many ids `describe` can ask about in one call to the cloud, if not any number. */
  readonly idsPerCall?: number;
  /** Undefined for a provider id that names no machine of this cloud. */
  machineID(providerID: string): string | undefined;
  /** Proves that the credentials work. */
  probe(): Promise<void>;
  /** Leaves out ids that the cloud does not know. */
  describe(ids: string[]): Promise<Machine[]>;
  /** Every machine that is `owned` and has not ended. */
  listOwned(): Promise<Machine[]>;
  /** Ends those of the machines that are `owned`. */
  terminate(machines: Machine[]): Promise<void>;
  /** Deletes what Karpenter created beside machines, such as launch templates. Call it once no machine is left. */
  removeLeftovers?(): Promise<void>;
  /** Asked before each start of Karpenter, and once a minute while it runs. */
  preflight?(): Promise<PreflightFailure | undefined>;
  /** For a cloud that keeps its records in the guest. Undefined while that cannot be reached. */
  useGuest?(client: KubeClient | undefined): void;
}
