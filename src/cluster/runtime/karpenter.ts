import { ConditionError } from '../../contracts/condition-error.ts';
import { POD_LABELS } from '../../karpenter/deployment.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { findCondition, Identified } from '../../kube/objects/metadata.ts';
import { Deployments, Pods, type Ref } from '../../kube/objects/resources.ts';
import type { Cache } from '../../kube/runtime/cache.ts';
import { DeploymentObject } from './workloads.ts';

/** While the watch fails, nothing else tells of a change. */
const POLL_MS = 5000;

/** The state of one cluster's Karpenter Deployment, and the way to stop it. */
export class Karpenter {
  readonly #client: KubeClient;
  readonly #deployments: Cache<DeploymentObject>;
  readonly #ref: Ref;
  /** The last live read, which stands in for the watch while that fails. */
  #read: { deployment: DeploymentObject | undefined } | undefined;
  #hasStoppedInPass = false;
  #hadStoppedInLastPass = false;

  constructor(client: KubeClient, deployments: Cache<DeploymentObject>, ref: Ref) {
    this.#client = client;
    this.#deployments = deployments;
    this.#ref = ref;
  }

  async beginPass(): Promise<void> {
    this.#hadStoppedInLastPass = this.#hasStoppedInPass;
    this.#hasStoppedInPass = false;
    await this.#observe();
  }

  get pollMs(): number | undefined {
    return this.#read && POLL_MS;
  }

  get isAtZero(): boolean {
    return (this.#deployment?.spec.replicas ?? 0) === 0;
  }

  get isServing(): boolean {
    return (this.#deployment?.status.availableReplicas ?? 0) > 0;
  }

  /** Throws why the Deployment's current spec is not fully up, if it is not. */
  async check({ live = false } = {}): Promise<void> {
    await this.#observe();
    const starting = new ConditionError('KarpenterStarting', `Deployment ${this.#ref.name} is rolling out`);
    const deployment = live ? await this.#readLive() : this.#deployment;
    if (!deployment || deployment.status.observedGeneration < deployment.metadata.generation) throw starting;
    const { replicas, updatedReplicas, availableReplicas, conditions } = deployment.status;
    const progress = findCondition(conditions, 'Progressing');
    const refusal = findCondition(conditions, 'ReplicaFailure');
    const failure = (progress?.status === 'False' && progress) || (refusal?.status === 'True' && refusal);
    if (failure) {
      // Whoever refused its pods may quote their variables.
      const quoted = failure.message ?? failure.reason ?? '';
      const cause = await this.#client.redactSecretsOf(Deployments, this.#ref, quoted);
      throw new ConditionError('KarpenterFailed', `Deployment ${this.#ref.name}: ${cause}`);
    }
    const counts = [replicas, updatedReplicas, availableReplicas];
    if (counts.some((count) => count !== deployment.spec.replicas)) throw starting;
  }

  /** One write that needs neither the guest nor the cloud, so that the kill switch works when they do not. */
  async stop(): Promise<void> {
    if (this.#hasStoppedInPass) return;
    // A watch that is behind can show a Deployment at zero although an earlier pass has started it.
    const isStopped =
      this.isAtZero && (this.#hadStoppedInLastPass || !(await this.#readLive())?.spec.replicas);
    if (!isStopped) {
      const answer = await ignoring(
        [404],
        this.#client.patch(Deployments, this.#ref, { spec: { replicas: 0 } }),
      );
      if (answer) this.#deployments.accept(answer);
      await this.#observe();
    }
    this.#hasStoppedInPass = true;
  }

  /** A pod that is terminating no longer counts in the Deployment's status, and can still launch a machine. */
  async hasStopped(): Promise<boolean> {
    const deployment = this.#deployment;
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

  /** Costs a request only while the watch fails. */
  async #observe(): Promise<void> {
    this.#read = this.#deployments.error ? { deployment: await this.#readLive() } : undefined;
  }

  get #deployment(): DeploymentObject | undefined {
    return this.#read ? this.#read.deployment : this.#deployments.get(this.#ref);
  }

  #readLive(): Promise<DeploymentObject | undefined> {
    return this.#client.get(Deployments, this.#ref, DeploymentObject);
  }
}
