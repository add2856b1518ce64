// What HyperShift checks before it generates anything for a NodePool, and what goes into the config hash. Pure.
import type { Condition } from '../../../kube/objects/metadata.ts';
import { keyOf } from '../../../kube/objects/resources.ts';
import { digest } from '../../../util/digest.ts';
import { messageOf } from '../../../util/errors.ts';
import type { HostedCluster, HostedNodePool } from './api.ts';
import type { PayloadSource } from './ignition-server.ts';
import { archFault, kubeletSettings, releaseFault, skewFault, verdict, versionOf } from './validation.ts';

/** The machine image of a release, or undefined if it has none. */
export type ImageLookup = (version: string, arch: string) => string | undefined;

export interface PoolInputs {
  pool: HostedNodePool;
  cluster: HostedCluster;
  imageFor: ImageLookup;
  /** The data of a ConfigMap in the pool's namespace. */
  configMap: (name: string) => Record<string, string> | undefined;
}

export interface Checked {
  conditions: Condition[];
  /** The config hash that the pool asks for. It is `invalid` for an invalid config, and absent for a bad release. */
  hash?: string;
  valid?: { source: PayloadSource; ami: string };
}

/** Stops at the first fault, so the conditions after it go stale. */
export function checkPool(inputs: PoolInputs): Checked {
  const { pool, cluster, imageFor } = inputs;
  const conditions: Condition[] = [];
  const passes = (type: string, fault: string | undefined): boolean => {
    conditions.push(verdict(type, fault));
    return !fault;
  };
  if (!passes('ValidReleaseImage', releaseFault(pool, cluster))) return { conditions };

  const { release, arch, platform } = pool.spec;
  const version = versionOf(release.image) ?? '';
  const source = payloadSource(inputs, version);
  const hash = 'fault' in source ? 'invalid' : source.hash;
  if (!passes('ValidArchPlatform', archFault(pool, cluster))) return { conditions, hash };
  passes('SupportedVersionSkew', skewFault(version, cluster));
  const ami = platform.aws?.ami ?? imageFor(version, arch);
  passes('ValidPlatformImage', ami ? undefined : `${version} has no ${arch} image`);
  if (!ami) return { conditions, hash };
  passes('ValidMachineConfig', 'fault' in source ? source.fault : undefined);
  return 'fault' in source ? { conditions, hash } : { conditions, hash, valid: { source, ami } };
}

function payloadSource(inputs: PoolInputs, version: string): PayloadSource | { fault: string } {
  const { pool, cluster } = inputs;
  try {
    const configs = configsOf(inputs);
    return {
      cluster: keyOf(cluster.metadata),
      pool: keyOf(pool.metadata),
      hash: digest([configs, version, ...hashedSettings(cluster)], 8),
      release: pool.spec.release.image,
      version,
      configs,
      kubelet: kubeletSettings(configs),
    };
  } catch (error) {
    return { fault: messageOf(error) };
  }
}

function configsOf({ pool, configMap }: PoolInputs): string[] {
  return pool.spec.config.map(({ name }) => {
    const data = configMap(name);
    if (!data) throw new Error(`ConfigMap "${name}" not found`);
    if (!data.config) throw new Error(`ConfigMap "${name}" has no key "config"`);
    return data.config;
  });
}

function hashedSettings({ spec }: HostedCluster): unknown[] {
  const { pullSecret, additionalTrustBundle, configuration, platform, release } = spec;
  const settings = [pullSecret, additionalTrustBundle, configuration?.proxy, configuration?.image];
  // Nodes that reach the API server through a proxy run the control plane operator's image to do so. That image
  // comes from the cluster's release, whichever release the pool has.
  const isPublic = (platform.aws?.endpointAccess ?? 'Public') === 'Public';
  return isPublic && configuration?.proxy?.httpsProxy ? [...settings, release.image] : settings;
}
