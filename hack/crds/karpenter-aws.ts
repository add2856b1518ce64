import * as z from 'zod';
import { defineCrd, withRules } from '../../src/kube/objects/crd.ts';
import type { Manifest } from '../../src/kube/objects/resources.ts';
import { ConnectionTracking, Disks, MetadataOptions, NetworkInterfaces, Switch } from './aws-hardware.ts';
import {
  AccountId,
  ImageTerms,
  MatchCriteria,
  PlacementGroup,
  ReservationId,
  ReservationTerms,
  SecurityGroupTerms,
  SubnetTerms,
} from './aws-selectors.ts';
import {
  atomicList,
  celList,
  column,
  Condition,
  flag,
  Int32,
  nonEmpty,
  READY_AND_AGE,
  text,
  Timestamp,
  wideOnly,
} from './fields.ts';
import { coreCrds } from './karpenter-core.ts';
import { Kubelet } from './karpenter-kubelet.ts';

const GROUP = 'karpenter.k8s.aws';

function family(prefix: string, names: string): string[] {
  return names.split(' ').map((name) => `${prefix}-${name}`);
}

const WELL_KNOWN_LABELS = [
  'ec2nodeclass',
  ...family('instance', 'category family generation size hypervisor tenancy capability-flex'),
  ...family('instance', 'cpu cpu-manufacturer cpu-sustained-clock-speed-mhz memory local-nvme'),
  ...family('instance', 'ebs-bandwidth network-bandwidth encryption-in-transit-supported'),
  ...family('instance-gpu', 'name manufacturer count memory'),
  ...family('instance-accelerator', 'name manufacturer count'),
  ...family('capacity-reservation', 'id type interruptible'),
  ...family('placement-group', 'id partition'),
];

const RESERVED_TAGS = [
  'eks:eks-cluster-name',
  'karpenter.sh/nodepool',
  'karpenter.sh/nodeclaim',
  `${GROUP}/ec2nodeclass`,
];

const Tags = withRules(z.record(z.string(), z.string()), {
  'a tag needs a key': "!('' in self)",
  [`these tags are reserved: ${RESERVED_TAGS.join(', ')}`]: `${celList(RESERVED_TAGS)}.all(key, !(key in self))`,
  'tags that start with kubernetes.io/cluster are reserved':
    "!self.exists(key, key.startsWith('kubernetes.io/cluster'))",
});

const optionalSettings = z.object({
  amiFamily: z
    .enum(['AL2', 'AL2023', 'Bottlerocket', 'Custom', 'Windows2019', 'Windows2022', 'Windows2025'])
    .describe('How userdata is put together. With Custom, it is passed on as it is.'),
  userData: text('What a machine is given at its first boot.'),
  role: nonEmpty(text('The IAM role of the nodes, for which Karpenter makes an instance profile.')),
  instanceProfile: nonEmpty(text('An existing instance profile for the nodes.')),
  tags: Tags.describe('Tags for the instances and what belongs to them.'),
  kubelet: Kubelet,
  blockDeviceMappings: Disks.describe('The disks of each instance.'),
  instanceStorePolicy: z.enum(['RAID0']).describe('How local disks are used.'),
  associatePublicIPAddress: flag('Whether instances get a public address. Without it, the subnet decides.'),
  ipPrefixCount: Int32.min(0).describe('How many address prefixes the first interface gets.'),
  networkInterfaces: NetworkInterfaces.describe('The network interfaces of each instance.'),
  connectionTracking: ConnectionTracking.describe('How long security groups remember idle connections.'),
  capacityReservationSelectorTerms: ReservationTerms.describe('The capacity reservations to use.'),
  placementGroupSelector: PlacementGroup.describe('The placement group to launch into.'),
  cpuOptions: z
    .object({ nestedVirtualization: Switch.describe('Whether nodes can run virtual machines.').optional() })
    .describe('Processor settings.'),
  metadataOptions: MetadataOptions.describe('Settings of the instance metadata service.'),
  detailedMonitoring: flag('Whether CloudWatch gets metrics every minute.'),
  context: text('Passed to EC2 Fleet, where the field is reserved.'),
});

const spec = z.object({
  amiSelectorTerms: ImageTerms.describe('The images to boot.'),
  subnetSelectorTerms: SubnetTerms.describe('The subnets to launch into.'),
  securityGroupSelectorTerms: SecurityGroupTerms.describe('The security groups of each instance.'),
  ...optionalSettings.partial().shape,
});

const Id = text('Its ID.');
const Name = text('Its name.').optional();
const Zone = text('Its availability zone.');

const ImageRequirement = z.object({
  key: text('A node label.'),
  operator: text('How the label relates to the values.'),
  values: atomicList(z.string()).describe('What the label is compared with.').optional(),
});

const Image = z.object({
  id: Id,
  name: Name,
  deprecated: flag('Whether its owner has deprecated it.').optional(),
  requirements: z.array(ImageRequirement).describe('The machines that it fits.'),
});

const Reservation = z.object({
  id: ReservationId,
  ownerID: AccountId,
  availabilityZone: Zone,
  instanceType: text('The instance type that it reserves.'),
  instanceMatchCriteria: MatchCriteria,
  reservationType: z.enum(['default', 'capacity-block']).describe('Its kind.').default('default'),
  state: z.enum(['active', 'expiring']).describe('Whether it is about to end.').default('active'),
  interruptible: flag('Whether its owner can take it back.').optional(),
  endTime: Timestamp.describe('When it ends.').optional(),
});

const status = z.object({
  conditions: z.array(Condition).describe('What Karpenter has observed.'),
  amis: z.array(Image).describe('The images that were found.'),
  subnets: z
    .array(z.object({ id: Id, zone: Zone, zoneID: text('The ID of that zone.').optional() }))
    .describe('The subnets that were found.'),
  securityGroups: z.array(z.object({ id: Id, name: Name })).describe('The security groups that were found.'),
  capacityReservations: z.array(Reservation).describe('The capacity reservations that were found.'),
  instanceProfile: text('The instance profile in use.'),
});

export function awsCrds(): Manifest[] {
  const nodeClass = defineCrd({
    group: GROUP,
    version: 'v1',
    kind: 'EC2NodeClass',
    scope: 'Cluster',
    shortNames: ['ec2nc', 'ec2ncs'],
    categories: ['karpenter'],
    description: 'The EC2 settings of the machines that Karpenter launches.',
    spec: withRules(spec, {
      // The operator finds this rule by the field's name and drops it, so it must check nothing else.
      'set exactly one of role and instanceProfile': 'has(self.role) != has(self.instanceProfile)',
      'amiFamily is needed unless the image is given by an alias':
        'has(self.amiFamily) || self.amiSelectorTerms.exists(term, has(term.alias))',
      'amiFamily must be Custom or the family of the alias':
        "!has(self.amiFamily) || self.amiFamily == 'Custom' || self.amiSelectorTerms.all(term, !has(term.alias) || term.alias.startsWith(self.amiFamily.lowerAscii() + '@'))",
    }),
    status: status.partial(),
    columns: [...READY_AND_AGE, ...wideOnly(column('Role', '.spec.role'))],
  });
  return [...coreCrds({ domains: { [GROUP]: WELL_KNOWN_LABELS }, labels: [] }), nodeClass];
}
