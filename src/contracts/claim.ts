/** The part of a Karpenter NodeClaim that we use. A guest's admin can write all of it. */
export interface Claim {
  metadata: { name: string; resourceVersion: string };
  createdAt: number;
  deleting: boolean;
  /** When Karpenter will delete the claim because of `spec.expireAfter`. */
  expiresAt: number | undefined;
  className: string;
  /** Karpenter sets this when it launches the machine. */
  providerID: string | undefined;
  /** Karpenter sets this when the Node registers, which is after its client certificate is approved. */
  nodeName: string | undefined;
  vCPUs: number;
  /** Only the drift hashes and the termination deadline are kept. */
  annotations: Record<string, string>;
}
