import { manifest, Namespaces, type Manifest } from '../../../kube/objects/resources.ts';
import { digest } from '../../../util/digest.ts';
import { timestamp } from '../../../util/text.ts';
import { DEFAULT_ACCOUNT, DEFAULT_REGION } from '../aws/instances.ts';
import { condition, withConditions } from '../loop.ts';
import { controlPlaneNamespaceOf, FINALIZER, HostedClusters, HostedNodePools, HS } from './api.ts';
import { DEFAULT_VERSION, releaseImage } from './validation.ts';

export interface HostedClusterSettings {
  name: string;
  namespace: string;
  labels: Record<string, string>;
  annotations: Record<string, string>;
  infraID: string;
  region: string;
  version: string;
  /** False leaves the first release `Partial`, as on a cluster that has no workers yet. */
  installed: boolean;
  multiArch: boolean;
  private: boolean;
  resourceTags: { key: string; value: string; overridePolicy?: string }[];
  proxy?: { httpProxy?: string; httpsProxy?: string; noProxy?: string; trustedCA?: { name: string } };
  subnetID: string;
  securityGroupID: string;
  instanceProfile: string;
  /** False leaves out the ordinary NodePool `<name>-workers`. */
  workers: boolean;
  /** Further fields of the HostedCluster's spec. */
  spec: object;
}

export function withDefaults(
  given: Partial<HostedClusterSettings> & { name: string },
): HostedClusterSettings {
  const { name, namespace = 'clusters' } = given;
  const infraID = given.infraID ?? `${name}-${digest([namespace, name], 5)}`;
  return {
    namespace,
    infraID,
    labels: {},
    annotations: {},
    region: DEFAULT_REGION,
    version: DEFAULT_VERSION,
    installed: true,
    multiArch: false,
    private: false,
    resourceTags: [],
    subnetID: `subnet-${digest(['subnet', infraID], 17)}`,
    securityGroupID: `sg-${digest(['group', infraID], 17)}`,
    instanceProfile: `${infraID}-worker`,
    workers: true,
    spec: {},
    ...given,
  };
}

export function roleARN(infraID: string, purpose: string): string {
  return `arn:aws:iam::${DEFAULT_ACCOUNT}:role/${infraID}-${purpose}`;
}

export function controlPlaneNamespace(settings: HostedClusterSettings): Manifest {
  return manifest(Namespaces, {
    name: controlPlaneNamespaceOf(settings),
    labels: { [`${HS}/hosted-control-plane`]: 'true', 'pod-security.kubernetes.io/enforce': 'restricted' },
    annotations: { [`${HS}/default-security-context-uid`]: '1001' },
  });
}

export function hostedCluster(settings: HostedClusterSettings, issuerURL: string): Manifest {
  const { name, namespace, labels, annotations, infraID, region, proxy } = settings;
  const aws = {
    region,
    endpointAccess: settings.private ? 'Private' : 'Public',
    cloudProviderConfig: {
      vpc: `vpc-${digest(infraID, 17)}`,
      zone: `${region}a`,
      subnet: { id: settings.subnetID },
    },
    resourceTags: [...settings.resourceTags, { key: `kubernetes.io/cluster/${infraID}`, value: 'owned' }],
    rolesRef: {
      controlPlaneOperatorARN: roleARN(infraID, 'control-plane-operator'),
      imageRegistryARN: roleARN(infraID, 'openshift-image-registry'),
      ingressARN: roleARN(infraID, 'openshift-ingress'),
      kubeCloudControllerARN: roleARN(infraID, 'cloud-controller'),
      networkARN: roleARN(infraID, 'cloud-network-config-controller'),
      nodePoolManagementARN: roleARN(infraID, 'node-pool'),
      storageARN: roleARN(infraID, 'aws-ebs-csi-driver-controller'),
    },
  };
  const spec = {
    infraID,
    issuerURL,
    release: { image: releaseImage(settings.version, settings.multiArch) },
    pullSecret: { name: 'pull-secret' },
    dns: { baseDomain: 'sandbox.example' },
    etcd: { managementType: 'Managed', managed: { storage: { type: 'PersistentVolume' } } },
    networking: {
      networkType: 'OVNKubernetes',
      clusterNetwork: [{ cidr: '10.132.0.0/14' }],
      serviceNetwork: [{ cidr: '172.31.0.0/16' }],
      machineNetwork: [{ cidr: '10.0.0.0/16' }],
    },
    services: ['APIServer', 'OAuthServer', 'Konnectivity', 'Ignition'].map((service) => ({
      service,
      servicePublishingStrategy: { type: service === 'APIServer' ? 'LoadBalancer' : 'Route' },
    })),
    platform: { type: 'AWS', aws },
    configuration: proxy && { proxy },
    ...settings.spec,
  };
  return manifest(
    HostedClusters,
    { name, namespace, labels, annotations, finalizers: [FINALIZER] },
    { spec },
  );
}

export function historyEntry(release: { version: string; image: string }, completed: boolean): object {
  return {
    ...release,
    state: completed ? 'Completed' : 'Partial',
    startedTime: timestamp(Date.now()),
    completionTime: completed ? timestamp(Date.now()) : null,
    verified: false,
  };
}

export function endpointOf(server: string): { host: string; port: number } {
  const { hostname, port } = new URL(server);
  return { host: hostname, port: Number(port) };
}

/** What the HostedCluster and its HostedControlPlane both report. `server` is absent until the API is up. */
export function sharedStatus(settings: HostedClusterSettings, server: string | undefined): object {
  const up = server !== undefined;
  const reason = up ? 'AsExpected' : 'WaitingForAvailable';
  const conditions = ['KubeAPIServerAvailable', 'Available'].map((type) => condition(type, up, reason));
  return {
    conditions: withConditions([], conditions, 1),
    controlPlaneEndpoint: up ? endpointOf(server) : undefined,
    platform: { aws: { defaultWorkerSecurityGroupID: settings.securityGroupID } },
  };
}

export function versionStatus({ version, multiArch, installed }: HostedClusterSettings): object {
  const desired = { version, image: releaseImage(version, multiArch) };
  return {
    desired,
    history: [historyEntry(desired, installed)],
    availableUpdates: [],
    observedGeneration: 1,
  };
}

export function workerPool(settings: HostedClusterSettings): Manifest {
  const { name, namespace, instanceProfile, subnetID } = settings;
  const rootVolume = { size: 120, type: 'gp3' };
  const spec = {
    clusterName: name,
    replicas: 0,
    release: { image: releaseImage(settings.version, settings.multiArch) },
    management: { upgradeType: 'Replace' },
    platform: {
      type: 'AWS',
      aws: { instanceType: 'm6i.large', instanceProfile, subnet: { id: subnetID }, rootVolume },
    },
  };
  return manifest(HostedNodePools, { name: `${name}-workers`, namespace }, { spec });
}
