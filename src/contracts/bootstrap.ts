import { ConditionError } from './condition-error.ts';

/**
 * Asks the platform for a shim. A shim is a node pool with zero replicas: a NodePool on HyperShift, or a MachinePool
 * on Cluster API. It never runs a machine. It exists so that the platform generates the userdata with which
 * Karpenter's machines join the cluster. Node classes that make the same request share one shim.
 */
export interface ShimRequest {
  /** BASE_SHIM, or a digest of the other fields. */
  id: string;
  /** Fields of a KubeletConfiguration. */
  kubelet: Record<string, unknown>;
  /** A version from the cluster's upgrade history, for nodes that should not run the current one. */
  version?: string | undefined;
  /** The name of one of `nodes.profiles`. */
  profile?: string | undefined;
}

export const BASE_SHIM = 'base';

/** This is OpenShift's limit. Without it, Karpenter plans with the far lower limit of EKS. */
export const DEFAULT_MAX_PODS = 250;

export interface ShimDemand {
  requests: ShimRequest[];
  /** The ids of shims that no node class requests any more, but whose token is still in a class's userdata. */
  inUse: string[];
}

/** Thrown when shims fail because of the guest (the hosted cluster's API server). `cause` is the original error. */
export class GuestFailure extends Error {}

/** The problem of a shim whose last token the platform ends sooner than usual. The guest cannot forge that time. */
export class ShimStalled extends ConditionError {
  readonly tokenExpiresAt: number;

  constructor({ reason, message, retry }: ConditionError, tokenExpiresAt: number) {
    super(reason, message, { retry });
    this.tokenExpiresAt = tokenExpiresAt;
  }
}

/** What a kubelet keeps from pods, as in a KubeletConfiguration. */
export type Reserves = Partial<
  Record<'systemReserved' | 'kubeReserved' | 'evictionHard', Record<string, string>>
>;

/** What a shim produces: everything that a machine needs to become a node. */
export interface Bootstrap {
  /** This contains a join token, so never log it. */
  userData: string;
  /** A digest that ignores the token. It is set if `Provider.delivery` must still complete this kubeadm userdata. */
  stamp?: string;
  tokenExpiresAt: number;
  /**
   * Goes up when a new version of the operator changes the shim's config of its own accord. The userdata that results
   * then replaces no node.
   */
  revision?: number | undefined;
  /** `defaults` hold where the request's kubelet settings say nothing. `fixed` are those that hold in any case. */
  reserves?: { defaults: Reserves; fixed?: Reserves };
  /** Set if the admin's machine config decides this, because the request has only the default. */
  maxPods?: number | undefined;
  /** When to call `syncShims` again for a new token. It is set if no watch will announce one. */
  renewAt?: number;
  /** When the platform should have replaced the token. It is set only if the guest cannot forge that time. */
  overdueAt?: number;
  /** One machine image for each architecture, all of the same release. Empty if the platform provides none. */
  imageIDs: string[];
  /** Set if the cluster has arm64 as a second architecture. A problem with it affects no amd64 machine. */
  arm64?: { problem: ConditionError | undefined };
  version: string;
  /** Set if the platform does not support nodes of this version with the control plane's version. It says why. */
  skew: string | undefined;
}

/** For each shim's id, what the shim produced or why it could not. */
export type Bootstraps = Map<string, Bootstrap | ConditionError>;
