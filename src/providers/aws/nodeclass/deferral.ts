// Keeps a node from drifting for a change of the platform's until its replacement is due. Pure.
// Karpenter compares a claim's hash and image with its class's. So the claim is given those of the class, as if it had
// been launched from it, and our annotation remembers what it really booted with. See docs/replacing-nodes.md.
import * as z from 'zod';
import { ANNOTATIONS } from '../../../api/names.ts';
import { pointerHeaders, withoutToken } from '../../../bootstrap/token.ts';
import type { Claim } from '../../../contracts/claim.ts';
import { isReplacementDeferred } from '../../../karpenter/claims.ts';
import { digest } from '../../../util/digest.ts';
import { memoize } from '../../../util/memoize.ts';
import { shortList } from '../../../util/schemas.ts';
import { HASH, type ClassSpec, type NodeClass } from './node-class.ts';
import type { HashAnnotations } from './rotation.ts';

/** No class has this hash, so a claim that has it is drifted. */
const DRIFTED_HASH = 'outdated';

export interface ClaimPatch {
  annotations?: HashAnnotations | undefined;
  /** Null removes it. Karpenter then cannot tell whether the image has drifted, and leaves the claim as it is. */
  imageID?: string | null | undefined;
}

export function imageIDsOf({ amiSelectorTerms }: ClassSpec): string[] {
  return (ImageTerms.safeParse(amiSelectorTerms).data ?? []).map(({ id }) => id);
}
const ImageTerms = shortList(z.object({ id: z.string() }));

/** What to write on a claim before its class goes from one spec to the other. */
export function deferClaim(claim: Claim, from: ClassSpec, to: ClassSpec): ClaimPatch {
  if (claim.providerID === undefined) return {};
  const { imageID = '' } = claim;
  const annotations = { [ANNOTATIONS.replacementDeferred]: `${configOf(from)} ${imageID}` };
  return {
    annotations: isReplacementDeferred(claim) ? undefined : annotations,
    imageID: imageID && !imageIDsOf(to).includes(imageID) ? null : undefined,
  };
}

/** Whether the claim has an image that its class no longer has, and nothing keeps it from drifting for that. */
export function isStraggler(claim: Claim, spec: ClassSpec): boolean {
  const { imageID, deleting } = claim;
  if (!imageID || deleting || isReplacementDeferred(claim) || spec.userData === undefined) return false;
  const images = imageIDsOf(spec);
  return images.length > 0 && !images.includes(imageID);
}

export function isOutdated(claim: Claim, { spec }: NodeClass): boolean {
  const booted = bootedWith(claim);
  // A class lacks its userdata only for a moment, after a tenant's client has removed it.
  if (!booted || spec.userData === undefined) return booted !== undefined;
  return (
    booted.config !== configOf(spec) || (booted.imageID !== '' && !imageIDsOf(spec).includes(booted.imageID))
  );
}

/** Makes a deferred claim drift if that is due, and else look current. `isSettled`: Karpenter has seen the class as it is. */
export function alignDeferred(
  claim: Claim,
  nodeClass: NodeClass,
  when: { isDue: boolean; isSettled: boolean },
): ClaimPatch {
  const booted = bootedWith(claim);
  if (!booted || claim.deleting) return {};
  const isOld = isOutdated(claim, nodeClass);
  const wantedImage = (isOld ? nodeClass.images[claim.architecture ?? ''] : undefined) ?? booted.imageID;
  const hasImage = wantedImage === (claim.imageID ?? '');
  const imageID = when.isSettled && !hasImage ? wantedImage : undefined;
  const isDrifting = claim.annotations[HASH] === DRIFTED_HASH;

  // It needs its image first, or Karpenter could not find it current again when the window closes.
  if (isOld && when.isDue)
    return { imageID, annotations: when.isSettled && hasImage && !isDrifting ? drifted() : undefined };
  if (isDrifting) return { imageID, annotations: current(nodeClass) };
  const isDone = !isOld && hasImage && when.isSettled;
  return { imageID, annotations: isDone ? { [ANNOTATIONS.replacementDeferred]: null } : undefined };
}

/** Gives the claim its own image back, and lets it drift if it should. For an operator that stops looking after it. */
export function endDeferral(claim: Claim, nodeClass: NodeClass | undefined): ClaimPatch {
  const booted = bootedWith(claim);
  if (!booted) return {};
  const hash = nodeClass && isOutdated(claim, nodeClass) && drifted();
  const imageID = booted.imageID === (claim.imageID ?? '') ? undefined : booted.imageID;
  return { imageID, annotations: { ...hash, [ANNOTATIONS.replacementDeferred]: null } };
}

function drifted(): HashAnnotations {
  return { [HASH]: DRIFTED_HASH, [ANNOTATIONS.shieldedHash]: null };
}

function current({ rotation, hash }: NodeClass): HashAnnotations | undefined {
  if (rotation.pending) return { [HASH]: null, [ANNOTATIONS.shieldedHash]: rotation.pending.from };
  return hash === undefined ? undefined : { [HASH]: hash };
}

function bootedWith({ annotations }: Claim): { config: string; imageID: string } | undefined {
  const [config, imageID = ''] = annotations[ANNOTATIONS.replacementDeferred]?.split(' ') ?? [];
  return config === undefined ? undefined : { config, imageID };
}

/** It leaves out all that replaces no node, such as the token. */
const configOf = memoize(({ userData = '' }: ClassSpec) =>
  digest(pointerHeaders(userData).get('TargetConfigVersionHash') ?? withoutToken(userData), 12),
);
