import type { Settings } from '../../../api/settings.ts';
import { DEFAULT_MAX_PODS } from '../../../contracts/bootstrap.ts';
import type { HostedCluster, NodeNetwork } from '../../../contracts/cluster.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import { GIB, quantityOf } from '../../../kube/objects/quantity.ts';
import { clusterTag } from '../machine.ts';
import { MAX_PODS, PROFILE, PUBLIC_IP, TAGS } from './fields.ts';
import type { ClassSpec } from './node-class.ts';
import type { ClassInput } from './spec.ts';
import type { Offer } from './supplied.ts';
import { clusterTags } from './tags.ts';

const ROOT_DEVICE = '/dev/xvda';
const ROOT_GIB = 120;

/** Fills in only unset fields. Following the cluster's NodePools would replace nodes whenever those change. */
export function withDefaults(spec: ClassSpec, { cluster, settings }: ClassInput): ClassSpec {
  const defaults = cluster.nodeNetwork
    ? platformDefaults(spec, cluster, cluster.nodeNetwork)
    : settingsDefaults(spec, settings);
  return {
    ...defaults,
    blockDeviceMappings: [rootVolume(cluster, settings)],
    ...spec,
    kubelet: { ...spec.kubelet, maxPods: spec.kubelet?.maxPods ?? DEFAULT_MAX_PODS },
  };
}

function platformDefaults(spec: ClassSpec, { infraID, aws }: HostedCluster, network: NodeNetwork): ClassSpec {
  if (!spec.securityGroupSelectorTerms && !network.securityGroupID) {
    throw new ConditionError('ControlPlaneNotReady', 'the cluster has no default security group yet');
  }
  // A public address is of use only in a public subnet.
  const role = aws?.publicIPs ? 'elb' : 'internal-elb';
  const taggedSubnets = { tags: { [`kubernetes.io/role/${role}`]: '1', [clusterTag(infraID)]: '*' } };
  const knownSubnets = network.subnetIDs.slice(0, 29).map((id) => ({ id }));
  return {
    subnetSelectorTerms: [taggedSubnets, ...knownSubnets],
    securityGroupSelectorTerms: [{ id: network.securityGroupID }],
  };
}

function settingsDefaults(spec: ClassSpec, { aws = {} }: Settings): ClassSpec {
  return {
    subnetSelectorTerms: spec.subnetSelectorTerms ?? byID('subnetIDs', aws.subnetIDs),
    securityGroupSelectorTerms:
      spec.securityGroupSelectorTerms ?? byID('securityGroupIDs', aws.securityGroupIDs),
  };
}

function rootVolume(cluster: HostedCluster, settings: Settings): object {
  const allowedGiB = Math.floor(quantityOf(settings.aws?.allow?.maxVolumeSize) / GIB) || Infinity;
  const ebs = { volumeSize: `${Math.min(ROOT_GIB, allowedGiB)}Gi`, volumeType: 'gp3', encrypted: true };
  return { deviceName: rootDeviceName(cluster, settings), ebs };
}

export function byID(setting: string, ids: string[] | undefined): { id: string }[] {
  if (!ids)
    throw new ConditionError(
      'InvalidSettings',
      `the platform has none to give, and aws.${setting} is not set`,
    );
  return ids.map((id) => ({ id }));
}

export function rootDeviceName({ nodeNetwork }: HostedCluster, { aws }: Settings): string {
  return (nodeNetwork ? undefined : aws?.rootDeviceName) ?? ROOT_DEVICE;
}

/** The values that we keep current in every class. A change to one of them replaces no node. */
export function currentOffers(
  { cluster, settings, bootstrap }: ClassInput,
  instanceProfile: string | undefined,
): Offer[] {
  const offers: Offer[] = clusterTags(cluster).map(({ key, value, enforced }) => ({
    field: `${TAGS}.${key}`,
    value,
    enforced,
  }));
  // Karpenter learns from the class alone how much of a machine is not for pods.
  for (const [map, amounts] of Object.entries(bootstrap.reserves?.defaults ?? {})) {
    for (const [key, value] of Object.entries(amounts))
      offers.push({ field: `kubelet.${map}.${key}`, value });
  }
  if (bootstrap.maxPods !== undefined)
    offers.push({ field: MAX_PODS, value: bootstrap.maxPods, enforced: true });
  if (cluster.aws?.publicIPs) offers.push({ field: PUBLIC_IP, value: true });
  // Otherwise the subnet would decide.
  else if (settings.aws?.allow?.publicIPs === false) offers.push({ field: PUBLIC_IP, value: false });
  if (instanceProfile) offers.push({ field: PROFILE, value: instanceProfile });
  return offers;
}
