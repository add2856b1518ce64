// Lets NodeClaims launch that the launch gate's policy has held up, as far as the cluster's limits and rules allow.
import pMap from 'p-map';
import * as z from 'zod';
import { ONE_NODE } from '../../contracts/capacity.ts';
import type { Claim } from '../../contracts/claim.ts';
import { keepCeiling } from '../../karpenter/ceiling.ts';
import {
  claimsByClass,
  deleteUnchangedClaims,
  isUnadmitted,
  NodeClaims,
  TERMINATION_FINALIZER,
} from '../../karpenter/claims.ts';
import { Requirements } from '../../karpenter/requirements.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { Identity } from '../../kube/objects/metadata.ts';
import type { Context } from '../context.ts';
import {
  decideAdmissions,
  largestPermitted,
  whyFull,
  type Admission,
  type Budget,
} from '../decide/admission.ts';
import { dependsOnType } from '../decide/restrictions.ts';
import type { Guest } from '../runtime/guest.ts';
import { subjectOfPool, TELL_AGAIN_MS, type GatedClass } from '../status/node-classes.ts';

const CONCURRENT_REQUESTS = 16;
/** Each admission brings another pass, which takes the next ones. */
const MOST_AT_ONCE = 500;
/** A NodePool stays closed for this long after a claim that does not fit, unless a ceiling can keep it open. */
const REFUSAL_MS = 60_000;
/** By then, Karpenter plans within a ceiling that has been set. */
const CEILING_LAG_MS = 5000;
/** No watch tells when a pool has grown. */
const CEILING_POLL_MS = 3000;

const ClaimRequirements = z.object({ metadata: Identity, spec: z.object({ requirements: Requirements }) });

type Refused = Extract<Admission, { action: 'refuse' }> & { claim: Claim };

/** Gives claims the finalizer that the policy refuses to Karpenter. */
export async function admitClaims(context: Context, guest: Guest, classes: GatedClass[]): Promise<void> {
  const { gate: memory, quota } = context.runtime;
  const waiting = claimsByClass(guest.claims.values().filter(isUnadmitted));
  const trials = new Set<Claim>();
  const eligible = classes.flatMap(({ state, gate }) => {
    const claims = waiting.get(state.name) ?? [];
    // Karpenter would retry a refused launch by itself, but only after a while.
    const hasReopened = gate.launches === 'open' && memory.launchesOf(state.name) !== 'open';
    if (gate.launches === 'supervised' || hasReopened) return claims;
    if (gate.launches !== 'trial' || !claims[0]) return [];
    trials.add(claims[0]);
    return claims[0];
  });
  const budget = quota.budget();
  if (quota.restrictions && !budget) return;

  // A claim whose admission could not be written already has its room, and would otherwise wait for itself.
  const repeated = eligible.flatMap((claim) => {
    const admission = budget && quota.admissionOf(claim);
    return admission ? { claim, admission } : [];
  });
  const undecided = eligible.filter((claim) => !budget || !quota.admissionOf(claim));
  const decided = [...repeated, ...(await decide(guest, undecided, budget))];
  const admit = async ({ claim, admission }: (typeof decided)[number]): Promise<void> => {
    if (admission.action !== 'admit') return;
    // Both are noted first, since a write whose answer is lost must not lead to a second launch.
    if (trials.has(claim)) memory.history.trialBegan(claim);
    if (budget) quota.admitted(claim, admission);
    const { metadata, otherFinalizers = [] } = claim;
    const answer = await ignoring(
      [404, 409],
      guest.client.patch(NodeClaims, metadata, {
        metadata: {
          resourceVersion: metadata.resourceVersion,
          finalizers: [...otherFinalizers, TERMINATION_FINALIZER],
        },
        ...(admission.requirements && { spec: { requirements: admission.requirements } }),
      }),
    );
    if (answer) guest.claims.accept(answer);
    else context.report.againIn(CEILING_POLL_MS);
  };
  const refused = decided.flatMap(({ claim, admission }) =>
    admission.action === 'refuse' ? { ...admission, claim } : [],
  );
  try {
    await pMap(decided, admit, { concurrency: CONCURRENT_REQUESTS });
  } finally {
    await refuse(context, guest, refused);
  }
}

/** Claims are long, so they are read only if their requirements matter. One that has changed meanwhile is left out. */
async function decide(
  guest: Guest,
  claims: Claim[],
  budget: Budget | undefined,
): Promise<{ claim: Claim; admission: Admission }[]> {
  const size = { least: ONE_NODE, most: ONE_NODE };
  if (!budget) return claims.map((claim) => ({ claim, admission: { action: 'admit', size } }));
  const read = async (claim: Claim): Promise<{ claim: Claim; requirements: Requirements }[]> => {
    if (!dependsOnType(budget) && !budget.rules?.capacityTypes) return [{ claim, requirements: [] }];
    const live = await guest.client.get(
      NodeClaims,
      claim.metadata,
      ClaimRequirements.optional().catch(undefined),
    );
    const isSame = live?.metadata.resourceVersion === claim.metadata.resourceVersion;
    return isSame ? [{ claim, requirements: live.spec.requirements }] : [];
  };
  const oldestFirst = claims.toSorted((a, b) => a.createdAt - b.createdAt).slice(0, MOST_AT_ONCE);
  const asking = (await pMap(oldestFirst, read, { concurrency: CONCURRENT_REQUESTS })).flat();
  const admissions = await guest.client.paced(() =>
    decideAdmissions(
      asking.map(({ requirements }) => requirements),
      budget,
    ),
  );
  return asking.map(({ claim }, index) => ({ claim, admission: admissions[index] ?? { action: 'wait' } }));
}

/** Withdraws the claims, and keeps Karpenter from making the same ones again and again. */
async function refuse(context: Context, guest: Guest, refused: Refused[]): Promise<void> {
  const { runtime, report, clock } = context;
  const budget = runtime.quota.budget();
  const largest = budget && !whyFull(budget) ? largestPermitted(budget) : undefined;
  const byPool = new Map(refused.map((each) => [each.claim.poolName, each]));
  try {
    for (const pool of guest.nodePools.values()) {
      const { name } = pool.metadata;
      const refusal = byPool.get(name);
      const needsCeiling = pool.hasCeiling || (refusal?.isTooLarge && largest);
      const ceiling = needsCeiling ? await keepCeiling(guest.client, name, largest) : undefined;
      if (ceiling?.written) guest.nodePools.accept(ceiling.written);
      if (ceiling) report.againIn(CEILING_POLL_MS);
      if (!refusal) continue;

      const { reason, message } = refusal.because;
      const occurrence = String(Math.floor(clock.now() / TELL_AGAIN_MS));
      const notice = {
        type: 'Warning',
        reason,
        message: `a NodeClaim may not launch: ${message}`,
        occurrence,
      } as const;
      await guest.events.record(subjectOfPool(pool), notice);
      // Closing for a type that is not allowed would hold up pods each time that Karpenter tries to consolidate.
      const isReplanning = ceiling !== undefined && ceiling.unchangedMs < CEILING_LAG_MS;
      if (reason === 'LimitReached' && !isReplanning && budget && !whyFull(budget))
        runtime.gate.closePool(name, refusal.because, clock.now() + REFUSAL_MS);
    }
  } finally {
    await deleteUnchangedClaims(
      guest.client,
      refused.map(({ claim }) => claim),
    );
  }
}
