import * as z from 'zod';
import { Blocked } from '../../contracts/blocked.ts';
import { Conditions, isTrue } from '../../kube/objects.ts';
import { Nodes } from '../../kube/resources.ts';
import { listClaims, NODE_POOL_LABEL, NodeClaims } from '../../providers/karpenter/claims.ts';
import type { Guest } from '../guest.ts';
import { findObstacle } from './obstacles.ts';
import { confirmAction, type Pass } from './pass.ts';
import { deployKarpenter, upkeep } from './run.ts';

/** Karpenter's own default disruption budget. */
const BATCH_SHARE = 0.1;

const TakesPods = z
  .object({
    spec: z.object({ unschedulable: z.boolean().optional() }).default({}),
    status: z.object({ conditions: Conditions }).prefault({}),
  })
  .transform(({ spec, status }) => !spec.unschedulable && isTrue(status.conditions, 'Ready'));

/** Deletes claims a batch at a time. Karpenter, which can no longer launch, evicts their pods and ends the machines. */
export async function drain(pass: Pass): Promise<void> {
  const { guest, report } = pass;
  const { cloud, version } = await upkeep(pass);
  if (!guest || !version) return;
  try {
    const obstacle = await findObstacle(pass, cloud, 'removing');
    if (obstacle) throw obstacle;
    await deployKarpenter(pass, guest, version, cloud);
    await deleteBatch(pass, guest);
  } catch (error) {
    report.fail('Ready', error);
  }
}

async function deleteBatch(pass: Pass, guest: Guest): Promise<void> {
  const claims = await listClaims(guest.client);
  const remaining = claims.filter(({ deleting }) => !deleting).sort((a, b) => a.createdAt - b.createdAt);
  const room = Math.ceil(claims.length * BATCH_SHARE) - (claims.length - remaining.length);
  if (room <= 0 || remaining.length === 0) return;

  const others = await guest.client.list(Nodes, TakesPods, { labelSelector: `!${NODE_POOL_LABEL}` });
  if (!others.includes(true)) {
    throw new Blocked('NoOtherNode', 'the drain waits for a Ready node that Karpenter does not own', {
      retry: true,
    });
  }
  await confirmAction(pass);
  for (const { metadata } of remaining.slice(0, room)) await guest.client.delete(NodeClaims, metadata);
}
