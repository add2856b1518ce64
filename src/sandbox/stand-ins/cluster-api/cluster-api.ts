import { Identified } from '../../../kube/objects/metadata.ts';
import { rule } from '../../../kube/objects/rbac.ts';
import {
  ConfigMaps,
  keyOf,
  manifest,
  RoleBindings,
  Roles,
  Secrets,
  type Manifest,
} from '../../../kube/objects/resources.ts';
import { homeNamespace, infraIDOf } from '../../../platforms/cluster-api/cluster.ts';
import { digest } from '../../../util/digest.ts';
import type { Sandbox } from '../../sandbox.ts';
import { kubeconfigText } from '../../servers/clients.ts';
import { Cluster } from '../../servers/cluster.ts';
import { DEFAULT_REGION } from '../aws/instances.ts';
import { roleARN } from '../hypershift/cluster-objects.ts';
import { Loop } from '../loop.ts';
import { startScheduler } from '../scheduler.ts';
import * as api from './api.ts';
import { StandInControllers } from './stand-in.ts';

/** One Cluster in the sandbox. */
export interface ClusterApiTenant {
  ref: { namespace: string; name: string };
  key: string;
  infraID: string;
  /** Where its Karpenter runs. */
  controlPlaneNamespace: string;
  guest: Cluster;
  /** The `aws` settings that fit what the cloud has for it. */
  aws: object;
}

/** The name of the KubeadmConfigTemplate that each Cluster comes with, for `clusterAPI.template`. */
export const TEMPLATE = '${name}-workers';

/** Cluster API on a sandbox's management cluster, and a stand-in for a hosted control plane provider. */
export class ClusterApi {
  readonly #sandbox: Sandbox;
  readonly #controllers: { stop(): Promise<void> };
  readonly #loop: Loop;
  readonly #guestStops = new Map<string, () => Promise<void>>();

  private constructor(sandbox: Sandbox, controllers: { stop(): Promise<void> }) {
    this.#sandbox = sandbox;
    this.#controllers = controllers;
    this.#loop = new Loop(sandbox.management.client, reporter(sandbox), (key) => this.#stopGuest(key));
    this.#loop.watch({ resource: api.ControlPlanes, schema: Identified }, ({ metadata }, deleted) =>
      deleted ? [keyOf(metadata)] : [],
    );
  }

  /** Without `controllers`, stand-ins play Cluster API's own. */
  static async plugInto(sandbox: Sandbox, controllers?: { stop(): Promise<void> }): Promise<ClusterApi> {
    await sandbox.management.apply(api.openCrds(api.ControlPlanes));
    controllers ??= await StandInControllers.start(sandbox.management, reporter(sandbox));
    return new ClusterApi(sandbox, controllers);
  }

  /** A control plane as kubeadm leaves it. */
  static async startGuest({ etcd }: Sandbox, name: string): Promise<Cluster> {
    const apiServerArgs = ['--enable-bootstrap-token-auth'];
    const guest = await Cluster.create({ name, etcd, controllers: true, apiServerArgs });
    await guest.apply(kubeadmObjects(guest));
    return guest;
  }

  /** `config` is the spec of its KubeadmConfigTemplate. With `keepGuest`, the guest outlives the Cluster. */
  async add(
    guest: Cluster,
    { namespace = 'clusters', config = {}, keepGuest = false } = {},
  ): Promise<ClusterApiTenant> {
    const { management, cloud } = this.#sandbox;
    const ref = { namespace, name: guest.name };
    const infraID = infraIDOf(ref, endpointOf(guest));
    const scheduler = startScheduler(guest.client, reporter(this.#sandbox));
    this.#guestStops.set(keyOf(ref), async () => {
      scheduler.stop();
      if (!keepGuest) await guest.close();
    });

    const [subnet, group] = [`subnet-${digest(infraID, 17)}`, `sg-${digest(infraID, 17)}`];
    cloud.subnets.push({ id: subnet, zone: `${DEFAULT_REGION}a`, tags: {} });
    cloud.securityGroups.push({ id: group, tags: {} });
    cloud.iam.trust(roleARN(infraID, 'karpenter'), { ...guest.issuer, audience: 'sts.amazonaws.com' });
    const aws = {
      roleARN: roleARN(infraID, 'karpenter'),
      region: DEFAULT_REGION,
      instanceProfile: 'nodes',
      imageIDs: [cloud.image('kubeadm', 'amd64')],
      subnetIDs: [subnet],
      securityGroupIDs: [group],
    };

    await management.ensureNamespace(namespace);
    await management.apply(clusterObjects(ref, guest, config));
    const status = { initialization: { controlPlaneInitialized: true }, externalManagedControlPlane: true };
    await management.client.patch(api.ControlPlanes, ref, { status }, 'status');
    return { ref, key: keyOf(ref), infraID, controlPlaneNamespace: homeNamespace(ref), guest, aws };
  }

  /** Call it before the sandbox's own. */
  async close(): Promise<void> {
    this.#loop.stop();
    await this.#controllers.stop();
    await Promise.all([...this.#guestStops.keys()].map((key) => this.#stopGuest(key)));
  }

  async #stopGuest(key: string): Promise<void> {
    await this.#guestStops.get(key)?.();
    this.#guestStops.delete(key);
  }
}

