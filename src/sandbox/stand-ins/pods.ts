import * as z from 'zod';
import type { KubeClient } from '../../kube/client/client.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { Conditions, Metadata } from '../../kube/objects/metadata.ts';
import { pathOf, Pods } from '../../kube/objects/resources.ts';
import { StringMap } from '../../util/schemas.ts';

export const Taint = z.object({ key: z.string(), value: z.string().optional(), effect: z.string() });
export type Taint = z.infer<typeof Taint>;
export const Taints = z.array(Taint).default([]);

export const Millicores = z.string().transform((text) => parseFloat(text) * (text.endsWith('m') ? 1 : 1000));

export const Pod = z.object({
  metadata: Metadata,
  spec: z.object({
    nodeName: z.string().optional(),
    nodeSelector: StringMap.default({}),
    tolerations: z.array(Taint.partial().extend({ operator: z.string().optional() })).default([]),
    containers: z.array(
      z.object({ resources: z.object({ requests: z.object({ cpu: Millicores.default(0) }).prefault({}) }) }),
    ),
  }),
  status: z.object({ phase: z.string(), conditions: Conditions }),
});
export type Pod = z.infer<typeof Pod>;

export const Node = z.object({
  metadata: Metadata,
  spec: z.object({
    providerID: z.string().optional(),
    unschedulable: z.boolean().optional(),
    taints: Taints,
  }),
  status: z.object({
    allocatable: z.object({ cpu: Millicores.default(0) }).prefault({}),
    conditions: Conditions,
  }),
});
export type Node = z.infer<typeof Node>;

/** A node, or one that is on its way. */
export interface Room {
  labels: Record<string, string>;
  taints: Taint[];
  millicores: number;
}

function millicoresOf(pod: Pod): number {
  return pod.spec.containers.reduce((sum, { resources }) => sum + resources.requests.cpu, 0);
}

export function roomOn({ metadata, spec, status }: Node, pods: Pod[]): Room {
  const bound = pods.filter((pod) => pod.spec.nodeName === metadata.name);
  const used = bound.reduce((sum, pod) => sum + millicoresOf(pod), 0);
  const cordon = spec.unschedulable
    ? [{ key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' }]
    : [];
  return {
    labels: metadata.labels,
    taints: [...spec.taints, ...cordon],
    millicores: status.allocatable.cpu - used,
  };
}

/** Takes the pod's share of the first room that it fits, going by CPU, node selector and taints. */
export function place<T extends Room>(pod: Pod, rooms: T[]): T | undefined {
  const room = rooms.find(
    ({ labels, taints, millicores }) =>
      millicoresOf(pod) <= millicores &&
      Object.entries(pod.spec.nodeSelector).every(([key, value]) => labels[key] === value) &&
      taints.every((taint) => taint.effect === 'PreferNoSchedule' || tolerates(pod, taint)),
  );
  if (room) room.millicores -= millicoresOf(pod);
  return room;
}

function tolerates(pod: Pod, taint: Taint): boolean {
  return pod.spec.tolerations.some(
    ({ key = taint.key, effect = taint.effect, operator, value }) =>
      key === taint.key && effect === taint.effect && (operator === 'Exists' || value === taint.value),
  );
}

/** As a kubelet does once a deleted pod has stopped. A drain waits for this. */
export async function confirmDeletion(client: KubeClient, { metadata }: Pod): Promise<void> {
  const options = { gracePeriodSeconds: 0, preconditions: { uid: metadata.uid } };
  await ignoring([404], client.request('DELETE', pathOf(Pods, metadata), options));
}
