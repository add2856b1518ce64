import parseDuration from 'parse-duration';
import * as z from 'zod';
import type { Claim } from '../contracts/claim.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';
import { Identity } from '../kube/objects/metadata.ts';
import { resource } from '../kube/objects/resources.ts';
import { StringMap, Time } from '../util/schemas.ts';
import { withinCalendar } from '../util/text.ts';

export const NodeClaims = resource('karpenter.sh/v1', 'NodeClaim');
export const NODE_POOL_LABEL = 'karpenter.sh/nodepool';
/** Past this time, Karpenter's drain no longer waits for PodDisruptionBudgets. */
export const TERMINATION_DEADLINE = 'karpenter.sh/nodeclaim-termination-timestamp';

const KEPT_ANNOTATION =
  /^(karpenter\.[a-z0-9.]+|autoprovision\.dev)\/[-a-z0-9]+-(hash|termination-timestamp)$/;
const MAX_ANNOTATION_LENGTH = 128;

/** Upstream's CRD limits no length. An overlong value is replaced, so that one claim cannot fail a whole list. */
function text(maxLength: number): z.ZodType<string> {
  return z.string().transform((value) => (value.length > maxLength ? '(too long)' : value));
}

export const ClaimObject: z.ZodType<Claim> = z
  .object({
    metadata: Identity.extend({
      creationTimestamp: Time,
      deletionTimestamp: z.string().optional(),
      annotations: StringMap.default({}),
    }),
    spec: z.object({
      nodeClassRef: z.object({ name: text(253) }),
      expireAfter: text(64).default('Never'),
    }),
    status: z
      .object({
        providerID: text(1024).optional(),
        nodeName: text(253).optional(),
        capacity: z.object({ cpu: z.union([z.string(), z.number()]).optional() }).optional(),
      })
      .default({}),
  })
  .transform(({ metadata, spec, status }) => {
    const createdAt = Date.parse(metadata.creationTimestamp);
    const lifetime = parseDuration(spec.expireAfter);
    const annotations = Object.entries(metadata.annotations).filter(
      ([key, value]) => KEPT_ANNOTATION.test(key) && value.length <= MAX_ANNOTATION_LENGTH,
    );
    return {
      metadata: { name: metadata.name, resourceVersion: metadata.resourceVersion },
      createdAt,
      deleting: metadata.deletionTimestamp !== undefined,
      expiresAt: lifetime === null ? undefined : withinCalendar(createdAt + lifetime),
      className: spec.nodeClassRef.name,
      providerID: status.providerID || undefined,
      nodeName: status.nodeName || undefined,
      vCPUs: Math.max(0, Math.min(100_000, Math.round(Number(status.capacity?.cpu) || 0))),
      annotations: Object.fromEntries(annotations),
    };
  });

/** The claims as the API server has them now, for decisions that a cache must not make. */
export async function listClaims(guest: KubeClient): Promise<Claim[]> {
  return (await ignoring([404], guest.list(NodeClaims, ClaimObject))) ?? [];
}
