// The statements that keep a cluster's role to its own network and data, and to the rules of `aws.allow`. Pure.
import type { AwsAllow } from '../../../api/settings.ts';
import { GIB, quantityOf } from '../../../kube/objects/quantity.ts';
import type { Scope, Statement } from './policies.ts';

export interface Bounds {
  allow: AwsAllow | undefined;
  vpc: string | undefined;
  /** Private images that the cluster may use. */
  images: string[];
}

const PUBLISHERS = ['amazon', 'aws-marketplace'];

/** They deny only RunInstances. A fleet launches through it too, and only there does EC2 fill in all of these keys. */
export function guardrails({ partition, tag }: Scope, { allow = {}, vpc, images }: Bounds): Statement[] {
  // These values can come from the cluster's owner, and a * in one would be a wildcard.
  if (vpc !== undefined && !/^vpc-[0-9a-z]+$/.test(vpc))
    throw new Error(`${JSON.stringify(vpc)} is not a VPC's id`);
  const odd = images.find((image) => !/^ami-[0-9a-z]+$/.test(image));
  if (odd !== undefined) throw new Error(`${JSON.stringify(odd)} is not an image's id`);

  const deny = (Sid: string, types: string[], Condition: Statement['Condition']): Statement => ({
    Sid,
    Effect: 'Deny',
    Action: ['ec2:RunInstances'],
    Resource: types.map((type) => `arn:${partition}:ec2:*:*:${type}/*`),
    Condition,
  });
  const isForeign = { 'ec2:Owner': PUBLISHERS, [`aws:ResourceTag/${tag}`]: ['owned', 'shared'] };
  const {
    instanceTypes,
    capacityTypes,
    subnetIDs,
    securityGroupIDs,
    instanceProfiles,
    publicIPs,
    maxVolumeSize,
  } = allow;
  const profiles = instanceProfiles?.flatMap((name) =>
    [name, `*/${name}`].map((path) => `arn:${partition}:iam::*:instance-profile/${path}`),
  );
  const statements = [
    vpc &&
      deny('OwnVpc', ['subnet', 'security-group'], {
        ArnNotLike: { 'ec2:Vpc': `arn:${partition}:ec2:*:*:vpc/${vpc}` },
      }),
    deny('Imdsv2', ['instance'], { StringNotEquals: { 'ec2:MetadataHttpTokens': 'required' } }),
    deny('OwnImages', ['image'], {
      Bool: { 'ec2:Public': 'false' },
      StringNotEquals: { ...isForeign, ...(images.length > 0 && { 'ec2:ImageID': images }) },
    }),
    deny('OwnSnapshots', ['snapshot'], { StringNotEquals: isForeign }),
    instanceTypes &&
      deny('InstanceTypes', ['instance'], { StringNotLike: { 'ec2:InstanceType': instanceTypes } }),
    capacityTypes &&
      deny('CapacityTypes', ['instance'], { StringNotEquals: { 'ec2:InstanceMarketType': capacityTypes } }),
    subnetIDs && deny('Subnets', ['subnet'], { StringNotEquals: { 'ec2:SubnetID': subnetIDs } }),
    securityGroupIDs &&
      deny('SecurityGroups', ['security-group'], {
        StringNotEquals: { 'ec2:SecurityGroupID': securityGroupIDs },
      }),
    profiles && deny('InstanceProfiles', ['instance'], { ArnNotLike: { 'ec2:InstanceProfile': profiles } }),
    publicIPs === false &&
      deny('PublicIPs', ['network-interface'], { Bool: { 'ec2:AssociatePublicIpAddress': 'true' } }),
    maxVolumeSize &&
      deny('VolumeSize', ['volume'], {
        NumericGreaterThan: { 'ec2:VolumeSize': String(Math.floor(quantityOf(maxVolumeSize) / GIB)) },
      }),
  ];
  return statements.filter((statement) => typeof statement === 'object');
}
