import type { ClusterRecord } from '../../api/record.ts';
import type { Bootstraps, ShimDemand } from '../../contracts/bootstrap.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import type { ClusterHandle, GuestAccess, GuestScope, ShimOptions } from '../../contracts/platform.ts';
import type { InlineKubeconfig } from '../../kube/kubeconfig/inline.ts';
import { isTrue } from '../../kube/objects/metadata.ts';
import { Secrets } from '../../kube/objects/resources.ts';
import { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { digest } from '../../util/digest.ts';
import { kubeconfigReader } from '../shared/secrets.ts';
import { describeCluster, endpointOf, isRestored, namesakeOf, recordOf } from './cluster.ts';
import type { ClusterContext } from './context.ts';
import { ClusterObject, Clusters, SecretObject } from './objects.ts';
import { removeFinalizer, saveRecord } from './record.ts';
import { Shims } from './shims.ts';
import { BOOTSTRAPPER } from './tokens.ts';

const guestKubeconfig = kubeconfigReader('value');

export class ClusterApiCluster implements ClusterHandle {
  readonly bootstrapper = BOOTSTRAPPER;
  readonly #context: ClusterContext;
  readonly #kubeconfigs: NamedWatches<SecretObject>;
  readonly #shims: Shims;

  constructor(context: ClusterContext) {
    this.#context = context;
    this.#kubeconfigs = new NamedWatches(context.client, Secrets, SecretObject, () => context.wake());
    this.#shims = new Shims(context);
  }

  async readLive(): Promise<HostedCluster | undefined> {
    const objects = this.#context.objects();
    // The operator's role may list Clusters, but not get one.
    const selection = {
      namespace: objects.ref.namespace,
      fieldSelector: `metadata.name=${objects.ref.name}`,
    };
    const [cluster] = await this.#context.client.list(Clusters, ClusterObject, selection);
    return describeCluster({ ...objects, cluster });
  }

  async fingerprint(): Promise<Pick<ClusterRecord, 'endpoint' | 'authority'>> {
    const authority = await this.#authority();
    const objects = this.#context.objects();
    if (!objects.cluster || namesakeOf(objects)) return {};
    const endpoint = endpointOf(objects.cluster);
    return { ...(endpoint && { endpoint }), ...(authority && { authority }) };
  }

  async isRestored(record: ClusterRecord): Promise<boolean> {
    const authority = await this.#authority();
    return isRestored(record, this.#context.objects(), authority);
  }

  /** Cluster API has one kubeconfig for a guest, which its own pods use too. */
  async guestAccess(): Promise<GuestAccess> {
    const { cluster, home } = this.#context.objects();
    if (!home && !isTrue(cluster?.status.conditions ?? [], 'ControlPlaneInitialized')) {
      throw new ConditionError('ControlPlaneNotReady', "the Cluster's control plane is not initialized yet");
    }
    const operator = await this.#kubeconfig();
    // A later Cluster of this name has a Secret of the same name, which can appear before the Cluster does.
    const objects = this.#context.objects();
    const isGone = !objects.cluster || namesakeOf(objects) !== undefined;
    if (isGone && authorityOf(operator) !== recordOf(objects)?.authority) {
      const message = 'the Cluster is gone, and the kubeconfig may be that of another';
      throw new ConditionError('ClusterNotFound', message);
    }
    const { server, ca, servername } = operator;
    return { operator, fromPod: { server, ca, servername } };
  }

  saveRecord(record: ClusterRecord): Promise<void> {
    return saveRecord(this.#context, record);
  }

  removeFinalizer(): Promise<void> {
    return removeFinalizer(this.#context);
  }

  syncShims(demand: ShimDemand, options: ShimOptions): Promise<Bootstraps> {
    return this.#shims.sync(demand, options);
  }

  tokenExpiry(userData: string): Promise<number | undefined> {
    return this.#shims.tokenExpiry(userData);
  }

  removeObjects(guest: GuestScope | undefined): Promise<void> {
    return this.#shims.removeAll(guest);
  }

  stop(): void {
    this.#kubeconfigs.stop();
    this.#shims.stop();
  }

  async #authority(): Promise<string | undefined> {
    const kubeconfig = await this.#kubeconfig().catch(asConditionError);
    return kubeconfig instanceof ConditionError ? undefined : authorityOf(kubeconfig);
  }

  #kubeconfig(): Promise<InlineKubeconfig> {
    const { ref } = this.#context.objects();
    return guestKubeconfig(this.#kubeconfigs, { ...ref, name: `${ref.name}-kubeconfig` });
  }
}

function authorityOf({ ca }: InlineKubeconfig): string {
  return digest(ca.trim());
}
