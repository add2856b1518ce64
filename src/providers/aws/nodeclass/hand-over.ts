// Ends token rotations that nobody will finish. A claim left shielded (without its hash) would never drift again.
import { ANNOTATIONS } from '../../../api/names.ts';
import type { Claim } from '../../../contracts/claim.ts';
import { isReplacementDeferred, listClaims } from '../../../karpenter/claims.ts';
import type { KubeClient } from '../../../kube/client/client.ts';
import { ignoring, isConflict } from '../../../kube/client/errors.ts';
import { endDeferral } from './deferral.ts';
import { HASH, HASH_VERSION, NodeClass, NodeClassResource } from './node-class.ts';
import { claimChange, lastStep, type HashAnnotations } from './rotation.ts';
import { annotateClaims, patchDeferred } from './writer.ts';

const ATTEMPTS = 10;
const ReadableClass = NodeClass.optional().catch(undefined);

/** Leaves no claim shielded or deferred, and no rotation pending. */
export function handOver(guest: KubeClient): Promise<void> {
  return endRotations(guest, () => true);
}

/** The same, for the classes that are being deleted or gone. */
export function handOverDeleted(guest: KubeClient): Promise<void> {
  return endRotations(guest, ({ deleting }) => deleting);
}

async function endRotations(guest: KubeClient, isDue: (nodeClass: NodeClass) => boolean): Promise<void> {
  for (let attempt = 1; ; attempt += 1) {
    try {
      // Claims are listed first, so that a class which is missing from the later list is really gone.
      let claims = await listClaims(guest);
      const listed = (await ignoring([404], guest.list(NodeClassResource, ReadableClass))) ?? [];
      const classes = listed.flatMap((nodeClass) => nodeClass ?? []);
      const classOf = ({ className }: Claim): NodeClass | undefined =>
        classes.find(({ metadata }) => metadata.name === className);
      const deferred = claims.filter((claim) => {
        const nodeClass = isReplacementDeferred(claim) && classOf(claim);
        return nodeClass !== false && (!nodeClass || isDue(nodeClass));
      });
      if (deferred.length > 0) {
        await patchDeferred(guest, deferred, (claim) => endDeferral(claim, classOf(claim)));
        const names = new Set(claims.map(({ metadata }) => metadata.name));
        claims = (await listClaims(guest)).filter(({ metadata }) => names.has(metadata.name));
      }
      for (const nodeClass of classes.filter(isDue)) {
        const own = claims.filter(({ className }) => className === nodeClass.metadata.name);
        await endRotation(guest, nodeClass, own);
      }
      const names = new Set(classes.map(({ metadata }) => metadata.name));
      const orphans = claims.filter(({ className }) => !names.has(className));
      await annotateClaims(guest, orphans, (claim) => claimChange(claim, { equivalents: [] }, undefined));
      return;
    } catch (error) {
      if (!isConflict(error) || attempt === ATTEMPTS) throw error;
    }
  }
}

async function endRotation(guest: KubeClient, nodeClass: NodeClass, claims: Claim[]): Promise<void> {
  const { metadata, hash } = nodeClass;
  const { rotation, rehash } = lastStep(nodeClass);
  const storeRotation = (more: HashAnnotations = {}): Promise<unknown> => {
    const annotations = { [ANNOTATIONS.rotation]: JSON.stringify(rotation), ...more };
    const patch = { metadata: { resourceVersion: metadata.resourceVersion, annotations } };
    return guest.patch(NodeClassResource, metadata, patch);
  };

  if (rehash) {
    // When Karpenter finds a class without a hash version, it gives the class's new hash to each claim that has
    // none either. Claims that had really drifted keep their version, and so their hash. The shields stay on
    // until the class is written, so that a hand-over that is cut short is taken up again.
    const isCovered = (claim: Claim): boolean => {
      const annotations = { ...claim.annotations, ...claimChange(claim, nodeClass.rotation, hash) };
      return annotations[ANNOTATIONS.shieldedHash] === nodeClass.rotation.pending?.from;
    };
    await annotateClaims(guest, claims.filter(isCovered), () => ({ [HASH_VERSION]: null }));
    // The old hash goes too, so that an operator which comes back cannot begin a rotation from it.
    await storeRotation({ [HASH_VERSION]: null, [HASH]: null });
    // A Karpenter that runs is now writing to these claims.
    const current = (await listClaims(guest)).filter(({ className }) => className === metadata.name);
    await annotateClaims(guest, current, (claim) => claimChange(claim, rotation, hash));
    return;
  }
  await annotateClaims(guest, claims, (claim) => claimChange(claim, rotation, hash));
  // Another Karpenter's admission policy may refuse this. The claims no longer depend on it.
  if (nodeClass.rotation.pending) await ignoring([400, 403, 404, 422], storeRotation());
}
