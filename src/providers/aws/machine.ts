import * as z from 'zod';
import type { Machine } from '../../contracts/cloud.ts';
import { NODE_POOL_LABEL } from '../../karpenter/claims.ts';

const Text = z.string().optional();
const Association = z.object({ PublicIp: Text }).optional();

const Instance = z.object({
  InstanceId: z.string(),
  State: z.object({ Name: z.string() }),
  LaunchTime: z.date(),
  InstanceType: Text,
  InstanceLifecycle: Text,
  PrivateDnsName: Text,
  PrivateIpAddress: Text,
  PublicDnsName: Text,
  PublicIpAddress: Text,
  Ipv6Address: Text,
  Tags: z.array(z.object({ Key: Text, Value: Text })).default([]),
  NetworkInterfaces: z
    .array(
      z.object({
        Status: Text,
        PrivateIpAddresses: z.array(z.object({ PrivateIpAddress: Text, Association })).default([]),
        Ipv6Addresses: z.array(z.object({ Ipv6Address: Text })).default([]),
      }),
    )
    .default([]),
});

const InVpc = z.object({ VpcId: Text });

const STATES: Record<string, Machine['state']> = {
  pending: 'live',
  running: 'live',
  'shutting-down': 'ending',
  terminated: 'ended',
};

export function clusterTag(infraID: string): string {
  return `kubernetes.io/cluster/${infraID}`;
}

/** Strict, because the id goes into a filter, where * and ? are wildcards. */
export function instanceID(providerID: string): string | undefined {
  return /^aws:\/\/\/[-a-z0-9]*\/(i-[0-9a-f]{8,32})$/.exec(providerID)?.[1];
}

export function vpcOf(described: unknown): string | undefined {
  return InVpc.parse(described).VpcId;
}

/** Adds the name that the machine has under its VPC's DHCP domain. With an empty domain, that is the bare host name. */
export function withDhcpDomain(machine: Machine, domain: string | undefined): Machine {
  const hostName = machine.nodeNames[0]?.split('.')[0];
  if (!hostName || domain === undefined) return machine;
  const name = domain ? `${hostName}.${domain}` : hostName;
  return {
    ...machine,
    nodeNames: distinct([...machine.nodeNames, name]),
    dnsNames: distinct([...machine.dnsNames, name]),
  };
}

export function toMachine(described: unknown, infraID: string): Machine {
  const instance = Instance.parse(described);
  const tags = new Map(instance.Tags.map(({ Key, Value }) => [Key, Value]));
  const interfaces = instance.NetworkInterfaces.filter(({ Status = 'in-use' }) => Status === 'in-use');
  const ipv4 = interfaces.flatMap((entry) => entry.PrivateIpAddresses);
  const ipv6 = interfaces.flatMap((entry) => entry.Ipv6Addresses);
  const hostName = instance.PrivateDnsName?.split('.')[0];

  return {
    id: instance.InstanceId,
    state: STATES[instance.State.Name] ?? 'stopped',
    owned: tags.get(clusterTag(infraID)) === 'owned' && tags.has(NODE_POOL_LABEL),
    launchedAt: instance.LaunchTime.getTime(),
    instanceType: instance.InstanceType,
    capacityType: instance.InstanceLifecycle === 'spot' ? 'spot' : 'on-demand',
    // If the host name is the instance id, the cloud controller also accepts the bare id as the Node's name.
    nodeNames: distinct([instance.PrivateDnsName, hostName === instance.InstanceId ? hostName : undefined]),
    dnsNames: distinct([instance.PrivateDnsName, hostName, instance.PublicDnsName]),
    addresses: distinct([
      instance.PrivateIpAddress,
      instance.PublicIpAddress,
      instance.Ipv6Address,
      ...ipv4.flatMap(({ PrivateIpAddress, Association }) => [PrivateIpAddress, Association?.PublicIp]),
      ...ipv6.map(({ Ipv6Address }) => Ipv6Address),
    ]),
  };
}

function distinct(values: (string | undefined)[]): string[] {
  return [...new Set(values.filter((value): value is string => Boolean(value)))];
}
