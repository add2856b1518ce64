import * as z from 'zod';
import { ByteSize, Limits, Schedule, Window } from './limits.ts';

const VARIABLE = String.raw`\$\{(infraID|name|namespace|accountID)\}`;
const ACCOUNT = String.raw`([0-9]{12}|\$\{accountID\})`;

function templateWord(characters: string): string {
  return `([${characters}]|${VARIABLE})+`;
}

/** Text made of the given characters and our variables, so that the API server refuses an unknown one. */
function template(characters: string, prefix = ''): z.ZodString {
  const pattern = new RegExp(`^${prefix}${templateWord(characters)}$`);
  return z.string().max(1024).regex(pattern);
}

export const ObjectName = z
  .string()
  .max(253)
  .regex(/^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$/, 'must be lower-case letters, digits, dashes and dots');
const ImageReference = z
  .string()
  .max(512)
  .regex(/^[A-Za-z0-9][-A-Za-z0-9._:/@+]*$/);
const Switches = z.record(z.string(), z.boolean());
const Quantities = z.record(
  z.string(),
  z.union([z.int(), z.string().regex(/^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$/)]),
);

export const AWS_REGION = /^[a-z]+(-[a-z0-9]+)+$/;

function awsIDs(prefix: string): z.ZodOptional<z.ZodArray<z.ZodString>> {
  const id = z.string().regex(new RegExp(`^${prefix}-[0-9a-z]{1,32}$`));
  return z.array(id).min(1).max(30).optional();
}

const AwsSettings = z.object({
  roleARN: template('-A-Za-z0-9+=,.@_/', `arn:aws[-a-z]*:iam::${ACCOUNT}:role/`)
    .optional()
    .describe(
      'The role that Karpenter and the operator assume for the cluster. ' +
        'May use ${infraID}, ${name}, ${namespace} and ${accountID}.',
    ),
  instanceProfile: template('-A-Za-z0-9+=,.@_')
    .optional()
    .describe("Filled into node classes that name none. Default: that of the cluster's NodePools."),
  interruptionQueue: template('-A-Za-z0-9_')
    .optional()
    .describe('The name of an SQS queue with spot and maintenance notices. One queue for each cluster.'),
  isolatedVPC: z.boolean().optional().describe('Keeps Karpenter from calling the Pricing and IAM APIs.'),
  region: z.string().max(32).regex(AWS_REGION).optional().describe('Cluster API only: where the nodes run.'),
  imageIDs: awsIDs('ami').describe("Cluster API only: the nodes' images, one for each architecture."),
  rootDeviceName: z
    .string()
    .regex(/^\/dev\/[a-z0-9]{1,16}$/)
    .optional()
    .describe("Cluster API only: the images' root device. Default: /dev/xvda."),
  subnetIDs: awsIDs('subnet').describe('Cluster API only: filled into node classes that select no subnet.'),
  securityGroupIDs: awsIDs('sg').describe('Cluster API only: filled into node classes that select no group.'),
  issuerURL: z
    .string()
    .max(255)
    .optional()
    .describe("Cluster API only: the issuer of the guest's ServiceAccount tokens, for `autoprovision iam`."),
});

/** For policies only. A field that is left out allows anything. */
const AwsAllow = z.object({
  instanceTypes: z
    .array(z.string().regex(/^[-.a-z0-9*]{1,32}$/))
    .min(1)
    .max(50)
    .optional()
    .describe('Names in which * stands for any text, such as m6i.* or c*.'),
  capacityTypes: z
    .array(z.enum(['spot', 'on-demand']))
    .min(1)
    .max(2)
    .optional()
    .describe('A capacity reservation counts as on-demand.'),
  subnetIDs: awsIDs('subnet').describe('A selector by tag must resolve to these alone.'),
  securityGroupIDs: awsIDs('sg').describe('A selector by tag must resolve to these alone.'),
  instanceProfiles: z
    .array(template('-A-Za-z0-9+=,.@_'))
    .min(1)
    .max(10)
    .optional()
    .describe('By name, with the variables of roleARN. A node class may then not give a role.'),
  publicIPs: z.boolean().optional().describe('False refuses public addresses.'),
  maxVolumeSize: ByteSize.optional().describe('Of each disk that a machine is launched with.'),
});
export type AwsAllow = z.infer<typeof AwsAllow>;

