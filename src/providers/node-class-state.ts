// What every provider's node classes have in common, as the launch gate sees them.
import type * as z from 'zod';
import { DEFAULT_CLASS } from '../api/names.ts';
import type { Claim } from '../contracts/claim.ts';
import { ConditionError } from '../contracts/condition-error.ts';
import { MAX_NODE_CLASSES, type NodeClassInput, type NodeClassState } from '../contracts/provider.ts';
import { findCondition, type Condition, type Metadata } from '../kube/objects/metadata.ts';
import type { Resource } from '../kube/objects/resources.ts';
import { redact } from '../util/redact.ts';
import { oneLine } from '../util/text.ts';

/** Past this, a guest's classes cannot be looked at, and each keeps what it has. */
export const MAX_WATCHED_CLASSES = 2000;

export interface ClassBasics {
  metadata: { name: string; uid: string; resourceVersion: string; generation: number | undefined };
  createdAt: number;
  deleting: boolean;
  /** Karpenter has seen this spec. */
  isObserved: boolean;
  /** Set unless Karpenter finds this spec ready, or has yet to see it. `isFinal` is false while it is still checking. */
  refusal: { message: string; isFinal: boolean } | undefined;
}

/** `secrets` are the parts of the class that Karpenter's messages must not be allowed to repeat. */
export function classBasics(
  metadata: z.infer<typeof Metadata>,
  conditions: Condition[],
  secrets: (string | undefined)[] = [],
): ClassBasics {
  const { name, uid, resourceVersion, generation } = metadata;
  const ready = findCondition(conditions, 'Ready');
  const isObserved = ready?.observedGeneration === generation;
  const isRefused = isObserved && ready !== undefined && ready.status !== 'True';
  return {
    metadata: { name, uid, resourceVersion, generation },
    createdAt: Date.parse(metadata.creationTimestamp),
    deleting: metadata.deletionTimestamp !== undefined,
    isObserved,
    refusal: isRefused
      ? { message: oneLine(redact(ready.message ?? '', secrets)), isFinal: ready.status === 'False' }
      : undefined,
  };
}

/** The order in which classes get what is scarce: those with nodes, those with a NodePool, ours, and then the oldest. */
export function rankClasses<T extends ClassBasics>(classes: T[], claims: Claim[], inUse: Set<string>): T[] {
  const withNodes = new Set(claims.map(({ className }) => className));
  const tiers = [withNodes, inUse, new Set([DEFAULT_CLASS])];
  const tierOf = ({ metadata }: T): number => {
    const tier = tiers.findIndex((names) => names.has(metadata.name));
    return tier < 0 ? tiers.length : tier;
  };
  return [...classes].sort(
    (a, b) =>
      tierOf(a) - tierOf(b) || a.createdAt - b.createdAt || (a.metadata.name < b.metadata.name ? -1 : 1),
  );
}

export function classIdentity({ apiVersion, kind }: Resource, { metadata }: ClassBasics): NodeClassState {
  const { name, uid } = metadata;
  return { name, subject: { apiVersion, kind, name, uid } };
}

export function unservedProblem(rank: number): ConditionError | undefined {
  if (rank < MAX_NODE_CLASSES) return undefined;
  return new ConditionError('TooManyNodeClasses', `at most ${MAX_NODE_CLASSES} node classes are served`);
}

export function terminatingError({ deleting }: ClassBasics): ConditionError | undefined {
  return deleting ? new ConditionError('NodeClassTerminating', 'it is being deleted') : undefined;
}

/** A stopped Karpenter's verdict may be out of date. `isOverdue` makes a check that never ends count as a refusal. */
export function notReadyProblem(
  { refusal, deleting }: ClassBasics,
  karpenter: NodeClassInput['karpenter'],
  isOverdue = false,
): ConditionError | undefined {
  if (!refusal || deleting || karpenter === 'stopped' || !(refusal.isFinal || isOverdue)) return undefined;
  return new ConditionError('NodeClassNotReady', `Karpenter finds it not ready: ${refusal.message}`);
}

export function unreadableClasses(
  { apiVersion, kind }: Resource,
  causes: ReadonlyMap<string, string>,
): NodeClassState[] {
  return [...causes].map(([name, cause]) => {
    const problem = new ConditionError('NodeClassInvalid', cause);
    return { name, subject: { apiVersion, kind, name }, problem, launchError: problem };
  });
}
