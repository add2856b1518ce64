import * as z from 'zod';
import type { Condition } from '../../../kube/objects/metadata.ts';
import { readYamlDocuments } from '../../../util/yaml.ts';
import { condition } from '../loop.ts';
import type { HostedCluster, HostedNodePool } from './api.ts';

export const DEFAULT_VERSION = '4.21.0';

// Counted as minors of 4, where 5.0 is 4.23.
const OLDEST_MINOR = 14;
const NEWEST_MINOR = 24;

const MachineConfiguration = z.object({
  apiVersion: z.string(),
  kind: z.enum([
    'MachineConfig',
    'KubeletConfig',
    'ContainerRuntimeConfig',
    'ImageContentSourcePolicy',
    'ImageDigestMirrorSet',
    'ClusterImagePolicy',
  ]),
  metadata: z.object({ name: z.string() }),
  spec: z.object({ kubeletConfig: z.looseObject({}).optional() }).prefault({}),
});

export function releaseImage(version: string, multiArch = true): string {
  return `releases.example/ocp-release:${version}-${multiArch ? 'multi' : 'x86_64'}`;
}

/** The sandbox pulls nothing, so an image's tag tells its architecture. */
export function payloadArchOf(image: string): 'Multi' | 'ARM64' | 'AMD64' {
  if (image.endsWith('-multi')) return 'Multi';
  return image.endsWith('-aarch64') ? 'ARM64' : 'AMD64';
}

/** The sandbox pulls nothing, so an image's tag tells its version. */
export function versionOf(image: string): string | undefined {
  return /:([45]\.\d+\.\d+)(-\w+)?$/.exec(image)?.[1];
}

function numbersOf(version: string): { minor: number; patch: number } {
  const [major, minor = 0, patch = 0] = version.split('.').map(Number);
  return { minor: major === 5 ? minor + 23 : minor, patch };
}

export function verdict(type: string, fault: string | undefined): Condition {
  return fault ? condition(type, false, 'ValidationFailed', fault) : condition(type, true);
}

function controlPlaneVersion({ spec, status }: HostedCluster): string {
  const finished = status.version.history.find(({ completionTime }) => completionTime);
  return versionOf((finished ?? spec.release).image) ?? DEFAULT_VERSION;
}

export function releaseFault({ spec, status }: HostedNodePool, cluster: HostedCluster): string | undefined {
  const version = versionOf(spec.release.image);
  if (!version) return `Failed to get release image ${spec.release.image}`;
  const { minor } = numbersOf(version);
  if (minor < OLDEST_MINOR || minor > NEWEST_MINOR) return `Version ${version} is not supported`;
  if (minor > numbersOf(controlPlaneVersion(cluster)).minor) {
    return `Version ${version} is ahead of the control plane's ${controlPlaneVersion(cluster)}`;
  }
  if (status.version && minor < numbersOf(status.version).minor) {
    return `A downgrade from ${status.version} to ${version} is not supported`;
  }
  return undefined;
}

export function skewFault(version: string, cluster: HostedCluster): string | undefined {
  const pool = numbersOf(version);
  const plane = numbersOf(controlPlaneVersion(cluster));
  if (pool.minor === plane.minor && pool.patch > plane.patch)
    return `${version} is ahead of the control plane`;
  return plane.minor - pool.minor > 3 ? `${version} is over 3 minor versions behind` : undefined;
}

export function archFault({ spec }: HostedNodePool, { status }: HostedCluster): string | undefined {
  const supported = status.payloadArch === 'Multi' || status.payloadArch?.toLowerCase() === spec.arch;
  return supported ? undefined : `The cluster's release does not support ${spec.arch}`;
}

/** The kubelet settings among a pool's machine configs. Throws if HyperShift would refuse them. */
export function kubeletSettings(configs: string[]): object {
  const objects = configs.flatMap(readYamlDocuments);
  const kubelet = z
    .array(MachineConfiguration)
    .parse(objects)
    .filter(({ kind }) => kind === 'KubeletConfig');
  if (kubelet.length > 1) throw new Error('a NodePool takes only one KubeletConfig');
  return kubelet[0]?.spec.kubeletConfig ?? {};
}