const GUID = '[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}';
const Guid = z.string().regex(new RegExp(`^${GUID}$`));
const AZURE_NAME = '-A-Za-z0-9_.';

/** The ARM id of a resource, whose group and names are each a `word`. */
function armID(word: string, service: string, ...types: string[]): z.ZodString {
  const path = types.map((type) => `/${type}/${word}`).join('');
  const pattern = `^/subscriptions/${GUID}/resource[Gg]roups/${word}/providers/Microsoft\\.${service}${path}$`;
  return z.string().max(1024).regex(new RegExp(pattern));
}

export const AzureSettings = z.object({
  tenantID: Guid.optional().describe('The Entra tenant of the identity.'),
  clientID: Guid.optional().describe('The identity that Karpenter and the operator use for the cluster.'),
  subscriptionID: Guid.optional().describe('Where the VMs run.'),
  location: z
    .string()
    .regex(/^[a-z0-9]{1,64}$/)
    .optional()
    .describe('Their region, such as westeurope.'),
  nodeResourceGroup: template(AZURE_NAME)
    .optional()
    .describe('Their resource group: one for each cluster. May use ${infraID}, ${name} and ${namespace}.'),
  subnetID: armID(templateWord(AZURE_NAME), 'Network', 'virtualNetworks', 'subnets')
    .optional()
    .describe('The ARM id of their subnet, unless a node class names another. May use the same variables.'),
  sshPublicKey: z
    .string()
    .max(4096)
    .regex(/^ssh-(rsa|ed25519) [A-Za-z0-9+/=]+( [ -~]*)?$/)
    .optional()
    .describe('For their admin user. Karpenter does not start without one.'),
  nodeIdentities: z
    .array(armID(`[${AZURE_NAME}]+`, 'ManagedIdentity', 'userAssignedIdentities'))
    .min(1)
    .max(10)
    .optional()
    .describe(
      'The ARM ids of managed identities to give them. The only one of these settings that is optional.',
    ),
});

const MachineConfigs = z.array(z.object({ name: ObjectName })).max(9);

const NodeSettings = z.object({
  release: ImageReference.optional().describe(
    "HyperShift only: pins nodes to a release image, or to a version in the cluster's history. Default: the newest completed.",
  ),
  config: MachineConfigs.optional().describe(
    "HyperShift only: ConfigMaps with extra machine config, in the hosted cluster's namespace.",
  ),
  profiles: z
    .record(z.string(), z.object({ config: MachineConfigs }))
    .optional()
    .describe('HyperShift only: more machine config, by a name that a node class can choose it with.'),
  maintenanceWindows: z
    .array(Window)
    .max(20)
    .optional()
    .describe("Outside these, only a tenant's own changes replace nodes. Default: any time."),
});

const KarpenterSettings = z.object({
  image: ImageReference.optional().describe(
    "Karpenter's image. Default: the version that the built-in CRDs are for. The unbounded provider has none.",
  ),
  sidecarImage: ImageReference.optional().describe(
    "The image of Azure's bootstrap server. Default: the operator's own, from AUTOPROVISION_IMAGE.",
  ),
  crdsFrom: ObjectName.optional().describe(
    "A ConfigMap in the operator's namespace with the CRDs for that image, installed instead of the built-in ones.",
  ),
  replicas: z.int().min(1).max(5).optional().describe('Default: 1, and 2 for the unbounded provider.'),
  resources: z
    .object({ requests: Quantities.optional(), limits: Quantities.optional() })
    .optional()
    .describe("Of Karpenter's container."),
  env: z
    .array(z.object({ name: z.string().regex(/^[A-Za-z_][A-Za-z0-9_]*$/), value: z.string().max(4096) }))
    .max(50)
    .optional()
    .describe('Extra environment. It cannot replace the identity of the cluster or its credentials.'),
  trustedCA: ObjectName.optional().describe(
    "A ConfigMap in the operator's namespace whose ca-bundle.crt Karpenter also trusts.",
  ),
  logLevel: z.enum(['debug', 'info', 'error']).optional().describe('Default: info.'),
  featureGates: Switches.optional().describe("Karpenter's own feature gates."),
});

