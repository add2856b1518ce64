// What we create beside a Cluster. Pure.
import { createHash, X509Certificate } from 'node:crypto';
import { isIPv6 } from 'node:net';
import { ANNOTATIONS, FINALIZER } from '../../api/names.ts';
import type { Settings } from '../../api/settings.ts';
import { SHIM_GROUP, ShimMachinePools } from '../../api/shim-pool.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { ReplacedNodes, SettingsChange } from '../../contracts/platform.ts';
import { manifest, type Manifest } from '../../kube/objects/resources.ts';
import { sameJson } from '../../util/json.ts';
import { ownerReference, poolName } from '../shared/shims.ts';
import {
  CLUSTER_LABEL,
  Clusters,
  KubeadmConfigs,
  MachinePools,
  type ClusterObject,
  type ConfigSpec,
  type TemplateObject,
} from './objects.ts';

export interface Pool {
  pool: Manifest;
  infrastructure: Manifest;
}

/** This pool only carries our finalizer. Cluster API keeps a control plane until all its MachinePools are gone. */
export function finalizerPool(cluster: ClusterObject): Pool {
  const name = poolName(cluster.metadata.name);
  // A pool that names a data Secret needs no KubeadmConfig. Nobody reads this Secret.
  return pool(cluster, { name, finalizers: [FINALIZER] }, { bootstrap: { dataSecretName: name } });
}

/** kubeadm's API version is the only thing in a worker's userdata that depends on the Kubernetes version. */
export function kubeadmApi(version: string): 'v1beta3' | 'v1beta4' {
  return Number(version.split('.')[1]) < 31 ? 'v1beta3' : 'v1beta4';
}

/** Cluster API does not regenerate userdata when a KubeadmConfig is edited, so each new config gets a new pool. */
export function shimPool(cluster: ClusterObject, name: string, version: string): Pool {
  const configRef = { apiGroup: 'bootstrap.cluster.x-k8s.io', kind: KubeadmConfigs.kind, name };
  const annotations = { [ANNOTATIONS.shim]: version };
  return pool(cluster, { name, annotations }, { version, bootstrap: { configRef } });
}

/** The config contains our token. While that has hours left, Cluster API issues no token of its own. */
export function shimConfig(cluster: ClusterObject, name: string, spec: ConfigSpec, token: string): Manifest {
  return manifest(KubeadmConfigs, metadataOf(cluster, name), { spec: withDiscovery(spec, {}, { token }) });
}

/** Returns the template's spec with the current endpoint and CA, which Cluster API would fill in only once. */
export function configSpec(
  template: TemplateObject,
  cluster: ClusterObject,
  ca: string | undefined,
): ConfigSpec {
  const { spec } = template.spec.template;
  const { controlPlane, discovery } = spec.joinConfiguration ?? {};
  if (controlPlane !== undefined || discovery?.file !== undefined) {
    const field = `joinConfiguration.${controlPlane === undefined ? 'discovery.file' : 'controlPlane'}`;
    const message = `KubeadmConfigTemplate ${template.metadata.name} must not set ${field}`;
    throw new ConditionError('ShimInvalid', message);
  }
  const { host, port } = cluster.spec.controlPlaneEndpoint ?? {};
  if (!host || !port)
    throw new ConditionError('ControlPlaneNotReady', 'the Cluster has no controlPlaneEndpoint yet');
  const apiServerEndpoint = `${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return withDiscovery(spec, { apiServerEndpoint, caCertHashes: keyHashes(cluster, ca) }, {});
}

function withDiscovery(spec: ConfigSpec, defaults: object, overrides: object): ConfigSpec {
  const discovery = spec.joinConfiguration?.discovery;
  const bootstrapToken = { ...defaults, ...discovery?.bootstrapToken, ...overrides };
  return {
    ...spec,
    joinConfiguration: { ...spec.joinConfiguration, discovery: { ...discovery, bootstrapToken } },
  };
}

/** kubeadm pins a CA by the hash of its public key, so a renewed certificate changes nothing. */
function keyHashes({ metadata }: ClusterObject, bundle = ''): string[] {
  const where = `Secret ${metadata.namespace}/${metadata.name}-ca`;
  const certificates = bundle.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
  if (!certificates) throw new ConditionError('ControlPlaneNotReady', `${where} has no certificate yet`);
  try {
    const keys = certificates.map((pem) =>
      new X509Certificate(pem).publicKey.export({ type: 'spki', format: 'der' }),
    );
    return [...new Set(keys.map((key) => `sha256:${createHash('sha256').update(key).digest('hex')}`))].sort();
  } catch {
    throw new ConditionError('ShimInvalid', `${where} has a tls.crt that cannot be read`);
  }
}

function metadataOf({ metadata }: ClusterObject, name: string): Manifest['metadata'] {
  return { namespace: metadata.namespace, name, labels: { [CLUSTER_LABEL]: metadata.name } };
}

function pool(cluster: ClusterObject, metadata: Manifest['metadata'], machine: object): Pool {
  const { name } = metadata;
  const clusterName = cluster.metadata.name;
  const infrastructureRef = { apiGroup: SHIM_GROUP, kind: ShimMachinePools.kind, name };
  const common = metadataOf(cluster, name);
  const ownerReferences = [ownerReference(Clusters, cluster.metadata)];
  const spec = {
    clusterName,
    replicas: 0,
    template: { spec: { clusterName, infrastructureRef, ...machine } },
  };
  return {
    pool: manifest(MachinePools, { ...common, ...metadata, ownerReferences }, { spec }),
    infrastructure: manifest(ShimMachinePools, common, { spec: {} }),
  };
}

/** Userdata makes nodes drift only if it is in their node class, which is so for a provider with a `delivery`. */
export function replacedNodes({ provider, nodeVersion = '', from, to }: SettingsChange): ReplacedNodes {
  const inputs = (settings: Settings): unknown => [
    settings.clusterAPI?.template,
    provider?.nodeImages?.(settings),
    kubeadmApi(settings.clusterAPI?.version ?? nodeVersion),
  ];
  return provider?.delivery && !sameJson(inputs(from), inputs(to)) ? 'all' : 'none';
}
