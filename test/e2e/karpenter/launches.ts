import * as z from 'zod';
import { NodeClaims } from '../../../src/karpenter/claims.ts';
import type { KubeClient } from '../../../src/kube/client/client.ts';
import { timestamp } from '../../../src/util/text.ts';
import { identityOf } from '../../../src/sandbox/stand-ins/aws/instances.ts';

/** Lets the 15 minutes pass that Karpenter gives this claim's machine to register. Karpenter then deletes the claim. */
export async function letTimeOut(guest: KubeClient, name: string): Promise<void> {
  const { status } = await guest.get(NodeClaims, { name }, z.any());
  const registered = {
    type: 'Registered',
    status: 'Unknown',
    reason: 'NodeNotFound',
    message: 'Node not registered with cluster',
    lastTransitionTime: timestamp(Date.now() - 16 * 60_000),
  };
  const conditions = [...status.conditions.filter(({ type }) => type !== registered.type), registered];
  await guest.patch(NodeClaims, { name }, { status: { conditions } }, 'status');
}

/** Records the machines that are launched from now on. Those of a class in `cutOff` boot only once they are resumed. */
export function watchLaunches(sandbox) {
  const all = [];
  const cutOff = new Set<string>();
  const classOf = ({ tags }) => tags['karpenter.k8s.aws/ec2nodeclass'];
  sandbox.cloud.on('launch', (instance) => {
    all.push(instance);
    if (cutOff.has(classOf(instance))) sandbox.machines.halt(instance.id);
  });
  return {
    all,
    cutOff,
    of: (className: string) => all.filter((instance) => classOf(instance) === className),
    resume: (instance) => sandbox.machines.boot(instance.id, identityOf(instance)),
  };
}
