// Decides how to write a node class so that a new token replaces no node. Pure. See docs/rotation.md.
import { ANNOTATIONS } from '../../../api/names.ts';
import type { Claim } from '../../../contracts/claim.ts';
import { fingerprint, hasFingerprint } from './fingerprint.ts';
import { HASH, type ClassSpec, type NodeClass, type Rotation } from './node-class.ts';
import { contentDigest } from './spec.ts';
import { isJoining } from '../../../karpenter/claims.ts';

export interface RotationInput {
  nodeClass: NodeClass;
  wanted: ClassSpec;
  claims: Claim[];
  /** How long the class's spec and hash have been unchanged. */
  stillMs: number;
  settleMs: number;
  karpenter: 'stopped' | 'running' | 'upgrading';
}

export interface RotationStep {
  /**
   * `write`: write the wanted spec. If that makes nodes drift, they should.
   * `swap`: shield the claims (move their hashes to another annotation, so that they cannot drift), then write.
   * `wait`: leave the spec as it is for now.
   */
  action: 'write' | 'swap' | 'wait';
  rotation: Rotation;
  againInMs?: number;
}

const KEPT_EQUIVALENTS = 8;
/** Karpenter gives up on a launch after this. */
const LAUNCH_TIMEOUT_MS = 5 * 60_000;

export function nextStep(input: RotationInput): RotationStep {
  const { nodeClass, wanted, claims, stillMs, settleMs, karpenter } = input;
  const { hash, hashVersion, spec } = nodeClass;
  // Karpenter's own cache must have the new hash before any claim does.
  const { rotation, againInMs } = observe(nodeClass, wanted, settleMs / 2 - stillMs);
  if (spec.userData === wanted.userData) return { action: 'write', rotation, againInMs };

  const swap = (from: string): RotationStep => ({
    action: 'swap',
    rotation: { ...rotation, pending: { from, hashVersion, fingerprint: fingerprint(wanted) } },
  });
  if (fingerprint(spec) !== fingerprint(wanted)) {
    // Taking over a class from another Karpenter must not replace the nodes which that one launched.
    const isForeign =
      spec.userData !== undefined && contentDigest(spec.userData) !== nodeClass.injected?.content;
    const adopts =
      isForeign && hash !== undefined && nodeClass.isObserved && claims.length > 0 && !rotation.pending;
    return adopts ? swap(hash) : { action: 'write', rotation };
  }

  // Only the token differs. With no claim, and none about to be launched, nothing can drift.
  if (claims.length === 0 && (hash === undefined || karpenter === 'stopped')) {
    return { action: 'write', rotation: { equivalents: [] } };
  }
  // The hash must be known to belong to this spec, or to the one that a pending rotation began with.
  const isHashKnown = rotation.pending ? hash === rotation.pending.from : nodeClass.isObserved;
  if (hash === undefined || !isHashKnown || karpenter === 'upgrading')
    return { action: 'wait', rotation, againInMs };
  if (stillMs < settleMs) return { action: 'wait', rotation, againInMs: settleMs - stillMs };
  return swap(hash);
}

/** Ends a pending rotation, either because Karpenter's new hash has settled or because a real change overtook it. */
function observe(nodeClass: NodeClass, wanted: ClassSpec, settlesInMs: number): Omit<RotationStep, 'action'> {
  const { hash, hashVersion } = nodeClass;
  const rotation = storedRotation(nodeClass);
  const { pending, ...finished } = rotation;
  if (!pending) return { rotation };
  if (!hasFingerprint(wanted, pending.fingerprint) || hashVersion !== pending.hashVersion)
    return { rotation: finished };

  const isCurrent = fingerprint(nodeClass.spec) === pending.fingerprint && nodeClass.isObserved;
  if (hash === undefined || hash === pending.from || !isCurrent) return { rotation };
  if (settlesInMs > 0) return { rotation, againInMs: settlesInMs };
  return { rotation: completed(finished, pending.from, hash) };
}

/** Converts a fingerprint that version 0.1.0 stored, so that it still matches if the spec is respelt later. */
function storedRotation({ rotation, spec }: NodeClass): Rotation {
  const { pending } = rotation;
  if (!pending || !hasFingerprint(spec, pending.fingerprint)) return rotation;
  return { ...rotation, pending: { ...pending, fingerprint: fingerprint(spec) } };
}

function completed(before: Rotation, from: string, hash: string): Rotation {
  const earlier = before.hash === from ? before.equivalents : [];
  return {
    hash,
    equivalents: [from, ...earlier].filter((other) => other !== hash).slice(0, KEPT_EQUIVALENTS),
  };
}

/**
 * Ends a pending rotation at once, for an operator that stops looking after the class. `rehash` is set where only
 * the token has changed but the new hash is not known yet, so that Karpenter itself must give it to the claims.
 */
export function lastStep(nodeClass: NodeClass): { rotation: Rotation; rehash: boolean } {
  const { pending, ...rotation } = observe(nodeClass, nodeClass.spec, 0).rotation;
  return { rotation, rehash: pending !== undefined };
}

/** A claim that was launching during a swap would get the old hash, and show as drifted until we repair it. */
export function isLaunching(claim: Claim, now: number): boolean {
  return isJoining(claim) && claim.providerID === undefined && now - claim.createdAt < LAUNCH_TIMEOUT_MS;
}

export type HashAnnotations = Record<string, string | null>;

/** The change to a claim's annotations that this state of its class calls for, if any. */
export function claimChange(
  claim: Claim,
  rotation: Rotation,
  classHash: string | undefined,
): HashAnnotations | undefined {
  const current = claim.annotations[HASH];
  const shielded = claim.annotations[ANNOTATIONS.shieldedHash];
  const original = current ?? shielded;
  if (original === undefined) return undefined;

  const isSuperseded = rotation.equivalents.includes(original);
  const effective =
    (isSuperseded && rotation.hash === (rotation.pending?.from ?? classHash) && rotation.hash) || original;
  // Karpenter skips its drift check for a claim that has no hash.
  if (effective === rotation.pending?.from) {
    const isShielded = current === undefined && shielded === effective;
    return isShielded ? undefined : { [HASH]: null, [ANNOTATIONS.shieldedHash]: effective };
  }
  const isStamped = current === effective && shielded === undefined;
  return isStamped ? undefined : { [HASH]: effective, [ANNOTATIONS.shieldedHash]: null };
}
