import { AWS_REGION, type AwsAllow, type Settings } from '../../api/settings.ts';
import type { CloudLocation, HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import { fillIn } from '../variables.ts';

// Values come from the cluster's owner, and end up in a credentials file, a host name and cloud filters.
const SHAPES = {
  roleARN: /^arn:aws[-a-z]*:iam::\d{12}:role\/([-\w+=,.@/]{0,510}\/)?[-\w+=,.@]+$/,
  instanceProfile: /^[-\w+=,.@]+$/,
  interruptionQueue: /^[-\w]+$/,
};
const LONGEST_NAMES = { roleARN: 64, instanceProfile: 128, interruptionQueue: 80 };
const INFRA_ID = /^[A-Za-z0-9][-\w.]{0,252}$/;

export function completeSettings(cluster: HostedCluster, settings: Settings): Settings {
  if (cluster.cloud && cluster.cloud !== 'aws')
    throw new ConditionError('UnsupportedPlatform', 'the aws provider needs a cluster on AWS');
  if (!cluster.infraID) throw new ConditionError('ControlPlaneNotReady', 'the cluster has no infraID yet');
  if (!INFRA_ID.test(cluster.infraID)) throw invalid("the cluster's infraID", cluster.infraID);
  const region = regionOf(cluster, settings);
  if (!region)
    throw new ConditionError(
      'InvalidSettings',
      'the platform has no region to give, and aws.region is not set',
    );
  if (!AWS_REGION.test(region)) throw invalid("the cluster's region", region);
  if (!settings.aws?.roleARN)
    throw new ConditionError('RoleMissing', 'no policy or override sets aws.roleARN');

  const aws = { ...settings.aws };
  // If the platform knows the region, the setting is unused, and must not count as part of the cluster's identity.
  if (cluster.region) delete aws.region;
  for (const field of ['roleARN', 'instanceProfile', 'interruptionQueue'] as const) {
    const template = aws[field];
    if (template !== undefined) aws[field] = filled(cluster, field, template);
  }
  return { ...settings, aws: { ...aws, ...(aws.allow && { allow: completeAllow(cluster, aws.allow) }) } };
}

export function withLatestRules(cluster: HostedCluster, stored: Settings, { aws }: Settings): Settings {
  const { allow } = aws ?? {};
  const complete = allow && orConditionError(() => completeAllow(cluster, allow));
  if (!complete || complete instanceof ConditionError) return stored;
  return { ...stored, aws: { ...stored.aws, allow: complete } };
}

function completeAllow(cluster: HostedCluster, allow: AwsAllow): AwsAllow {
  const instanceProfiles = allow.instanceProfiles?.map((name) => filled(cluster, 'instanceProfile', name));
  return { ...allow, ...(instanceProfiles && { instanceProfiles }) };
}

function filled(cluster: HostedCluster, field: keyof typeof SHAPES, template: string): string {
  const value = fillIn(template, cluster);
  if (!SHAPES[field].test(value)) throw invalid(`aws.${field}`, value);
  const name = value.slice(value.lastIndexOf('/') + 1);
  if (name.length > LONGEST_NAMES[field]) {
    throw invalid(`aws.${field}`, value, `: the name has more than ${LONGEST_NAMES[field]} characters`);
  }
  return value;
}

export function roleOf(settings: Settings): string {
  return settings.aws?.roleARN ?? '';
}

export function regionOf(cluster: CloudLocation, settings: Settings): string {
  return cluster.region || (settings.aws?.region ?? '');
}

function invalid(what: string, value: string, rule = ''): ConditionError {
  const message = `${what} is ${JSON.stringify(value)}, which AWS does not allow${rule}`;
  return new ConditionError('InvalidSettings', message);
}
