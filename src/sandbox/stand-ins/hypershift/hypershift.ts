import * as z from 'zod';
import { ignoring } from '../../../kube/client/errors.ts';
import { Metadata } from '../../../kube/objects/metadata.ts';
import {
  ClusterRoleBindings,
  keyOf,
  manifest,
  Namespaces,
  resource,
  Secrets,
  ServiceAccounts,
  type Manifest,
} from '../../../kube/objects/resources.ts';
import { base64 } from '../../../util/schemas.ts';
import type { Network } from '../../nodes/network.ts';
import { kubeconfigText } from '../../servers/clients.ts';
import type { Cluster } from '../../servers/cluster.ts';
import { waitFor } from '../../servers/wait.ts';
import type { Records } from '../../state/records.ts';
import { BOOTSTRAPPER } from '../csr.ts';
import type { Report } from '../loop.ts';
import {
  controlPlaneNamespaceOf,
  HostedCluster,
  HostedClusters,
  HostedControlPlanes,
  hypershiftCrds,
} from './api.ts';
import { ClusterController, mirrorOf } from './cluster-controller.ts';
import * as objects from './cluster-objects.ts';
import { ConversionWebhook } from './conversion.ts';
import { IgnitionServer } from './ignition-server.ts';
import type { ImageLookup } from './pool-check.ts';
import { PoolController } from './pool-controller.ts';
import { Tenant } from './tenant.ts';

export interface HyperShiftOptions {
  imageFor: ImageLookup;
  /** Called once a cluster's HostedControlPlane is gone. */
  stopGuest: (cluster: string) => Promise<void>;
  report: Report;
  /** Keeps the ignition server's CA and tokens. */
  records?: Records | undefined;
  /** Where container nodes live, which cannot reach the host's loopback. */
  network?: Network | undefined;
}

const PriorityClasses = resource('scheduling.k8s.io/v1', 'PriorityClass');
const NamespaceState = z.object({ metadata: Metadata });

/** A stand-in for HyperShift on a management cluster. */
export class HyperShift {
  readonly ignition: IgnitionServer;
  readonly conversion: ConversionWebhook;
  readonly pools: PoolController;
  readonly #clusters: ClusterController;
  readonly #management: Cluster;
  readonly #network: Network | undefined;

  private constructor(
    management: Cluster,
    ignition: IgnitionServer,
    conversion: ConversionWebhook,
    options: HyperShiftOptions,
  ) {
    this.#management = management;
    this.#network = options.network;
    this.ignition = ignition;
    this.conversion = conversion;
    this.pools = new PoolController(management.client, ignition, options.imageFor, options.report);
    this.#clusters = new ClusterController(management.client, options.stopGuest, options.report);
  }

  static async start(management: Cluster, options: HyperShiftOptions): Promise<HyperShift> {
    const priority = manifest(PriorityClasses, { name: 'hypershift-control-plane' }, { value: 100_000_000 });
    const conversion = await ConversionWebhook.start();
    const crds = (await hypershiftCrds()).map((crd) => conversion.plugInto(crd));
    await management.apply([...crds, priority]);
    const ignition = await IgnitionServer.start(options.records);
    const url = `https://${ignition.endpoint}`;
    if (options.network) ignition.endpoint = await options.network.expose('ignition', () => url);
    return new HyperShift(management, ignition, conversion, options);
  }

  stop(): void {
    this.pools.stop();
    this.#clusters.stop();
    this.ignition.close();
    this.conversion.close();
  }

