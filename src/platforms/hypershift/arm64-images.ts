// Karpenter replaces a node whose image is taken out of its class. So once the arm64 image of a version is known, it
// stays on offer, whatever happens to the pool that resolved it.
import * as z from 'zod';
import { ANNOTATIONS } from '../../api/names.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { jsonText } from '../../util/schemas.ts';
import { clusterArch } from './architectures.ts';
import { controlPlaneNamespace, shimPools } from './cluster.ts';
import type { ClusterContext } from './context.ts';
import type { HostedClusterObject } from './objects.ts';
import { machineImage, pending, validationProblem } from './shim-output.ts';
import type { ShimPlan } from './shim-plan.ts';

/** So long a new release waits for its arm64 image, so that a class usually gets both images in one write. */
const IMAGE_WAIT_MS = 15_000;

const StoredImage = jsonText(z.object({ version: z.string(), arm64Image: z.string() }));

export interface Arm64Image {
  imageID: string | undefined;
  problem: ConditionError | undefined;
}

/** The arm64 images of one cluster's multi-architecture releases. */
export class Arm64Images {
  readonly #context: ClusterContext;
  readonly #namespace: string;
  readonly #byVersion = new Map<string, string>();
  /** By version, when its image was first waited for. */
  readonly #awaitedSince = new Map<string, number>();

  constructor(context: ClusterContext) {
    this.#context = context;
    this.#namespace = controlPlaneNamespace(context.objects().ref);
  }

  /** The value of the main pool's annotation, which carries the image over a restart of the operator. */
  annotationFor(mainPool: string): string {
    const { caches } = this.#context;
    const version = machineImage(mainPool, this.#namespace, caches)?.version;
    const pool = caches.NodePool.get({ namespace: this.#context.objects().ref.namespace, name: mainPool });
    // A restored pool has its annotation before HyperShift has generated anything for it.
    if (version === undefined) return pool?.metadata.annotations[ANNOTATIONS.multiArch] ?? '{}';
    const arm64Image = this.#imageOf(version);
    return JSON.stringify(arm64Image ? { version, arm64Image } : {});
  }

  /**
   * The image that goes with the main pool's version. `refusal` is why the arm64 pool could not be written.
   * Throws ConditionError while an image is expected at any moment.
   */
  find(plan: ShimPlan, version: string, refusal: ConditionError | undefined): Arm64Image {
    const imageID = this.#imageOf(version);
    const cause = refusal ?? this.#problemOf(plan, version);
    if (!imageID && cause?.reason === 'ShimPending' && this.#isAwaited(version)) {
      throw new ConditionError(cause.reason, cause.message, { retry: true });
    }
    if (imageID && !cause) return { imageID, problem: undefined };

    const why = cause?.message ?? "the HostedCluster's own release has no arm64";
    const effect = imageID ? `arm64 machines keep image ${imageID}` : 'no arm64 machine is launched';
    const problem = new ConditionError('Arm64ImageMissing', `${why}; ${effect}`, { retry: cause?.retry });
    return { imageID, problem };
  }

  #imageOf(version: string): string | undefined {
    const shims = shimPools(this.#context.objects());
    for (const { metadata } of shims) {
      const stored = StoredImage.safeParse(metadata.annotations[ANNOTATIONS.multiArch]).data;
      if (!stored || this.#byVersion.has(stored.version)) continue;
      this.#byVersion.set(stored.version, stored.arm64Image);
    }
    // HyperShift leaves a pool's MachineDeployment as it was when the pool becomes invalid.
    const resolved = shims
      .filter(({ spec }) => spec.arch === 'arm64')
      .map(({ metadata }) => machineImage(metadata.name, this.#namespace, this.#context.caches))
      .find((image) => image?.version === version);
    if (resolved) this.#byVersion.set(version, resolved.imageID);
    return this.#byVersion.get(version);
  }

  /** The arm64 pool's payload is never fetched, so only its validity and its image matter. */
  #problemOf({ arm64 }: ShimPlan, version: string): ConditionError | undefined {
    if (!arm64) return undefined;
    const { caches } = this.#context;
    const pool = caches.NodePool.get({ namespace: this.#context.objects().ref.namespace, name: arm64.name });
    if (!pool || pool.metadata.deletionTimestamp) return pending(arm64.name, 'its deletion to finish');
    const isResolved = machineImage(arm64.name, this.#namespace, caches)?.version === version;
    return (
      validationProblem(pool) ?? (isResolved ? undefined : pending(arm64.name, `the image of ${version}`))
    );
  }

  #isAwaited(version: string): boolean {
    const now = this.#context.client.clock.now();
    const since = this.#awaitedSince.get(version) ?? now;
    this.#awaitedSince.set(version, since);
    return now - since < IMAGE_WAIT_MS;
  }
}

/** What a shim of one architecture has to say about arm64. It matters only if the cluster itself has both. */
export function withoutArm64(cluster: HostedClusterObject, { main }: ShimPlan): Arm64Image | undefined {
  if (clusterArch(cluster) !== 'multi' || main.architecture === 'arm64') return undefined;
  const message = `release ${main.release} is not known to have arm64; no arm64 machine is launched with it`;
  return { imageID: undefined, problem: new ConditionError('Arm64ImageMissing', message) };
}
