// Which settings mean nothing for a cluster, because of its platform or its provider. Pure.
import type { Limits } from '../../api/limits.ts';
import type { Settings } from '../../api/settings.ts';
import { capacityOfLimits, RESOURCES } from '../../contracts/capacity.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { Resolution } from '../../gates/resolve.ts';
import { PROVIDERS } from '../providers.ts';
import { accidentalHibernations } from './drain-orders.ts';

const FROM_HYPERSHIFT = [
  'aws.region',
  'aws.imageIDs',
  'aws.rootDeviceName',
  'aws.subnetIDs',
  'aws.securityGroupIDs',
];
const NEED_A_CLOUD = ['tokenIssuer', 'limits.cpu', 'limits.memory', 'limits.gpus'];
const NODE_CONTENT = ['nodes.release', 'nodes.config', 'nodes.profiles'];

/** `setting` is a dotted path, such as `aws.subnetIDs`. Returns undefined if the setting is in force. */
export function whyIgnored(setting: string, cluster: HostedCluster, settings: Settings): string | undefined {
  const isAmong = (...paths: string[]): boolean =>
    paths.some((path) => setting === path || setting.startsWith(`${path}.`));

  if (cluster.platform === 'hypershift') {
    if (isAmong('clusterAPI', 'payloadStore')) return 'it is only for Cluster API';
    const hasIssuer = setting === 'aws.issuerURL' && cluster.aws?.issuerURL !== undefined;
    if (hasIssuer || isAmong(...FROM_HYPERSHIFT)) return 'HyperShift supplies this itself';
  } else if (isAmong(...NODE_CONTENT)) {
    return 'it is only for HyperShift';
  }

  const name = cluster.record?.provider ?? settings.provider ?? cluster.cloud;
  const provider = PROVIDERS.find((each) => each.name === name);
  if (!provider) return undefined;
  const unused = [
    ...PROVIDERS.filter((other) => other !== provider).map((other) => other.name),
    ...(provider.nodeClasses ? [] : [...NODE_CONTENT, 'clusterAPI']),
    ...(provider.defersReplacement ? [] : ['nodes.maintenanceWindows']),
    ...(provider.delivery ? [] : ['payloadStore']),
    ...(provider.accessPolicies ? [] : NEED_A_CLOUD),
    ...(name === 'azure' ? [] : ['karpenter.sidecarImage']),
  ];
  if (isAmong(...unused)) return `the ${name} provider does not use it`;
  const isOtherProvider = setting === 'provider' && (settings.provider ?? name) !== name;
  return isOtherProvider ? `the cluster keeps the ${name} provider while it is installed` : undefined;
}

/** A sentence for each limit of the override that is above a policy's. */
export function ignoredRaises(override: Limits = {}, { settings, origins }: Resolution): string[] {
  const [asked, merged] = [capacityOfLimits(override), capacityOfLimits(settings.limits ?? {})];
  return RESOURCES.filter((resource) => resource in override && asked[resource] > merged[resource]).map(
    (resource) =>
      `the override's limits.${resource} is ignored: it cannot raise that of ${origins[`limits.${resource}`] ?? ''}`,
  );
}

/** A sentence for each order to hibernate that is not followed. */
export function ignoredHibernations(cluster: HostedCluster, resolution: Resolution): string[] {
  return accidentalHibernations(cluster, resolution).map(
    ({ source, setting }) =>
      `${setting} of ${source} does not hibernate the cluster: it wins only because a label changed or a stronger source went away`,
  );
}
