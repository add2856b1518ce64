// Cluster API as the sandbox's stand-ins read it, apart from the operator's own view of it.
import * as z from 'zod';
import { Metadata } from '../../../kube/objects/metadata.ts';
import { resource, type Manifest, type Resource } from '../../../kube/objects/resources.ts';
import { openCrd } from '../hypershift/api.ts';
import { TimedConditions } from '../loop.ts';

export const Clusters = resource('cluster.x-k8s.io/v1beta2', 'Cluster');
export const MachinePools = resource('cluster.x-k8s.io/v1beta2', 'MachinePool');
export const KubeadmConfigs = resource('bootstrap.cluster.x-k8s.io/v1beta2', 'KubeadmConfig');
export const Templates = resource('bootstrap.cluster.x-k8s.io/v1beta2', 'KubeadmConfigTemplate');
/** Where Kamaji's or k0smotron's kind would be. */
export const ControlPlanes = resource('controlplane.cluster.x-k8s.io/v1beta2', 'StandInControlPlane');

export const CLUSTER_LABEL = 'cluster.x-k8s.io/cluster-name';
export const SECRET_TYPE = 'cluster.x-k8s.io/secret';

const Namespaced = Metadata.extend({ namespace: z.string() });

export const ClusterObject = z.object({
  metadata: Namespaced,
  spec: z.object({ paused: z.boolean().optional() }),
  status: z.looseObject({ conditions: TimedConditions }).prefault({}),
});

export const PoolObject = z.object({
  metadata: Namespaced,
  spec: z.object({
    clusterName: z.string(),
    template: z.object({
      spec: z.object({
        version: z.string().optional(),
        bootstrap: z.object({
          configRef: z.object({ name: z.string() }).optional(),
          dataSecretName: z.string().optional(),
        }),
      }),
    }),
  }),
});
export type PoolObject = z.infer<typeof PoolObject>;

export const ConfigObject = z.object({
  metadata: Namespaced,
  spec: z.object({
    format: z.string().optional(),
    files: z.array(z.object({ path: z.string(), content: z.string() })).default([]),
    joinConfiguration: z
      .looseObject({
        nodeRegistration: z.looseObject({ taints: z.array(z.unknown()).optional() }).optional(),
      })
      .default({}),
  }),
});
export type ConfigObject = z.infer<typeof ConfigObject>;

/** Cluster API finds the version of a kind that it refers to by this label. */
export function withContract(crd: Manifest): Manifest {
  return { ...crd, metadata: { ...crd.metadata, labels: { 'cluster.x-k8s.io/v1beta2': 'v1beta2' } } };
}

export function openCrds(...kinds: Resource[]): Manifest[] {
  return kinds.map((kind) => withContract(openCrd(kind)));
}
