// Decides how to write a node class so that a change of ours replaces no node. Pure. See docs/rotation.md.
import { ANNOTATIONS } from '../../../api/names.ts';
import type { Claim } from '../../../contracts/claim.ts';
import { isJoining } from '../../../karpenter/claims.ts';
import { exactFingerprint, fingerprint, hasFingerprint } from './fingerprint.ts';
import { HASH, type ClassSpec, type NodeClass, type Rotation } from './node-class.ts';
import { contentDigest, type Change } from './spec.ts';

export interface RotationInput {
  nodeClass: NodeClass;
  wanted: ClassSpec;
  /** A new token alone always counts as `ours`. */
  change?: Change | undefined;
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
  const { nodeClass, change, stillMs, settleMs } = input;
  const { heldAt, ...stored } = nodeClass.rotation;
  const { generation = 0 } = nodeClass.metadata;
  const holdMs = settleMs / 2;
  // After a refill the hash is held for a while, in case Karpenter is still busy with the incomplete class.
  if (change === 'refill')
    return { action: 'write', rotation: { ...stored, heldAt: String(generation + 1) }, againInMs: holdMs };
  if (change === 'ours' && heldAt === String(generation) && stillMs < holdMs)
    return { action: 'wait', rotation: nodeClass.rotation, againInMs: holdMs - stillMs };
  return rotationStep({ ...input, nodeClass: { ...nodeClass, rotation: stored } });
}

function rotationStep(input: RotationInput): RotationStep {
  const { nodeClass, wanted, claims, stillMs, settleMs, karpenter } = input;
  const { hash, hashVersion, spec } = nodeClass;
  const isOurs = input.change === 'ours' || fingerprint(spec) === fingerprint(wanted);
  const hasUserData = spec.userData !== undefined;
  // Only a change that is not ours ends a pending rotation early.
  const compared = isOurs && hasUserData ? spec : wanted;
  // Karpenter's own cache must have the new hash before any claim does.
  const { rotation, againInMs } = observe(nodeClass, compared, settleMs / 2 - stillMs);
  if (spec.userData === wanted.userData && (!isOurs || fingerprint(spec) === fingerprint(wanted)))
    return { action: 'write', rotation, againInMs };

  const swap = (from: string): RotationStep => {
    const origin = rotation.pending ? rotation.pending.origin : exactFingerprint(spec);
    const pending = { from, hashVersion, fingerprint: fingerprint(wanted), origin };
    return { action: 'swap', rotation: { ...rotation, pending } };
  };
  if (!isOurs) {
    const adopts = isForeign(nodeClass) && hash !== undefined && claims.length > 0 && !rotation.pending;
    return adopts ? swap(hash) : { action: 'write', rotation };
  }

  // The change is ours. With no claim, and none about to be launched, nothing can drift.
  if (claims.length === 0 && (hash === undefined || karpenter === 'stopped')) {
    return { action: 'write', rotation: { equivalents: [] } };
  }
  // Admission keeps Karpenter from hashing a class that has lost its userdata, so the hash is still that of its nodes.
  if (!hasUserData && hash !== undefined) return swap(rotation.pending?.from ?? hash);
  if (hash === undefined || !isHashKnown(nodeClass, rotation) || karpenter === 'upgrading')
    return { action: 'wait', rotation, againInMs };
  if (stillMs < settleMs) return { action: 'wait', rotation, againInMs: settleMs - stillMs };
  // A change that is taken back before Karpenter has hashed it brings no new hash to wait for.
  const { pending, ...finished } = rotation;
  if (pending?.origin === exactFingerprint(wanted)) return { action: 'write', rotation: finished };
  return swap(hash);
}

/** Taking over a class from another Karpenter must not replace the nodes which that one launched. */
function isForeign({ spec, injected, isObserved }: NodeClass): boolean {
  return isObserved && spec.userData !== undefined && contentDigest(spec.userData) !== injected?.content;
}

/** The hash must be known to belong to this spec, or to the one that a pending rotation began with. */
function isHashKnown({ hash, isObserved }: NodeClass, { pending }: Rotation): boolean {
  return pending ? hash === pending.from : isObserved;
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
 * Ends a pending rotation at once, for an operator that stops looking after the class. `rehash` is set where the
 * change is ours but the new hash is not known yet, so that Karpenter itself must give it to the claims.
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
