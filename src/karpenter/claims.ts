import parseDuration from 'parse-duration';
import * as z from 'zod';
import type { Claim } from '../contracts/claim.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ApiError, ignoring } from '../kube/client/errors.ts';
import { Condition, findCondition, Identity, isTrue } from '../kube/objects/metadata.ts';
import { resource } from '../kube/objects/resources.ts';
import { shortList, StringMap, Time } from '../util/schemas.ts';
import { oneLine, withinCalendar } from '../util/text.ts';
import { ANNOTATIONS } from '../api/names.ts';
import type { Cache } from '../kube/runtime/cache.ts';
import pMap from 'p-map';
import { ARCHITECTURE } from './requirements.ts';

export const NodeClaims = resource('karpenter.sh/v1', 'NodeClaim');
export const NODE_POOL_LABEL = 'karpenter.sh/nodepool';
const POOL_DRIFTS = ['NodePoolDrifted', 'RequirementsDrifted'];
/** Past this time, Karpenter's drain no longer waits for PodDisruptionBudgets. */
export const TERMINATION_DEADLINE = 'karpenter.sh/nodeclaim-termination-timestamp';
export const TERMINATION_FINALIZER = 'karpenter.sh/termination';

/** Karpenter gives a machine 15 minutes to register. Its clock may be a little ahead of the API server's. */
const REGISTRATION_TIMEOUT_MS = 14 * 60_000;
const KEPT_ANNOTATION =
  /^(karpenter\.[a-z0-9.]+|autoprovision\.dev)\/[-a-z0-9]+-(hash|termination-timestamp|deferred)$/;
const MAX_ANNOTATION_LENGTH = 128;
const MAX_PROBLEM_LENGTH = 400;
const CONCURRENT_WRITES = 16;

/** Upstream's CRD limits no length. An overlong value is replaced, so that one claim cannot fail a whole list. */
function text(maxLength: number): z.ZodType<string> {
  return z.string().transform((value) => (value.length > maxLength ? '(too long)' : value));
}

const TimedCondition = Condition.extend({ lastTransitionTime: Time.optional().catch(undefined) });

export const ClaimObject: z.ZodType<Claim> = z
  .object({
    metadata: Identity.extend({
      creationTimestamp: Time,
      deletionTimestamp: z.string().optional(),
      annotations: StringMap.default({}),
      labels: z
        .object({ [NODE_POOL_LABEL]: text(63).optional(), [ARCHITECTURE]: text(16).optional() })
        .default({}),
      finalizers: shortList(z.string()).catch([]),
    }),
    spec: z.object({
      nodeClassRef: z.object({ name: text(253) }),
      expireAfter: text(64).default('Never'),
    }),
    status: z
      .object({
        providerID: text(1024).optional(),
        nodeName: text(253).optional(),
        imageID: text(64).optional(),
        capacity: z.object({ cpu: z.union([z.string(), z.number()]).optional() }).optional(),
        conditions: shortList(TimedCondition).catch([]),
      })
      .default({ conditions: [] }),
  })
  .transform(({ metadata, spec, status }) => {
    const createdAt = Date.parse(metadata.creationTimestamp);
    const lifetime = parseDuration(spec.expireAfter);
    const annotations = Object.entries(metadata.annotations).filter(
      ([key, value]) => KEPT_ANNOTATION.test(key) && value.length <= MAX_ANNOTATION_LENGTH,
    );
    const since = (type: string): number =>
      Date.parse(findCondition(status.conditions, type)?.lastTransitionTime ?? metadata.creationTimestamp);
    const drift = findCondition(status.conditions, 'Drifted');
    const waitedMs = Date.parse(metadata.deletionTimestamp ?? '') - since('Registered');
    const hasTimedOut = status.providerID && !status.nodeName && waitedMs >= REGISTRATION_TIMEOUT_MS;
    const hasFinalizer = metadata.finalizers.includes(TERMINATION_FINALIZER);
    const disruption = findCondition(status.conditions, 'DisruptionReason');
    return {
      metadata: { name: metadata.name, resourceVersion: metadata.resourceVersion },
      createdAt,
      deleting: metadata.deletionTimestamp !== undefined,
      ...(metadata.deletionTimestamp && { deletedAt: Date.parse(metadata.deletionTimestamp) || 0 }),
      expiresAt: lifetime === null ? undefined : withinCalendar(createdAt + lifetime),
      className: spec.nodeClassRef.name,
      poolName: metadata.labels[NODE_POOL_LABEL],
      hasFinalizer,
      ...(!hasFinalizer && metadata.finalizers.length > 0 && { otherFinalizers: metadata.finalizers }),
      providerID: status.providerID || undefined,
      ...launchProblemOf(status.conditions),
      nodeName: status.nodeName || undefined,
      vCPUs: Math.max(0, Math.min(100_000, Math.round(Number(status.capacity?.cpu) || 0))),
      isDrifted: isTrue(status.conditions, 'Drifted'),
      ...(drift?.status === 'True' &&
        POOL_DRIFTS.includes(drift.reason ?? '') && { isPoolDrifted: true as const }),
      isInitialized: isTrue(status.conditions, 'Initialized'),
      imageID: status.imageID,
      architecture: metadata.labels[ARCHITECTURE],
      ...(hasTimedOut && { hasTimedOut }),
      ...(disruption?.status === 'True' && {
        disruption: { reason: (disruption.reason ?? '').slice(0, 32), since: since('DisruptionReason') },
      }),
      annotations: Object.fromEntries(annotations),
    };
  });

