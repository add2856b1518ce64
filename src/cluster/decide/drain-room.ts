// Whether the pods that a drain evicts have another node to go to. Pure.
import * as z from 'zod';
import { Conditions, isTrue } from '../../kube/objects/metadata.ts';

const Taint = z.object({ key: z.string(), value: z.string().default(''), effect: z.string() });
type Taint = z.infer<typeof Taint>;

const Toleration = z.object({
  key: z.string().default(''),
  operator: z.string().default('Equal'),
  value: z.string().default(''),
  effect: z.string().default(''),
  tolerationSeconds: z.number().optional(),
});
type Toleration = z.infer<typeof Toleration>;

/** These only follow the Ready condition, and Kubernetes takes them off a Ready node in a moment. */
const READINESS_TAINTS = ['node.kubernetes.io/not-ready', 'node.kubernetes.io/unreachable'];

export const OtherNode = z
  .object({
    spec: z
      .object({ unschedulable: z.boolean().optional(), taints: z.array(Taint).default([]) })
      .prefault({}),
    status: z.object({ conditions: Conditions }).prefault({}),
  })
  .transform(({ spec, status }) => ({
    isSchedulable: !spec.unschedulable && isTrue(status.conditions, 'Ready'),
    /** Those that keep pods away. */
    taints: spec.taints.filter(
      ({ key, effect }) => effect !== 'PreferNoSchedule' && !READINESS_TAINTS.includes(key),
    ),
  }));
export type OtherNode = z.infer<typeof OtherNode>;

export const DrainedPod = z
  .object({
    metadata: z.object({
      namespace: z.string(),
      name: z.string(),
      deletionTimestamp: z.string().optional(),
      ownerReferences: z.array(z.object({ kind: z.string() })).default([]),
    }),
    spec: z.object({ tolerations: z.array(Toleration).default([]) }),
    status: z.object({ phase: z.string().default('') }).prefault({}),
  })
  .transform(({ metadata, spec, status }) => {
    // A static pod's owner is its Node.
    const endsWithNode = metadata.ownerReferences.some(({ kind }) => ['DaemonSet', 'Node'].includes(kind));
    const isOver = metadata.deletionTimestamp !== undefined || ['Succeeded', 'Failed'].includes(status.phase);
    return {
      name: `${metadata.namespace}/${metadata.name}`,
      needsNode: !endsWithNode && !isOver,
      tolerations: spec.tolerations,
    };
  });
export type DrainedPod = z.infer<typeof DrainedPod>;

/** Where this holds, the pods need not be read. */
export function takesAnyPod({ isSchedulable, taints }: OtherNode): boolean {
  return isSchedulable && taints.length === 0;
}

/** Why the drain must wait, if it must. `nodes` are those that Karpenter does not own. */
export function whyNoRoom(nodes: OtherNode[], pods: DrainedPod[]): string | undefined {
  const waiting = 'the drain waits for a Ready node that Karpenter does not own';
  const schedulable = nodes.filter(({ isSchedulable }) => isSchedulable);
  if (schedulable.length === 0) return waiting;
  const fits = ({ tolerations }: DrainedPod, { taints }: OtherNode): boolean =>
    taints.every((taint) => tolerations.some((toleration) => tolerates(toleration, taint)));
  const stranded = pods.find((pod) => pod.needsNode && !schedulable.some((node) => fits(pod, node)));
  return stranded && `${waiting}, and whose taints pod ${stranded.name} tolerates`;
}

function tolerates({ key, operator, value, effect, tolerationSeconds }: Toleration, taint: Taint): boolean {
  // With a time limit, the pod would be evicted from its new node too.
  if (taint.effect === 'NoExecute' && tolerationSeconds !== undefined) return false;
  if (![taint.effect, ''].includes(effect) || ![taint.key, ''].includes(key)) return false;
  return operator === 'Exists' || (['Equal', ''].includes(operator) && value === taint.value);
}
