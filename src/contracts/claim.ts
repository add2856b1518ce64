/** The part of a Karpenter NodeClaim that we use. A guest's admin can write all of it. */
export interface Claim {
  metadata: { name: string; resourceVersion: string };
  createdAt: number;
  deleting: boolean;
  /** When Karpenter deletes it for its age. */
  expiresAt: number | undefined;
  className: string;
  /** Set at launch. */
  providerID: string | undefined;
  /** Set at registration, which follows the client certificate. */
  nodeName: string | undefined;
  vCPUs: number;
  /** Only hashes and the termination deadline. */
  annotations: Record<string, string>;
}
