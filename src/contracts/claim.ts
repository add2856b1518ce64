/** The part of a Karpenter NodeClaim that we use. A guest's admin can write all of it. */
export interface Claim {
  metadata: { name: string; resourceVersion: string };
  createdAt: number;
  deleting: boolean;
  deletedAt?: number | undefined;
  /** When Karpenter will delete the claim because of `spec.expireAfter`. */
  expiresAt: number | undefined;
  className: string;
  poolName: string | undefined;
  /** Karpenter launches a machine only for a claim that has its finalizer. */
  hasFinalizer: boolean;
  /** Kept only until the claim has Karpenter's, so that we can add that one to them. */
  otherFinalizers?: string[] | undefined;
  /** Karpenter sets this when it launches the machine. */
  providerID: string | undefined;
  /** Why Karpenter could not launch the machine, in its own words. */
  launchProblem?: string | undefined;
  /** Karpenter sets this when the Node registers, which is after its client certificate is approved. */
  nodeName: string | undefined;
  vCPUs: number;
  isDrifted: boolean;
  /** It has drifted from its NodePool, whatever its class says. */
  isPoolDrifted?: true;
  /** Its Node has been Ready, with all that Karpenter waits for. */
  isInitialized?: boolean | undefined;
  imageID?: string | undefined;
  architecture?: string | undefined;
  /** Set if the claim is being deleted because its machine did not register in the time that Karpenter allows. */
  hasTimedOut?: true | undefined;
  /** Set while Karpenter is removing the node of its own accord, such as for being `Empty`. */
  disruption?: { reason: string; since: number } | undefined;
  /** Only the drift hashes, the termination deadline and the deferrals are kept. */
  annotations: Record<string, string>;
}