  /** Without a guest, the cluster stays as it is before its API server comes up. */
  async add(
    settings: objects.HostedClusterSettings,
    guest: Cluster | undefined,
    resumable = false,
  ): Promise<Tenant> {
    const { client } = this.#management;
    const tenant = new Tenant(settings, guest, client, this.pools);
    const namespace = tenant.controlPlaneNamespace;
    await waitFor(`namespace ${namespace} of an earlier cluster to go`, async () => {
      return !(await client.get(Namespaces, { name: namespace }, NamespaceState))?.metadata.deletionTimestamp;
    });
    await this.#management.ensureNamespace(settings.namespace);
    const issuerURL = guest?.issuer.url ?? `https://oidc.sandbox.invalid/${settings.infraID}`;
    // A run that was killed may have got as far as any of these.
    const create = (object: Manifest): Promise<unknown> =>
      ignoring(resumable ? [409] : [], client.create(object));
    const created = await create(objects.hostedCluster(settings, issuerURL));
    const cluster = HostedCluster.parse(
      created ?? (await client.get(HostedClusters, tenant.ref, z.unknown())),
    );
    if (settings.workers) await create(objects.workerPool(settings));

    await client.apply(objects.controlPlaneNamespace(settings));
    const { spec, annotations } = mirrorOf(cluster);
    const plane = { namespace, name: settings.name };
    await create(manifest(HostedControlPlanes, { ...plane, annotations: { ...annotations } }, { spec }));
    if (guest) await this.#publishGuest(tenant, guest);

    const shared = objects.sharedStatus(settings, guest?.server);
    const up = guest !== undefined;
    const planeStatus = { ...shared, ready: up, initialized: up };
    await client.patch(HostedControlPlanes, plane, { status: planeStatus }, 'status');
    const status = {
      ...shared,
      version: objects.versionStatus(settings),
      payloadArch: settings.multiArch ? 'Multi' : 'AMD64',
      ignitionEndpoint: this.ignition.endpoint,
      kubeconfig: guest && { name: `${settings.name}-admin-kubeconfig` },
    };
    await tenant.setStatus('', status);
    return tenant;
  }

  /** Whether a cluster that was added in an earlier run still has its control plane. */
  async hasControlPlane(settings: objects.HostedClusterSettings): Promise<boolean> {
    const plane = { namespace: controlPlaneNamespaceOf(settings), name: settings.name };
    return (await this.#management.client.get(HostedControlPlanes, plane, z.unknown())) !== undefined;
  }

  /** Publishes the present addresses and kubeconfigs of a cluster that exists, and leaves the rest as it is. */
  async republish(settings: objects.HostedClusterSettings, guest: Cluster | undefined): Promise<Tenant> {
    const { client } = this.#management;
    const tenant = new Tenant(settings, guest, client, this.pools);
    if (guest) await this.#publishGuest(tenant, guest);
    const status = { controlPlaneEndpoint: guest && objects.endpointOf(guest.server) };
    const plane = { namespace: tenant.controlPlaneNamespace, name: tenant.name };
    await client.patch(HostedControlPlanes, plane, { status }, 'status');
    await tenant.patch({ status: { ...status, ignitionEndpoint: this.ignition.endpoint } }, 'status');
    return tenant;
  }

  async #publishGuest(tenant: Tenant, guest: Cluster): Promise<void> {
    await guest.ensureNamespace(BOOTSTRAPPER.namespace);
    await guest.apply([
      manifest(ServiceAccounts, BOOTSTRAPPER),
      manifest(
        ClusterRoleBindings,
        { name: 'system-bootstrap-node-bootstrapper' },
        {
          roleRef: {
            apiGroup: 'rbac.authorization.k8s.io',
            kind: 'ClusterRole',
            name: 'system:node-bootstrapper',
          },
          subjects: [{ kind: 'ServiceAccount', ...BOOTSTRAPPER }],
        },
      ),
    ]);
    const gateway = await this.#network?.expose(tenant.key, () => guest.server);
    const route = gateway && { server: `https://${gateway}`, ca: guest.authority.cert };
    const bootstrap = { ...(await guest.accessAs(BOOTSTRAPPER)), ...route };
    this.ignition.bootstrapKubeconfigs.set(keyOf(tenant), kubeconfigText(bootstrap));

    const kubeconfig = base64(kubeconfigText(await guest.accessAsUser('system:admin', ['system:masters'])));
    const secret = (name: string, data: object, namespace = tenant.controlPlaneNamespace): Manifest =>
      manifest(Secrets, { namespace, name }, { data });
    await this.#management.apply([
      secret('service-network-admin-kubeconfig', { kubeconfig }),
      secret('admin-kubeconfig', { kubeconfig }),
      secret(`${tenant.infraID}-kubeconfig`, { value: kubeconfig }),
      secret(`${tenant.name}-admin-kubeconfig`, { kubeconfig }, tenant.namespace),
      secret('pull-secret', { '.dockerconfigjson': base64('{"auths":{}}') }),
    ]);
  }
}