function reporter({ problems }: Sandbox): (message: string) => void {
  return (message) => problems.add(`cluster-api: ${message}`);
}

function endpointOf({ server }: Cluster): { host: string; port: number } {
  const { hostname, port } = new URL(server);
  return { host: hostname, port: Number(port) };
}

function clusterObjects(ref: ClusterApiTenant['ref'], guest: Cluster, config: object): Manifest[] {
  const named = (suffix: string): Manifest['metadata'] => ({
    namespace: ref.namespace,
    name: `${ref.name}-${suffix}`,
    labels: { [api.CLUSTER_LABEL]: ref.name },
  });
  const secret = (suffix: string, stringData: object): Manifest =>
    manifest(Secrets, named(suffix), { type: api.SECRET_TYPE, stringData });
  const spec = {
    controlPlaneEndpoint: endpointOf(guest),
    controlPlaneRef: {
      apiGroup: 'controlplane.cluster.x-k8s.io',
      kind: api.ControlPlanes.kind,
      name: ref.name,
    },
  };
  const joinConfiguration = { nodeRegistration: { criSocket: 'unix:///nonexistent/runtime.sock' } };
  return [
    secret('ca', { 'tls.crt': guest.authority.cert, 'tls.key': guest.authority.key }),
    secret('kubeconfig', { value: kubeconfigText(guest.access) }),
    manifest(api.Templates, named('workers'), {
      spec: { template: { spec: { joinConfiguration, ...config } } },
    }),
    manifest(api.ControlPlanes, { ...ref }, { spec: {} }),
    manifest(api.Clusters, { ...ref }, { spec }),
  ];
}

function kubeadmObjects({ server, authority }: Cluster): Manifest[] {
  const clusterInfo = { namespace: 'kube-public', name: 'cluster-info' };
  const apiGroup = 'rbac.authorization.k8s.io';
  const rules = [rule('', ['configmaps'], ['get'], [clusterInfo.name])];
  return [
    manifest(ConfigMaps, clusterInfo, {
      data: { kubeconfig: kubeconfigText({ server, ca: authority.cert }) },
    }),
    manifest(Roles, clusterInfo, { rules }),
    manifest(RoleBindings, clusterInfo, {
      roleRef: { apiGroup, kind: Roles.kind, name: clusterInfo.name },
      subjects: [{ apiGroup, kind: 'User', name: 'system:anonymous' }],
    }),
    manifest(ConfigMaps, { namespace: 'kube-system', name: 'kubeadm-config' }),
    manifest(ConfigMaps, { namespace: 'kube-system', name: 'kubelet-config' }),
  ];
}
