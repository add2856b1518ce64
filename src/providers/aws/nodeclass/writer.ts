import pMap from 'p-map';
import { ANNOTATIONS, DEFAULT_CLASS, MANAGED, MANAGED_BY_LABEL } from '../../../api/names.ts';
import type { Claim } from '../../../contracts/claim.ts';
import type { HostedCluster } from '../../../contracts/cluster.ts';
import type { NodeClassScope } from '../../../contracts/provider.ts';
import { listClaims, NodeClaims, patchClaims } from '../../../karpenter/claims.ts';
import type { KubeClient } from '../../../kube/client/client.ts';
import { ApiError, ignoring } from '../../../kube/client/errors.ts';
import { Identified, LAST_APPLIED } from '../../../kube/objects/metadata.ts';
import { manifest } from '../../../kube/objects/resources.ts';
import type { Cache } from '../../../kube/runtime/cache.ts';
import { disown } from '../../../kube/runtime/disown.ts';
import { sameJson } from '../../../util/json.ts';
import { mergePatch } from '../../../util/merge-patch.ts';
import { alignDeferred, deferClaim, isStraggler, type ClaimPatch } from './deferral.ts';
import { requiredFields } from './incomplete.ts';
import { lastAppliedWithoutOurs } from './last-applied.ts';
import { NodeClassResource, type ClassSpec, type NodeClass, type Rotation } from './node-class.ts';
import { claimChange, isLaunching, type HashAnnotations } from './rotation.ts';
import type { ClassContent } from './spec.ts';

const SHIELD_ROUNDS = 10;
const CONCURRENT_WRITES = 16;

/** Makes the writes to node classes and to their claims' hashes. Each fails if the object changed since it was read. */
export class ClassWriter {
  readonly #scope: NodeClassScope;
  readonly #classes: Cache<NodeClass>;

  constructor(scope: NodeClassScope, classes: Cache<NodeClass>) {
    this.#scope = scope;
    this.#classes = classes;
  }

  async createDefault({ spec, injected }: ClassContent): Promise<void> {
    const annotations = {
      [ANNOTATIONS.injected]: JSON.stringify(injected),
      [ANNOTATIONS.requiredFields]: requiredFields(injected),
    };
    const metadata = { name: DEFAULT_CLASS, labels: MANAGED, annotations };
    const nodeClass = manifest(NodeClassResource, metadata, { spec });
    await this.#disown(await this.#scope.client.create(nodeClass));
  }

