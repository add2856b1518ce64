import * as z from 'zod';
import { ANNOTATIONS, FINALIZER } from '../../api/names.ts';
import type { ClusterRecord } from '../../api/record.ts';
import type { Bootstraps, ShimDemand } from '../../contracts/bootstrap.ts';
import type { HostedCluster, Subnet } from '../../contracts/cluster.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { PlatformPool } from '../../contracts/platform-pool.ts';
import type { ClusterHandle, GuestAccess, PodConventions, ShimOptions } from '../../contracts/platform.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { ignoring } from '../../kube/client/errors.ts';
import type { InlineKubeconfig } from '../../kube/kubeconfig/inline.ts';
import { Identified, isTrue } from '../../kube/objects/metadata.ts';
import { runsInPod } from '../../kube/objects/pod.ts';
import { usernameOf } from '../../kube/objects/rbac.ts';
import {
  AdmissionPolicyBindings,
  ConfigMaps,
  manifest,
  Secrets,
  type Manifest,
} from '../../kube/objects/resources.ts';
import { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { sameJson } from '../../util/json.ts';
import { jsonText } from '../../util/schemas.ts';
import { kubeconfigReader } from '../shared/secrets.ts';
import { controlPlaneNamespace, describeCluster } from './cluster.ts';
import type { ClusterContext } from './context.ts';
import {
  ControlPlanes,
  HostedClusterObject,
  HostedClusters,
  hypershift,
  SecretObject,
  type ControlPlaneObject,
} from './objects.ts';
import { POD_REVISION, podConventions } from './pod.ts';
import { Shims } from './shims.ts';
import { endpointSubnets } from './subnets.ts';
import { listWorkerPools } from './worker-pools.ts';

const BOOTSTRAPPER_NAMESPACE = 'openshift-machine-config-operator';
const NATIVE_POLICY_BINDING = 'karpenter-binding.ec2nodeclass.hypershift.io';
const NATIVE_POLICY = 'karpenter.ec2nodeclass.hypershift.io';
const guestKubeconfig = kubeconfigReader('kubeconfig');
const PodUser = z.coerce.number().int().positive();
const AnyJson = jsonText(z.unknown());

export class HyperShiftCluster implements ClusterHandle {
  readonly cloudAudience = 'openshift';
  readonly bootstrapper = {
    username: usernameOf({ namespace: BOOTSTRAPPER_NAMESPACE, name: 'node-bootstrapper' }),
    groups: [
      `system:serviceaccounts:${BOOTSTRAPPER_NAMESPACE}`,
      'system:serviceaccounts',
      'system:authenticated',
    ],
  };
  readonly podRevision = POD_REVISION;
  readonly #context: ClusterContext;
  readonly #namespace: string;
  readonly #kubeconfigs: NamedWatches<SecretObject>;
  readonly #shims: Shims;

  constructor(context: ClusterContext) {
    this.#context = context;
    this.#namespace = controlPlaneNamespace(context.objects().ref);
    this.#kubeconfigs = new NamedWatches(context.client, Secrets, SecretObject, () => context.wake());
    this.#shims = new Shims(context);
  }

  async readLive(): Promise<HostedCluster | undefined> {
    const objects = this.#context.objects();
    const hostedCluster = await this.#context.client.get(HostedClusters, objects.ref, HostedClusterObject);
    return describeCluster({ ...objects, hostedCluster }, [], this.#context.client.clock.now());
  }

  async guestAccess(): Promise<GuestAccess> {
    const { metadata, status } = this.#controlPlane();
    const isInstalled = metadata.annotations[ANNOTATIONS.record] !== undefined;
    // Once Karpenter is installed we just try to connect, because this condition can lag or flap.
    if (!isInstalled && !isTrue(status?.conditions ?? [], 'KubeAPIServerAvailable')) {
      throw new ConditionError('ControlPlaneNotReady', "the guest's API server is not available yet");
    }
    const internal = await this.#kubeconfig('service-network-admin-kubeconfig');
    const fromPod = { server: internal.server, ca: internal.ca };
    // Service names work only on the management cluster itself.
    if (!runsInPod()) return { fromPod, operator: await this.#kubeconfig('admin-kubeconfig') };

    const server = new URL(internal.server);
    server.hostname = `kube-apiserver.${this.#namespace}.svc`;
    return { fromPod, operator: { ...internal, server: server.origin } };
  }

  podConventions(revision: number): PodConventions {
    const { annotations = {} } = this.#context.caches.Namespace.get(this.#namespace)?.metadata ?? {};
    const uid = PodUser.safeParse(annotations[hypershift('default-security-context-uid')]).data;
    return podConventions(this.#controlPlane(), uid, revision);
  }

  async nativeKarpenterRemains(guest: KubeClient): Promise<string[]> {
    if (!(await guest.get(AdmissionPolicyBindings, { name: NATIVE_POLICY_BINDING }, Identified))) return [];
    return [
      "HyperShift's admission policy still refuses changes to node classes; in the guest, run: " +
        `kubectl delete validatingadmissionpolicybinding/${NATIVE_POLICY_BINDING} validatingadmissionpolicy/${NATIVE_POLICY}`,
    ];
  }

  listPools(): Promise<PlatformPool[]> {
    return listWorkerPools(this.#context);
  }

  async saveRecord(record: ClusterRecord): Promise<void> {
    const { metadata } = this.#controlPlane();
    const stored = metadata.annotations[ANNOTATIONS.record];
    // The API server allows no new finalizer on an object that is being deleted.
    const needsFinalizer = !metadata.finalizers.includes(FINALIZER) && !metadata.deletionTimestamp;
    if (!needsFinalizer && sameJson(AnyJson.safeParse(stored).data, record)) return;
    const finalizers = needsFinalizer ? [...metadata.finalizers, FINALIZER] : metadata.finalizers;
    await this.#patchControlPlane(metadata, finalizers, JSON.stringify(record));
  }

  async removeFinalizer(): Promise<void> {
    const metadata = this.#context.objects().controlPlane?.metadata;
    if (!metadata) return;
    const finalizers = metadata.finalizers.filter((finalizer) => finalizer !== FINALIZER);
    await ignoring([404], this.#patchControlPlane(metadata, finalizers, null));
  }

  async syncShims(demand: ShimDemand, options: ShimOptions): Promise<Bootstraps> {
    const { NodePool, MachineDeployment, AWSMachineTemplate } = this.#context.caches;
    for (const cache of [NodePool, MachineDeployment, AWSMachineTemplate]) {
      await cache?.attempted;
      // The last list still names the Secrets that bring new tokens, so rotation goes on with it.
      if (!cache?.error) continue;
      const problem = new ConditionError('RequestFailed', cache.error, { retry: true });
      if (!cache.hasListed) throw problem;
      options.onProblem(problem);
    }
    return this.#shims.sync(demand, options);
  }

  tokenExpiry(userData: string): Promise<number | undefined> {
    return this.#shims.tokenExpiry(userData);
  }

  async publishSubnets(subnets: Subnet[]): Promise<void> {
    const { hostedCluster, pools } = this.#context.objects();
    const { endpointAccess = 'Public' } = hostedCluster?.spec.platform.aws ?? {};
    // An empty list may only mean that Karpenter has not looked yet, and would cut nodes off.
    if (endpointAccess === 'Public' || subnets.length === 0) return;
    const ofPools = pools.flatMap(({ spec }) => spec.platform.aws?.subnet?.id ?? []);
    await this.#context.applier.ensure(this.#subnetsConfigMap(endpointSubnets(subnets, ofPools)));
  }

  async removeObjects(): Promise<void> {
    // Without a current list, a shim could be left behind.
    await this.#context.caches.NodePool.current();
    await this.#shims.removeAll();
    await this.#context.applier.remove(this.#subnetsConfigMap([]));
  }

  stop(): void {
    this.#kubeconfigs.stop();
    this.#shims.stop();
  }

  #subnetsConfigMap(subnetIDs: string[]): Manifest {
    const labels = { [hypershift('managed-by')]: 'karpenter' };
    const metadata = { namespace: this.#namespace, name: 'karpenter-subnets', labels };
    return manifest(ConfigMaps, metadata, { data: { subnetIDs: JSON.stringify(subnetIDs) } });
  }

  #controlPlane(): ControlPlaneObject {
    const { controlPlane } = this.#context.objects();
    if (!controlPlane)
      throw new ConditionError('ControlPlaneNotReady', 'the HostedControlPlane does not exist yet');
    return controlPlane;
  }

  async #patchControlPlane(
    metadata: ControlPlaneObject['metadata'],
    finalizers: string[],
    record: string | null,
  ): Promise<void> {
    const { client, caches } = this.#context;
    const { resourceVersion } = metadata;
    const patch = {
      metadata: { resourceVersion, finalizers, annotations: { [ANNOTATIONS.record]: record } },
    };
    caches.HostedControlPlane.accept(await client.patch(ControlPlanes, metadata, patch));
  }

  #kubeconfig(name: string): Promise<InlineKubeconfig> {
    return guestKubeconfig(this.#kubeconfigs, { namespace: this.#namespace, name });
  }
}
