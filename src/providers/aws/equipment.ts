// What EC2's records say of the size of instance types, and of what a machine was launched with. Pure.
import * as z from 'zod';
import type { AwsAllow } from '../../api/settings.ts';
import type { Capacity } from '../../contracts/capacity.ts';
import type { Machine } from '../../contracts/cloud.ts';
import { GIB, MIB } from '../../kube/objects/quantity.ts';
import { violationOf } from './allow.ts';

const Text = z.string().optional();
const Groups = z.array(z.object({ GroupId: z.string() })).default([]);

const Instance = z.object({
  State: z.object({ Name: z.string() }),
  SubnetId: Text,
  SecurityGroups: Groups,
  PublicIpAddress: Text,
  IamInstanceProfile: z.object({ Arn: Text }).optional(),
});

const Volume = z.object({
  Size: z.number(),
  Attachments: z.array(z.object({ InstanceId: z.string() })).default([]),
});

const InstanceType = z.object({
  InstanceType: z.string(),
  VCpuInfo: z.object({ DefaultVCpus: z.number() }),
  MemoryInfo: z.object({ SizeInMiB: z.number() }),
  GpuInfo: z.object({ Gpus: z.array(z.object({ Count: z.number().default(1) })).default([]) }).prefault({}),
});

export function toInstanceType(described: unknown): [string, Capacity] {
  const { InstanceType: name, VCpuInfo, MemoryInfo, GpuInfo } = InstanceType.parse(described);
  // EC2 counts a part of a GPU as none.
  const gpus = GpuInfo.Gpus.reduce((sum, { Count }) => sum + Math.max(1, Count), 0);
  return [name, { nodes: 1, cpu: VCpuInfo.DefaultVCpus, memory: MemoryInfo.SizeInMiB * MIB, gpus }];
}

/** The bytes of each machine's largest volume, by the machine's id. */
export function largestVolumes(described: unknown[]): Map<string, number> {
  const largest = new Map<string, number>();
  for (const { Size, Attachments } of z.array(Volume).parse(described)) {
    for (const { InstanceId } of Attachments)
      largest.set(InstanceId, Math.max(largest.get(InstanceId) ?? 0, Size * GIB));
  }
  return largest;
}

export function checkMachine(
  machine: Machine,
  described: unknown,
  allow: AwsAllow,
  largestVolume = 0,
): Machine {
  const { State, SubnetId, SecurityGroups, PublicIpAddress, IamInstanceProfile } = Instance.parse(described);
  const equipment = {
    ...machine,
    subnetIDs: SubnetId ? [SubnetId] : [],
    securityGroupIDs: SecurityGroups.map(({ GroupId }) => GroupId),
    instanceProfile: IamInstanceProfile?.Arn?.split('/').at(-1),
    hasPublicIP: Boolean(PublicIpAddress),
    volumeSizes: [largestVolume],
  };
  // Volumes and the public address show only once the instance runs.
  return { ...machine, violation: violationOf(equipment, allow), isUnchecked: State.Name === 'pending' };
}
