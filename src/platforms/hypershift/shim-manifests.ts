import { ANNOTATIONS } from '../../api/names.ts';
import { BASE_SHIM } from '../../contracts/bootstrap.ts';
import { ConfigMaps, manifest, type Manifest } from '../../kube/objects/resources.ts';
import { canonicalJson } from '../../util/json.ts';
import { ownerReference, poolName, UNREGISTERED_TAINT } from '../shared/shims.ts';
import type { Architecture } from './architectures.ts';
import type { Merged } from './machine-config.ts';
import { HostedClusters, NodePools, type HostedClusterObject } from './objects.ts';

export interface PoolPlan {
  /** The id of the ShimRequest that this pool serves. */
  id: string;
  name: string;
  architecture: Architecture;
  release: string;
  /** Names of ConfigMaps, the shim's own first. */
  config: string[];
  /** The value of the annotation that marks the release as one of both architectures. */
  multiArch?: string | undefined;
}

/** What goes into a shim's own ConfigMap. */
export interface ShimConfig {
  kubelet: Record<string, unknown>;
  merged: Merged | undefined;
}

/** HyperShift does not read this key. It lets a shim keep the admin's settings when their ConfigMap is gone. */
export const MERGED_KEY = 'merged';

/** No machine of these types is ever launched. They only have to match the architecture. */
const INSTANCE_TYPES = { amd64: 'm5.large', arm64: 'm6g.large' };

/** For a pool with a name of just this length, HyperShift gives its copy of the KubeletConfig an invalid name. */
const UNUSABLE_NAME_LENGTH = 53;

export function shimName(cluster: string, id: string, architecture: Architecture): string {
  const name = poolName(cluster, id === BASE_SHIM ? '' : id, architecture === 'amd64' ? '' : architecture);
  return name.length === UNUSABLE_NAME_LENGTH ? `${name}-0` : name;
}

export function shimPool(cluster: HostedClusterObject, plan: PoolPlan): Manifest {
  const { namespace, name: clusterName } = cluster.metadata;
  const subnetID = cluster.spec.platform.aws?.cloudProviderConfig?.subnet?.id;
  const clusterSubnets = [{ name: `tag:kubernetes.io/cluster/${cluster.spec.infraID}`, values: ['*'] }];
  const annotations = {
    [ANNOTATIONS.shim]: plan.id,
    ...(plan.multiArch && { [ANNOTATIONS.multiArch]: plan.multiArch }),
  };
  return manifest(
    NodePools,
    { namespace, name: plan.name, annotations },
    {
      spec: {
        clusterName,
        replicas: 0,
        arch: plan.architecture,
        release: { image: plan.release },
        management: { upgradeType: 'Replace' },
        config: plan.config.map((name) => ({ name })),
        platform: {
          type: 'AWS',
          aws: {
            instanceType: INSTANCE_TYPES[plan.architecture],
            subnet: subnetID ? { id: subnetID } : { filters: clusterSubnets },
          },
        },
      },
    },
  );
}

/** HyperShift applies a NodePool's taints through Machines, which our nodes lack. So the kubelet sets our taint. */
export function kubeletConfigMap(
  cluster: HostedClusterObject,
  name: string,
  { kubelet, merged }: ShimConfig,
): Manifest {
  const taints: unknown[] = Array.isArray(kubelet.registerWithTaints) ? kubelet.registerWithTaints : [];
  const config = {
    apiVersion: 'machineconfiguration.openshift.io/v1',
    kind: 'KubeletConfig',
    metadata: { name: 'autoprovision' },
    spec: {
      ...merged?.spec,
      kubeletConfig: { ...kubelet, registerWithTaints: [...taints, UNREGISTERED_TAINT] },
    },
  };
  const text = [config, ...(merged?.documents ?? [])].map(canonicalJson).join('\n---\n');
  return manifest(
    ConfigMaps,
    {
      namespace: cluster.metadata.namespace,
      name,
      ownerReferences: [ownerReference(HostedClusters, cluster.metadata)],
    },
    // This text is part of the hash that replaces nodes, so it must not vary. JSON is YAML, and quotes everything.
    { data: { config: text, ...(merged && { [MERGED_KEY]: canonicalJson(merged) }) } },
  );
}
