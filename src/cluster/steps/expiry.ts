// Keeps Karpenter from ending a node for its age while no replacement could join.
import * as z from 'zod';
import { ANNOTATIONS } from '../../api/names.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { isExpiryDeferred, listClaims, NodeClaims, patchClaims } from '../../karpenter/claims.ts';
import { Events } from '../../kube/objects/resources.ts';
import type { Context } from '../context.ts';
import { decideExpiry, expiresSoon, isAtRisk } from '../decide/expiry.ts';
import type { ClassGate } from '../decide/launch-gate.ts';
import type { Guest } from '../runtime/guest.ts';

/** No watch tells of a lost machine, and a Spot interruption gives only two minutes' notice. */
const POLL_MS = 15_000;

/** A guest's admin can put a megabyte into either field, and a whole list of these is held in memory. */
export const ClaimEvent = z.object({
  reason: z.string().max(128).catch(''),
  involvedObject: z.object({ name: z.string().max(253).catch('') }),
});

export async function keepExpiries(
  context: Context,
  guest: Guest,
  cloud: Cloud,
  gateOf: (claim: Claim) => ClassGate | undefined,
): Promise<void> {
  const { runtime, report, clock } = context;
  const now = clock.now();
  const claims = guest.claims.values();
  const atRisk = new Set(claims.filter((claim) => isAtRisk(claim, gateOf(claim), now)));
  const concerned = claims.filter((claim) => atRisk.has(claim) || isExpiryDeferred(claim));
  if (concerned.length === 0) return;

  report.againIn(POLL_MS);
  const lost = await runtime.gate.lostClaims(now, POLL_MS, () => findLost(context, guest, cloud, concerned));
  const isLost = ({ metadata, nodeName = '' }: Claim): boolean =>
    lost.has(metadata.name) || guest.hasNode(nodeName) === false;
  const { defer, release } = decideExpiry({ claims, atRisk, isLost, now });
  await setDeferred(guest, defer, 'true');
  await setDeferred(guest, release, null);
}

/** For a Karpenter that is about to resume, before it is known which classes can launch. */
export async function deferAllExpiries(guest: Guest, claims = guest.claims.values()): Promise<void> {
  const now = guest.client.clock.now();
  const due = claims.filter((claim) => expiresSoon(claim, now) && !isExpiryDeferred(claim));
  await setDeferred(guest, due, 'true');
}

export async function releaseAllExpiries(guest: Guest): Promise<void> {
  await setDeferred(guest, (await listClaims(guest.client)).filter(isExpiryDeferred), null);
}

/** Karpenter looks at a claim again as soon as it changes, so a node that is released ends at once if it is due. */
function setDeferred(guest: Guest, claims: Claim[], value: 'true' | null): Promise<void> {
  const annotations = { [ANNOTATIONS.expiryDeferred]: value };
  return patchClaims(guest.client, claims, () => ({ annotations }), guest.claims);
}

/** A machine about which nothing can be learnt counts as running. */
async function findLost(
  { provider }: Context,
  guest: Guest,
  cloud: Cloud,
  claims: Claim[],
): Promise<string[]> {
  const idOf = ({ providerID = '' }: Claim): string => cloud.machineID(providerID) ?? '';
  const [machines, interrupted] = await Promise.all([
    cloud.describe(claims.map(idOf).filter(Boolean)).catch(() => undefined),
    interruptedClaims(guest, provider.interruptionReasons).catch(() => []),
  ]);
  const live = new Set(machines?.filter(({ state }) => state === 'live').map(({ id }) => id));
  const gone = machines ? claims.filter((claim) => idOf(claim) !== '' && !live.has(idOf(claim))) : [];
  return [...gone.map(({ metadata }) => metadata.name), ...interrupted];
}

async function interruptedClaims({ client }: Guest, reasons: string[] | undefined): Promise<string[]> {
  if (!reasons) return [];
  const fieldSelector = `involvedObject.kind=${NodeClaims.kind},type=Warning`;
  const events = await client.list(Events, ClaimEvent, { namespace: 'default', fieldSelector });
  return events
    .filter(({ reason }) => reasons.includes(reason))
    .map(({ involvedObject }) => involvedObject.name);
}
