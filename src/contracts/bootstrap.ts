import type { ConditionError } from './condition-error.ts';

/** One variety of node. Node classes that ask for the same share a shim. */
export interface ShimRequest {
  /** BASE_SHIM, or a digest of the other fields. */
  id: string;
  /** Fields of a KubeletConfiguration. */
  kubelet: Record<string, unknown>;
  /** A version in the cluster's history, instead of the cluster's own. */
  version?: string | undefined;
}

export const BASE_SHIM = 'base';

export interface ShimDemand {
  requests: ShimRequest[];
  /** Shims that no class asks for, but whose token a class still holds. */
  inUse: string[];
}

/** Shims could not be kept because of the guest, and not the platform. `cause` says how. */
export class GuestFailure extends Error {}

/** What a machine needs to become a node. */
export interface Bootstrap {
  /** Holds a token: never log it. */
  userData: string;
  /**
   * Set where the userdata runs `kubeadm join`, and the provider is still to complete it.
   * Equal for userdata that differs in its token alone.
   */
  stamp?: string;
  tokenExpiresAt: number;
  /** When to ask again for a new token, where no watch will bring one. */
  renewAt?: number;
  /** When the platform should have replaced the token. Set only where no guest can write the token's record. */
  overdueAt?: number;
  /**
   * When the token in earlier userdata of the same shim expires, by the platform's record. Undefined if the record
   * does not have that token, so that no machine can join with it.
   */
  expiryOf(userData: string): number | undefined;
  /** One for each architecture, all of the same release. Empty where the platform has none to give. */
  imageIDs: string[];
  version: string;
  /** Why the platform does not support that version beside the control plane's. */
  skew: string | undefined;
}

/** By shim id. */
export type Bootstraps = Map<string, Bootstrap | ConditionError>;
