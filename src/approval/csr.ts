import * as z from 'zod';
import { Identity } from '../kube/objects/metadata.ts';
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

/** The message of our Approved condition, by which a claim's requests can be found again. */
export function approvalMessage(claimName: string): string {
  return `The cloud's record of the machine of NodeClaim ${claimName} supports this request.`;
}
