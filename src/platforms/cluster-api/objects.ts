// The fields that we read of Cluster API's objects.
import * as z from 'zod';
import { Conditions, Identity, Metadata } from '../../kube/objects/metadata.ts';
import { resource } from '../../kube/objects/resources.ts';
import { OptionalText } from '../shared/secrets.ts';

export const Clusters = resource('cluster.x-k8s.io/v1beta2', 'Cluster');
export const MachinePools = resource('cluster.x-k8s.io/v1beta2', 'MachinePool');
export const KubeadmConfigs = resource('bootstrap.cluster.x-k8s.io/v1beta2', 'KubeadmConfig');
export const KubeadmConfigTemplates = resource('bootstrap.cluster.x-k8s.io/v1beta2', 'KubeadmConfigTemplate');

export const CLUSTER_LABEL = 'cluster.x-k8s.io/cluster-name';
export const PAUSED_ANNOTATION = 'cluster.x-k8s.io/paused';

const Reference = z.object({ apiGroup: z.string().optional(), kind: z.string().optional() }).optional();

export const ClusterObject = z.object({
  metadata: Metadata.extend({ namespace: z.string() }),
  spec: z
    .object({
      paused: z.boolean().optional(),
      controlPlaneEndpoint: z.object({ host: z.string().optional(), port: z.number().optional() }).optional(),
      controlPlaneRef: Reference,
      infrastructureRef: Reference,
      topology: z.object({ version: z.string().optional() }).optional(),
    })
    .default({}),
  status: z
    .object({
      // The other conditions follow the cluster's machines and change often, so they are dropped.
      conditions: Conditions.transform((all) =>
        all
          .filter(({ type }) => type === 'ControlPlaneInitialized')
          .map(({ type, status }) => ({ type, status })),
      ),
    })
    .prefault({}),
});
export type ClusterObject = z.infer<typeof ClusterObject>;

const PoolBootstrap = z.object({ dataSecretName: z.string().optional() }).optional();

/** An object that we create: a MachinePool, its config or its infrastructure, or the namespace for a Karpenter. */
export const OurObject = z.object({
  metadata: Metadata,
  spec: z
    .object({ template: z.object({ spec: z.object({ bootstrap: PoolBootstrap }) }).optional() })
    .optional(),
  status: z.object({ conditions: Conditions }).prefault({}),
});
export type OurObject = z.infer<typeof OurObject>;

/** Leaves out the CA's key, which shares a Secret with its certificate. */
export const SecretObject = z.object({
  metadata: Identity,
  data: z.object({ value: OptionalText, 'tls.crt': OptionalText }).default({}),
});
export type SecretObject = z.infer<typeof SecretObject>;

const ConfigSpec = z.looseObject({
  joinConfiguration: z
    .looseObject({
      controlPlane: z.unknown().optional(),
      discovery: z
        .looseObject({ file: z.unknown().optional(), bootstrapToken: z.looseObject({}).optional() })
        .optional(),
    })
    .optional(),
});
export type ConfigSpec = z.infer<typeof ConfigSpec>;

export const TemplateObject = z.object({
  metadata: Identity,
  spec: z.object({ template: z.object({ spec: ConfigSpec.default({}) }).prefault({}) }).prefault({}),
});
export type TemplateObject = z.infer<typeof TemplateObject>;
