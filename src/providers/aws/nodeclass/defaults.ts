import type { Settings } from '../../../api/settings.ts';
import type { HostedCluster, NodeNetwork } from '../../../contracts/cluster.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import { clusterTag } from '../machine.ts';
import type { ClassSpec, Injected } from './node-class.ts';
import { DEFAULT_KUBELET } from './shim-request.ts';
import type { ClassInput } from './spec.ts';

const ROOT_VOLUME = {
  deviceName: '/dev/xvda',
  ebs: { volumeSize: '120Gi', volumeType: 'gp3', encrypted: true },
};

/** Fills in only unset fields. Following the cluster's NodePools would replace nodes whenever those change. */
export function withDefaults(spec: ClassSpec, { cluster, settings }: ClassInput): ClassSpec {
  const defaults = cluster.nodeNetwork
    ? platformDefaults(spec, cluster, cluster.nodeNetwork)
    : settingsDefaults(spec, settings);
  return { ...defaults, ...spec, kubelet: { ...DEFAULT_KUBELET, ...spec.kubelet } };
}

function platformDefaults(spec: ClassSpec, { infraID }: HostedCluster, network: NodeNetwork): ClassSpec {
  if (!spec.securityGroupSelectorTerms && !network.securityGroupID) {
    throw new ConditionError('ControlPlaneNotReady', 'the cluster has no default security group yet');
  }
  const privateSubnets = { tags: { 'kubernetes.io/role/internal-elb': '1', [clusterTag(infraID)]: '*' } };
  const knownSubnets = network.subnetIDs.slice(0, 29).map((id) => ({ id }));
  return {
    subnetSelectorTerms: [privateSubnets, ...knownSubnets],
    securityGroupSelectorTerms: [{ id: network.securityGroupID }],
    blockDeviceMappings: [ROOT_VOLUME],
  };
}

function settingsDefaults(spec: ClassSpec, { aws = {} }: Settings): ClassSpec {
  return {
    subnetSelectorTerms: spec.subnetSelectorTerms ?? byID('subnetIDs', aws.subnetIDs),
    securityGroupSelectorTerms:
      spec.securityGroupSelectorTerms ?? byID('securityGroupIDs', aws.securityGroupIDs),
    blockDeviceMappings: [{ ...ROOT_VOLUME, deviceName: aws.rootDeviceName ?? ROOT_VOLUME.deviceName }],
  };
}

export function byID(setting: string, ids: string[] | undefined): { id: string }[] {
  if (!ids)
    throw new ConditionError(
      'InvalidSettings',
      `the platform has none to give, and aws.${setting} is not set`,
    );
  return ids.map((id) => ({ id }));
}

export function identityOf(
  { role, instanceProfile }: ClassSpec,
  previous: Injected | undefined,
  { cluster, settings }: ClassInput,
): { identity: ClassSpec; filledProfile: boolean } {
  const filledProfile = previous?.filledProfile ?? false;
  if (role) return { identity: filledProfile ? { instanceProfile: undefined } : {}, filledProfile: false };
  if (instanceProfile) return { identity: {}, filledProfile };
  const profile = settings.aws?.instanceProfile ?? cluster.aws?.instanceProfile;
  if (!profile) {
    const message = 'aws.instanceProfile is not set, and the cluster has no NodePool to take it from';
    throw new ConditionError('InstanceProfileMissing', message);
  }
  return { identity: { instanceProfile: profile }, filledProfile: true };
}