function launchProblemOf(conditions: Condition[]): Pick<Claim, 'launchProblem'> {
  const { status, reason, message } = findCondition(conditions, 'Launched') ?? {};
  // Karpenter gives every new claim this reason, before it has tried anything.
  if (status === 'True' || reason === 'AwaitingReconciliation' || !message) return {};
  return { launchProblem: oneLine(message, MAX_PROBLEM_LENGTH) };
}

/** The claims as the API server has them now, for decisions that a cache must not make. */
export async function listClaims(guest: KubeClient): Promise<Claim[]> {
  return (await ignoring([404], guest.list(NodeClaims, ClaimObject))) ?? [];
}

/**
 * Changes the metadata of each claim for which `changeOf` gives a change, unless the claim has changed since it was
 * read. It tries them all, and then throws a conflict if any had. `cache` is given each patched claim.
 */
export async function patchClaims(
  guest: KubeClient,
  claims: Claim[],
  changeOf: (claim: Claim) => object | undefined,
  cache?: Cache<Claim>,
): Promise<void> {
  const patchClaim = async (claim: Claim): Promise<boolean> => {
    const change = changeOf(claim);
    if (!change) return true;
    const patch = { metadata: { resourceVersion: claim.metadata.resourceVersion, ...change } };
    const answer = await ignoring([404, 409], guest.patch(NodeClaims, claim.metadata, patch));
    if (answer) cache?.accept(answer);
    return answer !== undefined;
  };
  const written = await pMap(claims, patchClaim, { concurrency: CONCURRENT_WRITES });
  if (written.includes(false)) throw new ApiError(409, 'claims have changed');
}

export async function deleteClaims(guest: KubeClient, claims: Claim[]): Promise<void> {
  await pMap(claims, ({ metadata }) => guest.delete(NodeClaims, metadata), {
    concurrency: CONCURRENT_WRITES,
  });
}

/** Spares a claim that has changed since it was read: a watch that is behind can show a node as a claim that waits. */
export async function deleteUnchangedClaims(guest: KubeClient, claims: Claim[]): Promise<void> {
  const deleteClaim = ({ metadata: { name, resourceVersion } }: Claim): Promise<void> =>
    ignoring([409], guest.delete(NodeClaims, { name }, { resourceVersion }));
  await pMap(claims, deleteClaim, { concurrency: CONCURRENT_WRITES });
}

/** Whether a token rotation has moved the claim's hash aside, so that Karpenter cannot see the claim as drifted. */
export function isShielded({ annotations }: Claim): boolean {
  return ANNOTATIONS.shieldedHash in annotations;
}

export function isExpiryDeferred({ annotations }: Claim): boolean {
  return ANNOTATIONS.expiryDeferred in annotations;
}

export function isReplacementDeferred({ annotations }: Claim): boolean {
  return ANNOTATIONS.replacementDeferred in annotations;
}

/** Whether Karpenter has begun to launch the claim's machine, and that has not become a node yet. */
export function isJoining({ hasFinalizer, nodeName, deleting }: Claim): boolean {
  return hasFinalizer && nodeName === undefined && !deleting;
}

/** Whether the claim waits for its launch to begin. The launch gate can keep it from getting Karpenter's finalizer. */
export function isUnadmitted({ hasFinalizer, providerID, deleting, poolName }: Claim): boolean {
  return !hasFinalizer && providerID === undefined && !deleting && poolName !== undefined;
}

export function claimsByClass(claims: Claim[]): Map<string, Claim[]> {
  const byClass = new Map<string, Claim[]>();
  for (const claim of claims) {
    const own = byClass.get(claim.className) ?? [];
    own.push(claim);
    byClass.set(claim.className, own);
  }
  return byClass;
}