  /** Spec and rotation state change in one write, or not at all if they are as wanted. */
  async update(
    nodeClass: NodeClass,
    rotation: Rotation,
    cluster: HostedCluster,
    content?: ClassContent,
  ): Promise<void> {
    const { spec, injected } = content ?? nodeClass;
    if (content?.isDeferred) await this.#defer(nodeClass, spec);
    const annotations: Record<string, string | undefined> = {};
    if (!sameJson(injected, nodeClass.injected)) annotations[ANNOTATIONS.injected] = JSON.stringify(injected);
    if (!sameJson(rotation, nodeClass.rotation)) annotations[ANNOTATIONS.rotation] = JSON.stringify(rotation);
    const required = content ? requiredFields(content.injected) : nodeClass.requiredFields;
    if (required !== nodeClass.requiredFields) annotations[ANNOTATIONS.requiredFields] = required;
    const lastApplied = content
      ? lastAppliedWithoutOurs(nodeClass.lastApplied, cluster)
      : nodeClass.lastApplied;
    if (lastApplied !== nodeClass.lastApplied) annotations[LAST_APPLIED] = lastApplied;
    const isTakenOver = content !== undefined && nodeClass.hasOurLabel && nodeClass.isDeclared;
    if (sameJson(spec, nodeClass.spec) && Object.keys(annotations).length === 0 && !isTakenOver) return;

    const { resourceVersion } = nodeClass.metadata;
    const answer = await this.#scope.client.patch(NodeClassResource, nodeClass.metadata, {
      metadata: {
        resourceVersion,
        annotations,
        ...(isTakenOver && { labels: { [MANAGED_BY_LABEL]: null } }),
      },
      spec: mergePatch(nodeClass.spec, spec),
    });
    const fillsFields = !sameJson({ ...spec, userData: '' }, { ...nodeClass.spec, userData: '' });
    if (fillsFields) await this.#disown(answer);
    else this.#classes.accept(answer);
  }

  /**
   * Moves each claim's hash to another annotation, so that Karpenter cannot see the claim as drifted. If `patient` is
   * set and a machine is being launched, it stops and resolves to false.
   */
  async shield(nodeClass: NodeClass, rotation: Rotation, patient: boolean): Promise<boolean> {
    for (let round = 0; round < SHIELD_ROUNDS; round += 1) {
      const claims = (await listClaims(this.#scope.client)).filter(
        ({ className }) => className === nodeClass.metadata.name,
      );
      if (patient && claims.some((claim) => isLaunching(claim, this.#scope.client.clock.now()))) return false;
      const exposed = claims.filter((claim) => claimChange(claim, rotation, nodeClass.hash));
      if (exposed.length === 0) return true;
      await ignoring([409], this.#changeClaims(exposed, rotation, nodeClass.hash));
    }
    return false;
  }

  /** Brings claims in line with the rotation state that their class has stored. */
  async alignClaims(nodeClass: NodeClass, claims: Claim[]): Promise<void> {
    const { rotation, hash, metadata } = nodeClass;
    const due = claims.filter((claim) => claimChange(claim, rotation, hash));
    if (due.length === 0) return;
    // Restoring a hash from a stale copy of the class would make all of its nodes drift.
    if (!rotation.pending) {
      const live = await this.#scope.client.get(NodeClassResource, metadata, Identified);
      if (live?.metadata.resourceVersion !== metadata.resourceVersion)
        throw new ApiError(409, 'the class has changed');
    }
    await this.#changeClaims(due, rotation, hash);
  }

  /** Notes on each claim what it booted with, before the class gets a spec that it would drift for. */
  async #defer(nodeClass: NodeClass, next: ClassSpec): Promise<void> {
    const { client, claims: cache } = this.#scope;
    const claims = (await listClaims(client)).filter(
      ({ className }) => className === nodeClass.metadata.name,
    );
    await patchDeferred(client, claims, (claim) => deferClaim(claim, nodeClass.spec, next), cache);
  }

  /** For claims whose launch overlapped a change of the class's images. */
  deferStragglers({ spec }: NodeClass, claims: Claim[]): Promise<void> {
    const { client, claims: cache } = this.#scope;
    const stragglers = claims.filter((claim) => isStraggler(claim, spec));
    return patchDeferred(client, stragglers, (claim) => deferClaim(claim, spec, spec), cache);
  }

  /** Makes the deferred claims drift, or stop drifting. */
  alignDeferred(
    nodeClass: NodeClass,
    claims: Claim[],
    when: { isDue: boolean; isSettled: boolean },
  ): Promise<void> {
    const { client, claims: cache } = this.#scope;
    return patchDeferred(client, claims, (claim) => alignDeferred(claim, nodeClass, when), cache);
  }

  #changeClaims(claims: Claim[], rotation: Rotation, classHash: string | undefined): Promise<void> {
    const { client, claims: cache } = this.#scope;
    return annotateClaims(client, claims, (claim) => claimChange(claim, rotation, classHash), cache);
  }

  async #disown(answer: unknown): Promise<void> {
    this.#classes.accept(answer);
    const disowned = await disown(this.#scope.client, NodeClassResource, answer, ANNOTATIONS.injected);
    if (disowned) this.#classes.accept(disowned);
  }
}

export function annotateClaims(
  guest: KubeClient,
  claims: Claim[],
  changeOf: (claim: Claim) => HashAnnotations | undefined,
  cache?: Cache<Claim>,
): Promise<void> {
  const metadataOf = (claim: Claim): object | undefined => {
    const annotations = changeOf(claim);
    return annotations && { annotations };
  };
  return patchClaims(guest, claims, metadataOf, cache);
}

/** An image is never removed before the annotation has it, and never left wrong after the annotation has gone. */
export async function patchDeferred(
  guest: KubeClient,
  claims: Claim[],
  patchOf: (claim: Claim) => ClaimPatch,
  cache?: Cache<Claim>,
): Promise<void> {
  const patchClaim = async (claim: Claim): Promise<void> => {
    const { annotations, imageID } = patchOf(claim);
    let { resourceVersion } = claim.metadata;
    const write = async (metadata: object, status?: object): Promise<void> => {
      const patch = { metadata: { ...metadata, resourceVersion }, status };
      const answer = await guest.patch(NodeClaims, claim.metadata, patch, status && 'status');
      cache?.accept(answer);
      resourceVersion = Identified.parse(answer).metadata.resourceVersion;
    };
    if (imageID) await write({}, { imageID });
    if (annotations) await write({ annotations });
    if (imageID === null) await write({}, { imageID });
  };
  await pMap(claims, (claim) => ignoring([404], patchClaim(claim)), { concurrency: CONCURRENT_WRITES });
}
