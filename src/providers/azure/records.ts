// What Azure's records say about a cluster's machines and its resource group. Pure.
import * as z from 'zod';
import type { Capacity } from '../../contracts/capacity.ts';
import type { Machine, PreflightFailure } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { MIB } from '../../kube/objects/quantity.ts';
import { StringMap } from '../../util/schemas.ts';
import { someOf } from '../../util/text.ts';

const CLUSTER_TAG = 'karpenter.azure.com_cluster';
const POOL_TAG = 'karpenter.sh_nodepool';
const SECURITY_GROUP_NAME = /^aks-agentpool-\d{8}-nsg$/;

/** Azure's tag names are case-insensitive. */
const Tags = StringMap.nullish().transform(
  (tags) => new Map(Object.entries(tags ?? {}).map(([name, value]) => [name.toLowerCase(), value])),
);

export const VirtualMachine = z.object({
  id: z.string(),
  name: z.string(),
  tags: Tags,
  provisioningState: z.string().optional(),
  timeCreated: z.date().optional(),
  hardwareProfile: z.object({ vmSize: z.string().optional() }).optional(),
  priority: z.string().optional(),
});
export type VirtualMachine = z.infer<typeof VirtualMachine>;

export const NetworkInterface = z.object({
  virtualMachine: z.object({ id: z.string() }).optional(),
  ipConfigurations: z.array(z.object({ privateIPAddress: z.string().optional() })).default([]),
});
export type NetworkInterface = z.infer<typeof NetworkInterface>;

export const SecurityGroup = z.object({ name: z.string(), tags: Tags });
export type SecurityGroup = z.infer<typeof SecurityGroup>;

const Sku = z.object({
  resourceType: z.string().optional(),
  name: z.string().default(''),
  capabilities: z.array(z.object({ name: z.string(), value: z.string() })).default([]),
});

export function toInstanceTypes(skus: unknown[]): [string, Capacity][] {
  const sizes = z
    .array(Sku)
    .parse(skus)
    .filter(({ resourceType }) => resourceType === 'virtualMachines');
  return sizes.map(({ name, capabilities }) => {
    const amount = (capability: string): number =>
      Number(capabilities.find((each) => each.name === capability)?.value) || 0;
    // Azure calls it GB, and means GiB.
    const memory = Math.round(amount('MemoryGB') * 1024) * MIB;
    return [name, { nodes: 1, cpu: amount('vCPUs'), memory, gpus: Math.ceil(amount('GPUs')) }];
  });
}

export function toMachines(
  vms: VirtualMachine[],
  interfaces: NetworkInterface[],
  infraID: string,
): Machine[] {
  const addresses = new Map<string | undefined, string[]>();
  for (const { virtualMachine, ipConfigurations } of interfaces) {
    const vmID = virtualMachine?.id.toLowerCase();
    const own = ipConfigurations.flatMap(({ privateIPAddress }) => privateIPAddress ?? []);
    addresses.set(vmID, [...(addresses.get(vmID) ?? []), ...own]);
  }
  return vms.map((vm) => {
    const name = vm.name.toLowerCase();
    return {
      id: name,
      // `Failed` tells of the last operation, such as attaching a disk, and the VM may well be running.
      state: vm.provisioningState === 'Deleting' ? 'ending' : 'live',
      owned: vm.tags.has(POOL_TAG) && vm.tags.get(CLUSTER_TAG) === infraID,
      launchedAt: vm.timeCreated?.getTime() ?? 0,
      instanceType: vm.hardwareProfile?.vmSize,
      capacityType: vm.priority === 'Spot' ? 'spot' : 'on-demand',
      nodeNames: [name],
      dnsNames: [name],
      addresses: addresses.get(vm.id.toLowerCase()) ?? [],
    };
  });
}

export interface ResourceGroup {
  name: string;
  vms: VirtualMachine[];
  securityGroups: SecurityGroup[];
}

/** Karpenter deletes every VM in the group that has a pool tag and no claim, even if it is another cluster's. */
export function checkResourceGroup(group: ResourceGroup, infraID: string): PreflightFailure | undefined {
  const shared = (cause: string): PreflightFailure => ({
    problem: new ConditionError('ResourceGroupShared', `resource group ${group.name} ${cause}`, {
      retry: true,
    }),
    mustStop: true,
  });
  const foreign = group.vms.filter(({ tags }) => tags.has(POOL_TAG) && tags.get(CLUSTER_TAG) !== infraID);
  if (foreign.length > 0) {
    const names = someOf(foreign.map(({ name }) => name).sort());
    return shared(`holds VMs of another Karpenter, which this one would delete: ${names}`);
  }

  const candidates = group.securityGroups.filter(({ name }) => SECURITY_GROUP_NAME.test(name));
  // Two clusters could both start on an empty group, so the group must name the one cluster that it belongs to.
  for (const { name, tags } of candidates) {
    const owner = tags.get(CLUSTER_TAG) ?? infraID;
    if (owner !== infraID) return shared(`is cluster ${JSON.stringify(owner)}'s, by the tag on ${name}`);
  }
  const [securityGroup] = candidates;
  if (!securityGroup || candidates.length > 1) {
    const needed = 'one network security group named aks-agentpool-<8 digits>-nsg';
    const message = `resource group ${group.name} must hold ${needed}, and holds ${candidates.length}`;
    return { problem: new ConditionError('SecurityGroupMissing', message, { retry: true }), mustStop: false };
  }

  if (securityGroup.tags.has(CLUSTER_TAG) || group.name.includes(infraID)) return undefined;
  return shared(`does not say whose it is: tag ${securityGroup.name} with ${CLUSTER_TAG}=${infraID}`);
}
