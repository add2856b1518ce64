import { Blocked } from '../contracts/blocked.ts';
import type { Cache } from '../kube/cache.ts';
import type { KubeClient } from '../kube/client.ts';
import { ignoring } from '../kube/errors.ts';
import { findCondition, Identified } from '../kube/objects.ts';
import { Deployments, Pods, type Ref } from '../kube/resources.ts';
import { POD_LABELS } from '../providers/karpenter/workload.ts';
import type { DeploymentObject } from './workloads.ts';

/** The state of one cluster's Karpenter Deployment, and the way to stop it. */
export class Karpenter {
  readonly #client: KubeClient;
  readonly #deployments: Cache<DeploymentObject>;
  readonly #ref: Ref;

  constructor(client: KubeClient, deployments: Cache<DeploymentObject>, ref: Ref) {
    this.#client = client;
    this.#deployments = deployments;
    this.#ref = ref;
  }

  get isAtZero(): boolean {
    return (this.#deployments.get(this.#ref)?.spec.replicas ?? 0) === 0;
  }

  get isServing(): boolean {
    return (this.#deployments.get(this.#ref)?.status.availableReplicas ?? 0) > 0;
  }

  /** Throws why the Deployment's current spec is not fully up, if it is not. */
  async check(): Promise<void> {
    const starting = new Blocked('KarpenterStarting', `Deployment ${this.#ref.name} is rolling out`);
    const deployment = this.#deployments.get(this.#ref);
    if (!deployment || deployment.status.observedGeneration < deployment.metadata.generation) throw starting;
    const { replicas, updatedReplicas, availableReplicas, conditions } = deployment.status;
    const progress = findCondition(conditions, 'Progressing');
    const refusal = findCondition(conditions, 'ReplicaFailure');
    const failure = (progress?.status === 'False' && progress) || (refusal?.status === 'True' && refusal);
    if (failure) {
      // Whoever refused its pods may quote their variables.
      const quoted = failure.message ?? failure.reason ?? '';
      const cause = await this.#client.withoutSecretsOf(Deployments, this.#ref, quoted);
      throw new Blocked('KarpenterFailed', `Deployment ${this.#ref.name}: ${cause}`);
    }
    const counts = [replicas, updatedReplicas, availableReplicas];
    if (counts.some((count) => count !== deployment.spec.replicas)) throw starting;
  }

  /** One write that needs neither the guest nor the cloud, so that the kill switch works when they do not. */
  async stop(): Promise<void> {
    if (this.isAtZero) return;
    const answer = await ignoring(
      [404],
      this.#client.patch(Deployments, this.#ref, { spec: { replicas: 0 } }),
    );
    if (answer) this.#deployments.accept(answer);
  }

  /** A pod that is terminating no longer counts in the Deployment's status, and can still launch a machine. */
  async hasStopped(): Promise<boolean> {
    const deployment = this.#deployments.get(this.#ref);
    if (deployment) {
      const { metadata, spec, status } = deployment;
      if (spec.replicas > 0 || status.replicas > 0 || status.observedGeneration < metadata.generation)
        return false;
    }
    const pods = await this.#client.list(Pods, Identified, {
      namespace: this.#ref.namespace,
      labelSelector: `app=${POD_LABELS.app}`,
      fieldSelector: 'status.phase!=Failed,status.phase!=Succeeded',
      metadataOnly: true,
    });
    return pods.length === 0;
  }
}
