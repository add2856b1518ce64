import type { KubeClient } from '../../kube/client/client.ts';
import { findCondition, isTrue } from '../../kube/objects/metadata.ts';
import { Nodes, pathOf, Pods } from '../../kube/objects/resources.ts';
import { condition, Loop, withConditions, type Report } from './loop.ts';
import { Node, place, Pod, roomOn } from './pods.ts';

/** A stand-in for kube-scheduler: binds each pod that fits a node, and marks the rest unschedulable. */
export function startScheduler(admin: KubeClient, report: Report): { stop(): void } {
  const loop = new Loop(admin, report, schedule);
  const pods = loop.watch({ resource: Pods, schema: Pod }, () => ['schedule']);
  const nodes = loop.watch({ resource: Nodes, schema: Node }, () => ['schedule']);

  async function schedule(): Promise<void> {
    if (pods.values().every(({ spec }) => spec.nodeName)) return;
    // The cache may lack the last pass's bindings, and a node would be filled twice.
    const all = await loop.client.list(Pods, Pod);
    const rooms = nodes
      .values()
      .filter(({ metadata, status }) => !metadata.deletionTimestamp && isTrue(status.conditions, 'Ready'))
      .map((node) => ({ name: node.metadata.name, ...roomOn(node, all) }));

    for (const pod of all.filter(({ metadata, spec }) => !spec.nodeName && !metadata.deletionTimestamp)) {
      const room = place(pod, rooms);
      if (room) {
        const binding = { metadata: { name: pod.metadata.name }, target: { kind: 'Node', name: room.name } };
        await loop.client.request('POST', pathOf(Pods, pod.metadata, 'binding'), binding);
      } else if (!findCondition(pod.status.conditions, 'PodScheduled')) {
        const unschedulable = condition('PodScheduled', false, 'Unschedulable', 'No node fits');
        await loop.setStatus(Pods, pod, { conditions: withConditions([], [unschedulable]) });
      }
    }
  }
  return loop;
}
