import { randomBytes } from 'node:crypto';
import type { MachineIdentity } from '../boot.ts';

export const DEFAULT_ACCOUNT = '111122223333';
export const DEFAULT_REGION = 'us-east-1';
export const DEFAULT_VPC = 'vpc-00000000000000001';

export const STATE_CODES = {
  pending: 0,
  running: 16,
  'shutting-down': 32,
  terminated: 48,
  stopping: 64,
  stopped: 80,
};

/** The cloud's record. A test may change any field. */
export interface Instance {
  id: string;
  account: string;
  zone: string;
  state: keyof typeof STATE_CODES;
  launchTime: Date;
  /** Reads do not show the instance before this time, in epoch milliseconds. */
  visibleAt: number;
  instanceType: string;
  imageId: string;
  arch: string;
  subnetId: string;
  vpcId?: string;
  securityGroupIds?: string[];
  isSpot?: boolean;
  /** In GiB, of the volumes that it was launched with. */
  volumeSizes?: number[];
  /** It has the region's default domain, whatever the VPC's DHCP options say. */
  privateDnsName: string;
  /** The DHCP option `domain-name` that the machine booted with, if that is not the default. Null for none. */
  dhcpDomain?: string | null | undefined;
  privateIp: string;
  secondaryIps: string[];
  ipv6Addresses: string[];
  publicIp?: string;
  publicDnsName?: string;
  tags: Record<string, string>;
  profileARN?: string;
  /** TerminateInstances then fails, and spares every instance of the call in this one's zone. */
  terminationProtected?: boolean;
  /** Not encoded. An instance without it boots no machine. */
  userData?: string | undefined;
}

export function regionOf(zone: string): string {
  return zone.slice(0, -1);
}

export function defaultDomainOf(region: string): string {
  return region === 'us-east-1' ? 'ec2.internal' : `${region}.compute.internal`;
}

/** What a node makes of the host name in its instance metadata. */
function nodeNameOf({ privateDnsName, dhcpDomain }: Instance): string {
  if (dhcpDomain === undefined) return privateDnsName;
  const localHostname = `${privateDnsName.replace(/\..*/, '')}.${dhcpDomain ?? ''}`;
  return localHostname.replace(/ .*/, '').replace(/\.$/, '').toLowerCase();
}

/** `serial` picks the address, and with it the name. */
export function newInstance(serial: number, fields: Partial<Instance>): Instance {
  const zone = fields.zone ?? `${DEFAULT_REGION}a`;
  const privateIp = fields.privateIp ?? `10.0.${128 + Math.floor(serial / 240)}.${10 + (serial % 240)}`;
  const domain = defaultDomainOf(regionOf(zone));
  return {
    id: `i-0${randomBytes(8).toString('hex')}`,
    account: DEFAULT_ACCOUNT,
    zone,
    state: 'running',
    launchTime: new Date(),
    visibleAt: 0,
    instanceType: 'm6i.xlarge',
    imageId: 'ami-00000000000000000',
    arch: 'amd64',
    subnetId: 'subnet-00000000000000000',
    privateDnsName: `ip-${privateIp.replaceAll('.', '-')}.${domain}`,
    privateIp,
    secondaryIps: [],
    ipv6Addresses: [],
    tags: {},
    ...fields,
  };
}

export function providerIdOf({ zone, id }: Pick<Instance, 'zone' | 'id'>): string {
  return `aws:///${zone}/${id}`;
}

export function vcpusOf(instanceType: string): number {
  const multiple = /\.(\d*)xlarge$/.exec(instanceType);
  return multiple ? 4 * Number(multiple[1] || 1) : 2;
}

const GIB_PER_VCPU = { c6i: 2, g5: 4, m6g: 4, m6i: 4, m7g: 4, r6i: 8, t3: 4 };

export const INSTANCE_TYPES = Object.entries(GIB_PER_VCPU).flatMap(([family, gibPerVcpu]) =>
  ['large', 'xlarge', '2xlarge', '4xlarge', '8xlarge'].map((size) => {
    const name = `${family}.${size}`;
    return {
      name,
      vcpus: vcpusOf(name),
      mib: vcpusOf(name) * gibPerVcpu * 1024,
      gpus: family === 'g5' ? 1 : 0,
    };
  }),
);

/** What the machine learns about itself, with the addresses that the AWS cloud provider reports. */
export function identityOf(instance: Instance): MachineIdentity {
  const { privateDnsName, privateIp, secondaryIps, ipv6Addresses, publicIp, publicDnsName } = instance;
  const addresses = {
    InternalIP: [privateIp, ...secondaryIps, ipv6Addresses[0]],
    ExternalIP: [publicIp],
    InternalDNS: [privateDnsName],
    Hostname: [privateDnsName],
    ExternalDNS: [publicDnsName],
  };
  return {
    nodeName: nodeNameOf(instance),
    providerID: providerIdOf(instance),
    userData: instance.userData ?? '',
    cpus: vcpusOf(instance.instanceType),
    addresses: Object.entries(addresses).flatMap(([type, values]) =>
      values.flatMap((address) => (address ? [{ type, address }] : [])),
    ),
    labels: {
      'kubernetes.io/arch': instance.arch,
      'node.kubernetes.io/instance-type': instance.instanceType,
      'topology.kubernetes.io/region': regionOf(instance.zone),
      'topology.kubernetes.io/zone': instance.zone,
    },
  };
}
