// The fields that we use of HyperShift's objects.
import * as z from 'zod';
import { ANNOTATIONS } from '../../api/names.ts';
import { Conditions, Identity } from '../../kube/objects/metadata.ts';
import { resource } from '../../kube/objects/resources.ts';
import { Base64Text, StringMap } from '../../util/schemas.ts';

const HYPERSHIFT = 'hypershift.openshift.io/v1beta1';
export const HostedClusters = resource(HYPERSHIFT, 'HostedCluster');
export const ControlPlanes = resource(HYPERSHIFT, 'HostedControlPlane');
export const NodePools = resource(HYPERSHIFT, 'NodePool');
/** The older version is converted by a webhook, which may be down. It is read only where the newer is not served. */
export const MachineDeployments = resource('cluster.x-k8s.io/v1beta2', 'MachineDeployment');
export const OlderMachineDeployments = resource('cluster.x-k8s.io/v1beta1', 'MachineDeployment');
export const AwsMachineTemplates = resource('infrastructure.cluster.x-k8s.io/v1beta2', 'AWSMachineTemplate');

/** A label or annotation key of HyperShift's. */
export function hypershift<Name extends string>(name: Name): `hypershift.openshift.io/${Name}` {
  return `hypershift.openshift.io/${name}`;
}

const Text = z.string().optional();

function annotations(...keys: string[]): z.ZodType<Record<string, string | undefined>> {
  return z.object(Object.fromEntries(keys.map((key) => [key, Text]))).default({});
}

function conditions(...types: string[]): z.ZodType<z.infer<typeof Conditions>> {
  return Conditions.transform((all) => all.filter(({ type }) => types.includes(type)));
}

const Subnet = z.object({ id: Text });

/** A HostedControlPlane mirrors these from its HostedCluster. */
const SharedSpec = z.object({
  infraID: z.string().default(''),
  issuerURL: Text,
  pausedUntil: Text,
  autoNode: z.object({ provisionerConfig: z.object({ name: Text }).optional() }).optional(),
  platform: z.object({
    type: z.string(),
    aws: z
      .object({
        region: z.string(),
        endpointAccess: Text,
        cloudProviderConfig: z.object({ vpc: Text, subnet: Subnet.optional() }).optional(),
        resourceTags: z
          .array(z.object({ key: z.string(), value: z.string(), overridePolicy: Text }))
          .default([]),
        rolesRef: z.object({ nodePoolManagementARN: Text }).optional(),
      })
      .optional(),
  }),
});

const Release = z.object({ state: z.string(), version: z.string().default(''), image: z.string() });
export type Release = z.infer<typeof Release>;

export const HostedClusterObject = z.object({
  metadata: Identity.extend({
    uid: z.string(),
    generation: z.number(),
    creationTimestamp: z.string(),
    deletionTimestamp: Text,
    labels: StringMap.default({}),
    annotations: annotations(
      hypershift('aws-karpenter-default-instance-profile'),
      hypershift('aws-machine-public-ips'),
    ),
  }),
  spec: SharedSpec.extend({ release: z.object({ image: z.string() }) }),
  status: z
    .object({
      conditions: conditions('AutoNodeEnabled', 'ReconciliationActive'),
      payloadArch: Text,
      version: z.object({ history: z.array(Release).nullish() }).optional(),
      platform: z.object({ aws: z.object({ defaultWorkerSecurityGroupID: Text }).optional() }).optional(),
    })
    .optional(),
});
export type HostedClusterObject = z.infer<typeof HostedClusterObject>;

export const ControlPlaneObject = z.object({
  metadata: Identity.extend({
    deletionTimestamp: Text,
    finalizers: z.array(z.string()).default([]),
    annotations: annotations(
      ANNOTATIONS.record,
      hypershift('cluster'),
      hypershift('control-plane-priority-class'),
      hypershift('restart-date'),
    ),
  }),
  spec: SharedSpec.extend({
    labels: StringMap.optional(),
    nodeSelector: StringMap.optional(),
    tolerations: z.array(z.looseObject({})).default([]),
  }),
  status: z.object({ conditions: conditions('KubeAPIServerAvailable') }).optional(),
});
export type ControlPlaneObject = z.infer<typeof ControlPlaneObject>;

/** The conditions that tell why a NodePool produces no userdata. */
export const POOL_VALIDATIONS = [
  'ValidReleaseImage',
  'ValidArchPlatform',
  'ValidMachineConfig',
  'ValidPlatformImage',
];

export const NodePoolObject = z.object({
  metadata: Identity.extend({
    generation: z.number(),
    deletionTimestamp: Text,
    annotations: annotations(ANNOTATIONS.shim, ANNOTATIONS.multiArch),
  }),
  spec: z.object({
    clusterName: z.string(),
    arch: z.string().default('amd64'),
    release: z.object({ image: z.string() }),
    config: z.array(z.object({ name: Text })).default([]),
    autoScaling: z.object({}).optional(),
    platform: z.object({ aws: z.object({ instanceProfile: Text, subnet: Subnet.optional() }).optional() }),
  }),
  status: z
    .object({
      version: Text,
      conditions: conditions(
        ...POOL_VALIDATIONS,
        'ValidGeneratedPayload',
        'SupportedVersionSkew',
        'AWSSecurityGroupAvailable',
      ),
    })
    .optional(),
});
export type NodePoolObject = z.infer<typeof NodePoolObject>;

export const MachineDeploymentObject = z.object({
  metadata: Identity,
  spec: z.object({
    template: z.object({
      spec: z.object({
        version: z.string().default(''),
        bootstrap: z.object({ dataSecretName: Text }),
        infrastructureRef: z.object({ name: Text }),
      }),
    }),
  }),
});
export type MachineDeploymentObject = z.infer<typeof MachineDeploymentObject>;

export const AwsMachineTemplateObject = z.object({
  metadata: Identity,
  spec: z.object({ template: z.object({ spec: z.object({ ami: z.object({ id: Text }).optional() }) }) }),
});
export type AwsMachineTemplateObject = z.infer<typeof AwsMachineTemplateObject>;

/** A kubeconfig, user-data or token Secret. */
export const SecretObject = z.object({
  metadata: Identity.extend({
    annotations: annotations(
      hypershift('nodePool'),
      hypershift('last-token-generation-time'),
      hypershift('ignition-token-expiration-timestamp'),
    ),
  }),
  data: z
    .object({
      kubeconfig: Base64Text.optional(),
      value: Base64Text.optional(),
      // Left in base64, which is how userdata carries them.
      token: Text,
      old_token: Text,
      reason: Base64Text.optional(),
      message: Base64Text.optional(),
    })
    .default({}),
});
export type SecretObject = z.infer<typeof SecretObject>;

export const NamespaceObject = z.object({
  metadata: Identity.extend({ annotations: annotations(hypershift('default-security-context-uid')) }),
});
