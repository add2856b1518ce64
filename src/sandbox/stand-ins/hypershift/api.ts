import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import { Metadata } from '../../../kube/objects/metadata.ts';
import {
  Crds,
  manifest,
  resource,
  type Manifest,
  type Ref,
  type Resource,
} from '../../../kube/objects/resources.ts';
import { parseManifests } from '../../servers/cluster.ts';
import { TimedConditions } from '../loop.ts';

export const HS = 'hypershift.openshift.io';
export const FINALIZER = `${HS}/finalizer`;
export const PULL_SECRET = 'pull-secret';

export const HostedClusters = resource(`${HS}/v1beta1`, 'HostedCluster');
export const HostedControlPlanes = resource(`${HS}/v1beta1`, 'HostedControlPlane');
export const HostedNodePools = resource(`${HS}/v1beta1`, 'NodePool');
export const MachineDeployments = resource('cluster.x-k8s.io/v1beta2', 'MachineDeployment');
export const AwsMachineTemplates = resource('infrastructure.cluster.x-k8s.io/v1beta2', 'AWSMachineTemplate');

const Named = z.object({ name: z.string() });
const Tags = z
  .array(z.looseObject({ key: z.string(), value: z.string(), overridePolicy: z.string().optional() }))
  .optional();
const Proxy = z.looseObject({ httpProxy: z.string(), httpsProxy: z.string(), noProxy: z.string() }).partial();

export const HostedCluster = z.object({
  metadata: Metadata,
  spec: z.looseObject({
    infraID: z.string(),
    release: z.object({ image: z.string() }),
    pausedUntil: z.string().optional(),
    autoNode: z.looseObject({ provisionerConfig: Named.partial().loose().optional() }).optional(),
    configuration: z.looseObject({ proxy: Proxy.optional() }).optional(),
    platform: z.looseObject({ aws: z.looseObject({ resourceTags: Tags }).optional() }),
  }),
  status: z
    .object({
      conditions: TimedConditions,
      ignitionEndpoint: z.string().optional(),
      kubeconfig: Named.optional(),
      payloadArch: z.string().optional(),
      platform: z
        .object({ aws: z.object({ defaultWorkerSecurityGroupID: z.string().optional() }).optional() })
        .optional(),
      version: z
        .object({
          history: z.array(z.looseObject({ image: z.string(), completionTime: z.string().nullish() })),
        })
        .prefault({ history: [] }),
    })
    .prefault({}),
});
export type HostedCluster = z.infer<typeof HostedCluster>;

export const HostedNodePool = z.object({
  metadata: Metadata,
  spec: z.object({
    clusterName: z.string(),
    release: z.object({ image: z.string() }),
    arch: z.string().default('amd64'),
    replicas: z.number().default(0),
    pausedUntil: z.string().optional(),
    config: z.array(Named).default([]),
    platform: z.object({
      aws: z
        .object({
          instanceType: z.string(),
          instanceProfile: z.string().optional(),
          ami: z.string().optional(),
          subnet: z.unknown(),
          securityGroups: z.array(z.unknown()).default([]),
          rootVolume: z
            .object({ size: z.number(), type: z.string(), encrypted: z.boolean().optional() })
            .optional(),
          resourceTags: Tags,
        })
        .optional(),
    }),
  }),
  status: z.object({ conditions: TimedConditions, version: z.string().optional() }).prefault({}),
});
export type HostedNodePool = z.infer<typeof HostedNodePool>;

export function controlPlaneNamespaceOf({ namespace = '', name }: Ref): string {
  return `${namespace}-${name.replaceAll('.', '-')}`;
}

/** How much longer `pausedUntil` holds: 0 if it does not, Infinity for `true`. */
export function pausedForMs(pausedUntil = ''): number {
  if (pausedUntil === 'true' || pausedUntil === 'True') return Infinity;
  return Math.max(0, Date.parse(pausedUntil) - Date.now()) || 0;
}

/** HyperShift's own CRDs from `UPSTREAM_DIR`, if that is set. Otherwise ones that accept any fields. */
export async function hypershiftCrds(): Promise<Manifest[]> {
  if (!process.env.UPSTREAM_DIR) {
    const kinds = [HostedClusters, HostedControlPlanes, HostedNodePools, AwsMachineTemplates];
    return [...kinds.map((kind) => openCrd(kind)), openCrd(MachineDeployments, 'Namespaced', ['v1beta1'])];
  }
  const folder = join(process.env.UPSTREAM_DIR, 'hypershift');
  const files = await Promise.all(
    (await readdir(folder)).map((file) => readFile(join(folder, file), 'utf8')),
  );
  return files.flatMap(parseManifests);
}

/** A CRD with a status subresource and no schema to speak of. */
export function openCrd(
  { apiVersion, kind, plural }: Resource,
  scope = 'Namespaced',
  olderVersions: string[] = [],
): Manifest {
  const [group, name] = apiVersion.split('/');
  const version = {
    name,
    served: true,
    storage: true,
    subresources: { status: {} },
    schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
  };
  const older = olderVersions.map((olderName) => ({ ...version, name: olderName, storage: false }));
  const spec = { group, scope, names: { kind, plural }, versions: [version, ...older] };
  return manifest(Crds, { name: `${plural}.${group}` }, { spec });
}