// These two are for policies only: a template can read Secrets, and the operator calls the store's address.
const ClusterApiSettings = z.object({
  template: z
    .string()
    .max(253)
    // eslint-disable-next-line no-restricted-syntax -- The alternatives begin with different characters.
    .regex(/^([-.a-z0-9]|\$\{name\})+$/)
    .optional()
    .describe("A KubeadmConfigTemplate in the Cluster's namespace. May use ${name}."),
  version: z
    .string()
    .regex(/^v[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}$/)
    .optional()
    .describe(
      "The Kubernetes version of the nodes' images. Default: that of the API server when the gate went on; on Azure, of the moment.",
    ),
});

const PayloadStoreSettings = z.object({
  url: z
    .string()
    .max(512)
    .regex(/^(https:\/\/[-.a-z0-9]+|http:\/\/127\.0\.0\.1)(:[0-9]{1,5})?(\/[a-z0-9][-.a-z0-9]*)?\/?$/)
    .describe('An S3-compatible bucket: https://bucket.host, or https://host/bucket.'),
  region: z
    .string()
    .regex(/^[-a-z0-9]{1,32}$/)
    .optional()
    .describe('The region that requests are signed for. Default: us-east-1.'),
  secret: ObjectName.describe("A Secret in the operator's namespace, with accessKeyID and secretAccessKey."),
});

const NodePoolSetting = z.object({
  name: ObjectName.max(63).describe("The NodePool's name."),
  spec: z.looseObject({}).optional().describe("The spec of Karpenter's NodePool."),
});
export type NodePoolSetting = z.infer<typeof NodePoolSetting>;

export const TokenIssuer = z.enum(['Guest', 'Management']);
export type TokenIssuer = z.infer<typeof TokenIssuer>;

/** What both a policy and an override may say. */
export const OverrideSpec = z.object({
  featureGates: Switches.optional().describe(
    'Gate values, such as Autoprovision: true. Leave out for no opinion.',
  ),
  suspend: z
    .boolean()
    .optional()
    .describe('The kill switch. True anywhere stops Karpenter, and neither drains nor removes anything.'),
  whenDisabled: z
    .enum(['Retain', 'Drain'])
    .optional()
    .describe('What happens to nodes when a policy or override sets the gate to false. Default: Retain.'),
  aws: AwsSettings.optional().describe('Settings of the aws provider.'),
  azure: AzureSettings.optional().describe('Settings of the azure provider.'),
  nodes: NodeSettings.optional().describe('What the nodes run, and when they are replaced.'),
  limits: Limits.optional().describe(
    "On all of Karpenter's machines together. An override can only lower one.",
  ),
  hibernate: z.boolean().optional().describe("True drains all of Karpenter's nodes, and launches none."),
  schedules: z
    .array(Schedule)
    .max(20)
    .optional()
    .describe('While one is in force, its limits or its hibernate apply too.'),
});
export type OverrideSpec = z.infer<typeof OverrideSpec>;

/** What a cluster is run with, once policies and its override are merged. */
export const Settings = OverrideSpec.omit({ featureGates: true, suspend: true }).extend({
  provider: z
    .string()
    .max(63)
    .optional()
    .describe("aws, azure or unbounded. Default: from the cluster's platform."),
  aws: AwsSettings.extend({ allow: AwsAllow.optional().describe('What a tenant may launch.') })
    .optional()
    .describe('Settings of the aws provider.'),
  tokenIssuer: TokenIssuer.optional().describe(
    "Whose tokens the cloud trusts. With Management, a guest's admin holds no cloud credential. Default: Guest.",
  ),
  nodePools: z
    .array(NodePoolSetting)
    .max(20)
    .optional()
    .describe('Karpenter NodePools to keep in the guest.'),
  karpenter: KarpenterSettings.optional().describe('What runs on the management cluster.'),
  clusterAPI: ClusterApiSettings.optional().describe('Settings of the cluster-api platform.'),
  payloadStore: PayloadStoreSettings.optional().describe("Holds userdata that is above the cloud's limit."),
});
export type Settings = z.infer<typeof Settings>;

export function issuerOf({ tokenIssuer }: Settings): TokenIssuer {
  return tokenIssuer ?? 'Guest';
}
