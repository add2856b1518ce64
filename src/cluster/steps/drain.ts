import pMap from 'p-map';
import type { Claim } from '../../contracts/claim.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { listClaims, NODE_POOL_LABEL, NodeClaims } from '../../karpenter/claims.ts';
import { Nodes, Pods } from '../../kube/objects/resources.ts';
import type { Context } from '../context.ts';
import { DrainedPod, OtherNode, takesAnyPod, whyNoRoom } from '../decide/drain-room.ts';
import type { Guest } from '../runtime/guest.ts';
import { confirmAction } from './record.ts';
import { BATCH_SHARE } from '../decide/expiry.ts';

const CONCURRENT_LISTS = 8;

/** Deletes claims a batch at a time. Karpenter, which can no longer launch, evicts their pods and ends the machines. */
export async function drainBatch(context: Context): Promise<void> {
  if (!context.guest) return;
  await deleteBatch(context, context.guest).catch((error: unknown) => context.report.fail('Ready', error));
}

async function deleteBatch(context: Context, guest: Guest): Promise<void> {
  const claims = await listClaims(guest.client);
  const remaining = claims.filter(({ deleting }) => !deleting).sort((a, b) => a.createdAt - b.createdAt);
  const room = Math.ceil(claims.length * BATCH_SHARE) - (claims.length - remaining.length);
  if (room <= 0 || remaining.length === 0) return;

  const batch = remaining.slice(0, room);
  const others = await guest.client.list(Nodes, OtherNode, { labelSelector: `!${NODE_POOL_LABEL}` });
  const problem = whyNoRoom(others, others.some(takesAnyPod) ? [] : await podsOn(guest, batch));
  if (problem) throw new ConditionError('NoOtherNode', problem, { retry: true });
  await confirmAction(context);
  for (const { metadata } of batch) await guest.client.delete(NodeClaims, metadata);
}

async function podsOn({ client }: Guest, claims: Claim[]): Promise<DrainedPod[]> {
  // A guest's admin can write anything into a claim, and other characters would break the selector.
  const names = claims.map(({ nodeName = '' }) => nodeName).filter((name) => /^[-.a-z0-9]+$/.test(name));
  const list = (name: string): Promise<DrainedPod[]> =>
    client.list(Pods, DrainedPod, { fieldSelector: `spec.nodeName=${name}` });
  return (await pMap(new Set(names), list, { concurrency: CONCURRENT_LISTS })).flat();
}
