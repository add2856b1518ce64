// The disks, network and metadata service of an EC2NodeClass.
import * as z from 'zod';
import { withRules } from '../../src/kube/objects/crd.ts';
import { flag, Int32, Int64, matching, text } from './fields.ts';

// The terabyte forms are Karpenter's to the letter, gaps included, so that a class moves between CRDs.
const VolumeSize = matching(
  '(?:[1-9]\\d{0,3}|[1-4]\\d{4}|5[0-8]\\d{3}|59000)Gi?',
  '(?:(?:59|6[0-3])\\d{3}|64000)G',
  '(?:[1-9]?|[1-5][0-7]|58)Ti?',
  '(?:[1-5][89]|6[0-4])T',
);

const volume = z.object({
  volumeSize: VolumeSize.describe('The size in Gi, G, Ti or T, up to 64T.'),
  volumeType: z.enum(['standard', 'io1', 'io2', 'gp2', 'sc1', 'st1', 'gp3']).describe('The EBS volume type.'),
  iops: Int64.describe('Provisioned operations a second.'),
  throughput: Int64.describe('Provisioned MiB a second, for gp3.'),
  encrypted: flag('Whether the volume is encrypted.'),
  kmsKeyID: text('The KMS key that encrypts it.'),
  snapshotID: text('The snapshot that it starts from.'),
  volumeInitializationRate: Int32.min(100).max(300).describe('MiB a second at which the snapshot is loaded.'),
  deleteOnTermination: flag('Whether it goes with the instance.'),
});

const disk = z.object({
  deviceName: text('The device, such as /dev/xvda.'),
  rootVolume: flag("Whether it holds the kubelet's folder."),
  ebs: withRules(volume.partial(), {
    'a volume needs volumeSize or snapshotID': 'has(self.volumeSize) || has(self.snapshotID)',
    'volumeInitializationRate needs a snapshotID':
      'has(self.volumeInitializationRate) ? has(self.snapshotID) && size(self.snapshotID) > 0 : true',
  }).describe('The EBS volume.'),
});

export const Disks = withRules(z.array(disk.partial()).max(50), {
  'only one disk can be the root volume': 'size(self.filter(d, has(d.rootVolume) && d.rootVolume)) < 2',
});

const networkInterface = z.object({
  networkCardIndex: Int32.min(0).describe('The network card.'),
  deviceIndex: Int32.min(0).describe('The position on that card.'),
  interfaceType: z.enum(['interface', 'efa-only']).describe('An ordinary interface, or an EFA device.'),
});

export const NetworkInterfaces = withRules(z.array(networkInterface).max(150), {
  'device 0 of card 0 must be listed, with the type interface':
    "size(self) == 0 || self.exists(n, n.networkCardIndex == 0 && n.deviceIndex == 0 && n.interfaceType == 'interface')",
  'each device can be listed only once':
    'self.all(a, self.exists_one(b, a.networkCardIndex == b.networkCardIndex && a.deviceIndex == b.deviceIndex))',
  'a card can have only one efa-only device':
    "self.all(a, a.interfaceType != 'efa-only' || self.exists_one(b, b.interfaceType == 'efa-only' && a.networkCardIndex == b.networkCardIndex))",
});

const timeouts = z.object({
  tcpEstablishedTimeout: Int32.min(60).max(432000).describe('Seconds for an idle TCP connection.'),
  udpStreamTimeout: Int32.min(60).max(180).describe('Seconds for an idle UDP flow with several exchanges.'),
  udpTimeout: Int32.min(30).max(60).describe('Seconds for any other idle UDP flow.'),
});

export const ConnectionTracking = withRules(timeouts.partial(), {
  'set at least one timeout': Object.keys(timeouts.shape)
    .map((field) => `has(self.${field})`)
    .join(' || '),
});

export const Switch = z.enum(['enabled', 'disabled']);

const metadataOptions = z.object({
  httpEndpoint: Switch.describe('Whether the service answers.').default('enabled'),
  httpProtocolIPv6: Switch.describe('Whether it answers over IPv6.').default('disabled'),
  httpPutResponseHopLimit: Int64.min(1).max(64).describe('How many hops a token may travel.').default(1),
  httpTokens: z.enum(['required', 'optional']).describe('Whether callers need a token.').default('required'),
});

export const MetadataOptions = metadataOptions.default(metadataOptions.parse({}));
