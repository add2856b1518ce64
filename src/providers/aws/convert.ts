// The node class and requirements that give machines like those of one of the platform's pools. Pure.
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { AwsMachines, AwsReference, PlatformPool } from '../../contracts/platform-pool.ts';
import type { ConvertedMachines } from '../../contracts/provider.ts';
import { CAPACITY_TYPE, INSTANCE_TYPE } from '../../karpenter/requirements.ts';
import { rootDeviceName } from './nodeclass/defaults.ts';

/** A node class may have no more. */
const MAX_TERMS = 30;

export function convertPool({ aws }: PlatformPool, cluster: HostedCluster): ConvertedMachines {
  if (!aws) throw new Error('the pool is not on AWS');
  const { instanceType, instanceProfile, rootVolume, tags, isSpot, capacityReservationID } = aws;
  const omitted: string[] = [];
  const termsOf = (what: string, references: AwsReference[]): object[] =>
    references.flatMap((reference) => {
      const terms = toTerms(reference);
      if (!terms) omitted.push(`a ${what} is chosen by a filter that Karpenter cannot express`);
      return terms ?? [];
    });
  const subnets = termsOf('subnet', aws.subnet ? [aws.subnet] : []);
  const groups = termsOf('security group', aws.securityGroups);
  const defaultGroup = cluster.nodeNetwork?.securityGroupID;
  const ownTags = Object.entries(tags).filter(([key]) => !key.startsWith('kubernetes.io/cluster'));
  if (rootVolume?.encryptionKey)
    omitted.push(
      `the role needs its key: pass --kms-key ${rootVolume.encryptionKey} to \`autoprovision iam\``,
    );

  const classSpec = {
    instanceProfile,
    subnetSelectorTerms: subnets.length > 0 ? subnets : undefined,
    // HyperShift gives its machines the default group in any case.
    securityGroupSelectorTerms:
      groups.length > 0 ? [...(defaultGroup ? [{ id: defaultGroup }] : []), ...groups] : undefined,
    blockDeviceMappings: rootVolume && [
      { deviceName: rootDeviceName(cluster, {}), rootVolume: true, ebs: toEbs(rootVolume) },
    ],
    capacityReservationSelectorTerms: capacityReservationID ? [{ id: capacityReservationID }] : undefined,
    tags: ownTags.length > 0 ? Object.fromEntries(ownTags) : undefined,
  };
  const capacityType = isSpot ? 'spot' : capacityReservationID ? 'reserved' : 'on-demand';
  const requirements = [
    { key: INSTANCE_TYPE, operator: 'In', values: [instanceType] },
    { key: CAPACITY_TYPE, operator: 'In', values: [capacityType] },
  ];
  return { classSpec, requirements, omitted };
}

function toEbs({
  size,
  type,
  iops,
  encrypted,
  encryptionKey,
}: NonNullable<AwsMachines['rootVolume']>): object {
  return {
    volumeSize: `${size}Gi`,
    volumeType: type,
    iops,
    encrypted: encrypted ?? (encryptionKey ? true : undefined),
    kmsKeyID: encryptionKey,
  };
}

/** All filters must match, each with any of its values. A term must match in whole, and any term will do. */
function toTerms({ id, filters = [] }: AwsReference): object[] | undefined {
  if (id) return [{ id }];
  if (filters.length === 0 || !filters.every(({ name }) => name.startsWith('tag:'))) return undefined;
  let combinations: Record<string, string>[] = [{}];
  for (const { name, values } of filters) {
    combinations = combinations.flatMap((tags) =>
      values.map((value) => ({ ...tags, [name.slice('tag:'.length)]: value })),
    );
    if (combinations.length > MAX_TERMS) return undefined;
  }
  return combinations.map((tags) => ({ tags }));
}
