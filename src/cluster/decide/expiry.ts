// Which nodes must outlive their `expireAfter`. Karpenter ends such a node without asking for a replacement. Pure.
import type { Claim } from '../../contracts/claim.ts';
import { isExpiryDeferred, isJoining } from '../../karpenter/claims.ts';
import type { ClassGate } from './launch-gate.ts';

/** Longer than Karpenter can go on without the operator, so that a deferral is in place before it is needed. */
const LOOK_AHEAD_MS = 90 * 60_000;
/** Karpenter's own default disruption budget. */
export const BATCH_SHARE = 0.1;
/** By then, Karpenter has given up on a disruption whose replacement was refused. */
const DISRUPTION_SETTLES_MS = 60_000;

export function expiresSoon({ nodeName, deleting, expiresAt = Infinity }: Claim, now: number): boolean {
  return nodeName !== undefined && !deleting && expiresAt <= now + LOOK_AHEAD_MS;
}

/** Whether Karpenter is about to end the node for its age, at a time when its class could not replace it. */
export function isAtRisk(claim: Claim, gate: ClassGate | undefined, now: number): boolean {
  if (!expiresSoon(claim, now)) return false;
  return !gate?.canReplace || (gate.until ?? Infinity) <= (claim.expiresAt ?? 0);
}

export interface ExpiryFacts {
  claims: Claim[];
  atRisk: Set<Claim>;
  /** Whether its Node or its machine is gone, or the cloud is about to take it. */
  isLost(claim: Claim): boolean;
  now: number;
}

export function decideExpiry({ claims, atRisk, ...facts }: ExpiryFacts): {
  defer: Claim[];
  release: Claim[];
} {
  const { now } = facts;
  const isAnyJoining = claims.some(isJoining);
  // Karpenter disrupts a node only once its pods have somewhere to go.
  const isSpare = ({ disruption }: Claim): boolean =>
    disruption !== undefined &&
    (disruption.reason === 'Empty' || (!isAnyJoining && now - disruption.since >= DISRUPTION_SETTLES_MS));
  const mayEnd = (claim: Claim): boolean => facts.isLost(claim) || isSpare(claim);
  const isExpired = ({ expiresAt = Infinity }: Claim): boolean => expiresAt <= now;

  const defer = [...atRisk].filter((claim) => !isExpiryDeferred(claim) && !mayEnd(claim));
  const release: Claim[] = [];
  const overdue: Claim[] = [];
  for (const claim of claims.filter((claim) => isExpiryDeferred(claim) && !claim.deleting)) {
    if (mayEnd(claim)) release.push(claim);
    else if (!atRisk.has(claim)) (isExpired(claim) ? overdue : release).push(claim);
  }

  // Nodes that have expired meanwhile go a few at a time, and not all at the moment when their class reopens.
  const isChanging = (claim: Claim): boolean =>
    claim.deleting ||
    isJoining(claim) ||
    (isExpired(claim) && !isExpiryDeferred(claim) && !atRisk.has(claim));
  const room = Math.ceil(claims.length * BATCH_SHARE) - claims.filter(isChanging).length;
  const oldestFirst = overdue.sort((a, b) => a.createdAt - b.createdAt);
  return { defer, release: [...release, ...oldestFirst.slice(0, Math.max(0, room))] };
}
