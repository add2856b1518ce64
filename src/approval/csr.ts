import * as z from 'zod';
import { findCondition, Identity } from '../kube/objects/metadata.ts';
import { Base64Text, Time } from '../util/schemas.ts';
import { MAX_REQUEST_BYTES } from './request.ts';

export const CLIENT_SIGNER = 'kubernetes.io/kube-apiserver-client-kubelet';
export const SERVING_SIGNER = 'kubernetes.io/kubelet-serving';

export const Csr = z.object({
  metadata: Identity.extend({ uid: z.string(), creationTimestamp: Time }),
  spec: z.object({
    signerName: z.string(),
    // Oversized requests all share one placeholder, so that they cost no memory.
    request: Base64Text.transform((pem) => (pem.length > MAX_REQUEST_BYTES ? TOO_LARGE : pem)),
    usages: z.array(z.string()).default([]),
    username: z.string().default(''),
    groups: z.array(z.string()).default([]),
  }),
  status: z
    .object({
      conditions: z.array(z.object({ type: z.string(), message: z.string().optional() })).default([]),
    })
    .default({ conditions: [] }),
});
export type Csr = z.infer<typeof Csr>;

const TOO_LARGE = ' '.repeat(MAX_REQUEST_BYTES + 1);

export function isPendingKubeletCsr({ spec, status }: Csr): boolean {
  const decided = status.conditions.some(({ type }) => ['Approved', 'Denied', 'Failed'].includes(type));
  return !decided && [CLIENT_SIGNER, SERVING_SIGNER].includes(spec.signerName);
}

/** What has become of a machine's request for its first certificate. */
export interface ClientRequest {
  state: 'pending' | 'refused' | 'denied' | 'approved';
  reason?: string | undefined;
  message?: string | undefined;
}

const APPROVAL = {
  before: "The cloud's record of the machine of NodeClaim ",
  after: ' supports this request.',
};

/** The message of our Approved condition, by which a claim's requests can be found again. */
export function approvalMessage(claimName: string): string {
  return APPROVAL.before + claimName + APPROVAL.after;
}

/** The name of the claim for which we approved the request, if we did. */
export function approvedClaimOf({ status }: Csr): string | undefined {
  const message = findCondition(status.conditions, 'Approved')?.message;
  if (!message?.startsWith(APPROVAL.before) || !message.endsWith(APPROVAL.after)) return undefined;
  return message.slice(APPROVAL.before.length, -APPROVAL.after.length);
}
