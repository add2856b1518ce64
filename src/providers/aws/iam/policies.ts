// The IAM policies of one cluster's role: what Karpenter calls, and what the operator itself calls. Pure.
import type { Settings } from '../../../api/settings.ts';
import type { HostedCluster } from '../../../contracts/cluster.ts';
import type { AccessRequest, CloudAccessPolicies, TrustedToken } from '../../../contracts/provider.ts';
import { NODE_POOL_LABEL } from '../../../karpenter/claims.ts';
import { clusterTag } from '../machine.ts';
import { completeSettings, regionOf, roleOf } from '../settings.ts';
import { guardrails } from './guardrails.ts';

export interface Statement {
  Sid: string;
  Effect: 'Allow' | 'Deny';
  Action: string[];
  Resource: string[];
  Condition?: Record<string, Record<string, string | string[]>> | undefined;
}

export interface Scope {
  partition: string;
  account: string;
  region: string;
  /** The key of the cluster's tag. */
  tag: string;
  infraID: string;
}

/** IAM's limit for a managed policy, not counting white space. */
export const MAX_POLICY_CHARACTERS = 6144;
/** Its limit for the inline policies of a role. */
const MAX_INLINE_CHARACTERS = 10_240;
const VERSION = '2012-10-17';
/** Karpenter finds its machines and launch templates by this tag, and ends those that it does not know. */
const CLUSTER_NAME_TAG = 'eks:eks-cluster-name';
const REQUESTED_NAME = `aws:RequestTag/${CLUSTER_NAME_TAG}`;
const ROSA_WORKER_SUFFIX = '-ROSA-Worker-Role';

// Values come from the cluster's owner, and in a policy * and ? are wildcards and ${ starts a variable.
const ISSUER = /^https:\/\/([-\w.~/]{1,247})$/;
const ROLE = /^(arn:aws[-a-z]*:iam::\d{12}:role\/)?[-\w+=,.@/]{1,576}$/;
const KMS_KEY = /^arn:aws[-a-z]*:kms:[-a-z0-9]+:\d{12}:key\/[-a-z0-9]+$/;

/** Maps the start of a region's name to its partition. Every other region is in `aws`. */
const PARTITIONS = {
  'cn-': 'aws-cn',
  'eu-isoe-': 'aws-iso-e',
  'eusc-': 'aws-eusc',
  'us-gov-': 'aws-us-gov',
  'us-iso-': 'aws-iso',
  'us-isob-': 'aws-iso-b',
  'us-isof-': 'aws-iso-f',
};

const LAUNCH = ['ec2:CreateFleet', 'ec2:RunInstances'];
const CREATE = ['CreateFleet', 'CreateLaunchTemplate', 'RunInstances'];
const CREATED = [
  'fleet',
  'instance',
  'launch-template',
  'network-interface',
  'spot-instances-request',
  'volume',
];
const LAUNCHED_INTO = ['capacity-reservation', 'placement-group', 'security-group', 'subnet'];
const DESCRIBED = [
  'CapacityReservations',
  'DhcpOptions',
  'Images',
  'Instances',
  'InstanceStatus',
  'InstanceTypeOfferings',
  'InstanceTypes',
  'LaunchTemplates',
  'PlacementGroups',
  'SecurityGroups',
  'SpotPriceHistory',
  'Subnets',
  'Vpcs',
];
const KEY_USES = [
  'kms:CreateGrant',
  'kms:Decrypt',
  'kms:DescribeKey',
  'kms:GenerateDataKeyWithoutPlaintext',
  'kms:ReEncryptFrom',
  'kms:ReEncryptTo',
];

export function accessPolicies(
  cluster: HostedCluster,
  given: Settings,
  request: AccessRequest,
): CloudAccessPolicies {
  const region = regionOf(cluster, given);
  const settings = withSuggestions(cluster, given, region);
  const role = roleOf(settings);
  const [, partition = '', , , account = ''] = role.split(':');
  const scope = { partition, account, region, tag: clusterTag(cluster.infraID), infraID: cluster.infraID };
  const usualRoles = usualWorkerRoles(cluster, settings.aws?.instanceProfile ?? '');
  const workerRoles = request.workerRoles.length > 0 ? request.workerRoles : usualRoles;
  const { kmsKeys = [], vpc = cluster.aws?.vpcID } = request;
  const images = [...(given.aws?.imageIDs ?? []), ...(request.images ?? [])];

  const permissionPolicy = {
    Version: VERSION,
    Statement: [
      ...machineStatements(scope),
      ...profileStatements(scope, workerRoles),
      ...keyStatements(scope, kmsKeys),
      ...readStatements(scope, settings),
      ...guardrails(scope, { allow: settings.aws?.allow, vpc, images }),
    ],
  };
  const size = JSON.stringify(permissionPolicy).length;
  if (size > MAX_INLINE_CHARACTERS) {
    throw new Error(`the policy would have ${size} characters, and IAM allows ${MAX_INLINE_CHARACTERS}`);
  }
  const notes = [
    !given.aws?.roleARN && `No policy or override sets aws.roleARN yet; ${role} is a suggestion.`,
    request.workerRoles.length === 0 &&
      `The nodes' role is taken to be ${usualRoles.join(' or ')}; --worker-role names another.`,
    !vpc &&
      "The role may launch into any VPC of the region, since the cluster's is not known; --vpc names it.",
    size > MAX_POLICY_CHARACTERS &&
      'The permission policy is too long for a managed policy: attach it to the role inline.',
    request.trusted.length > 1 &&
      'The trust policy has both issuers. Print it again once the cluster has moved.',
    kmsKeys.length === 0 &&
      "If volumes are encrypted with a customer-managed key, even as the account's default, name it with --kms-key.",
  ];
  const guestIssuer = cluster.aws?.issuerURL ?? given.aws?.issuerURL;
  return {
    role,
    trustPolicy: {
      Version: VERSION,
      Statement: request.trusted.map((token) => trust(scope, token, guestIssuer)),
    },
    permissionPolicy,
    notes: notes.filter((note) => typeof note === 'string'),
  };
}

/** The policies are needed before the role exists, and so perhaps before any setting names it. */
function withSuggestions(cluster: HostedCluster, given: Settings, region: string): Settings {
  return completeSettings(cluster, {
    aws: {
      ...given.aws,
      roleARN: given.aws?.roleARN ?? (cluster.aws?.accountID && suggestedRole(region)),
      instanceProfile: given.aws?.instanceProfile ?? cluster.aws?.instanceProfile ?? '${infraID}-worker',
    },
  });
}

/** An instance profile does not tell its role's name. These are the names that HyperShift's and ROSA's tools give. */
function usualWorkerRoles({ platform }: HostedCluster, profile: string): string[] {
  if (profile.endsWith(ROSA_WORKER_SUFFIX)) return [profile];
  return platform === 'hypershift' ? [`${profile}-role`, profile + ROSA_WORKER_SUFFIX] : [`${profile}-role`];
}

function suggestedRole(region: string): string {
  const partition = Object.entries(PARTITIONS).find(([prefix]) => region.startsWith(prefix))?.[1] ?? 'aws';
  return `arn:${partition}:iam::\${accountID}:role/\${infraID}-karpenter`;
}

function trust({ partition, account }: Scope, token: TrustedToken, guestIssuer: string | undefined): object {
  const issuerURL = token.issuerURL ?? guestIssuer ?? '';
  const issuer = ISSUER.exec(issuerURL)?.[1];
  if (!issuer || issuer.startsWith('kubernetes.default.svc')) {
    const whose = token.issuerURL ? "the management cluster's issuer" : "the cluster's issuerURL";
    throw new Error(`${whose} is ${JSON.stringify(issuerURL)}, which IAM cannot trust`);
  }
  return {
    Effect: 'Allow',
    Principal: { Federated: `arn:${partition}:iam::${account}:oidc-provider/${issuer}` },
    Action: 'sts:AssumeRoleWithWebIdentity',
    Condition: { StringEquals: { [`${issuer}:aud`]: token.audience, [`${issuer}:sub`]: token.subject } },
  };
}

function machineStatements({ partition, account, region, tag, infraID }: Scope): Statement[] {
  const arns = (owner: string, types: string[]): string[] =>
    types.map((type) => `arn:${partition}:ec2:${region}:${owner}:${type}/*`);
  // Machines of ordinary NodePools carry the cluster's tag too, but not Karpenter's.
  const ours = (of: 'Request' | 'Resource', equals = {}): Statement['Condition'] => ({
    StringEquals: { [`aws:${of}Tag/${tag}`]: 'owned', ...equals },
    StringLike: { [`aws:${of}Tag/${NODE_POOL_LABEL}`]: '*' },
  });
  const createActions = CREATE.map((action) => `ec2:${action}`);
  // Karpenter names a machine after its launch, and the operator keeps the cluster's tags current on it.
  const ownershipTags = ['kubernetes.io/cluster/*', NODE_POOL_LABEL];
  const inOwnName = { [REQUESTED_NAME]: infraID };
  return [
    // A shared VPC's subnets belong to another account.
    allow('LaunchInto', LAUNCH, [...arns('', ['image', 'snapshot']), ...arns('*', LAUNCHED_INTO)]),
    allow('LaunchFromOwnTemplates', LAUNCH, arns(account, ['launch-template']), ours('Resource')),
    allow('CreateTagged', createActions, arns(account, CREATED), ours('Request', inOwnName)),
    allow(
      'TagAtCreation',
      ['ec2:CreateTags'],
      // The creating call is itself limited to the kinds above.
      [`arn:${partition}:ec2:${region}:${account}:*`],
      ours('Request', { ...inOwnName, 'ec2:CreateAction': CREATE }),
    ),
    allow('TagOwnMachines', ['ec2:CreateTags'], arns(account, ['instance']), {
      ...ours('Resource'),
      StringEqualsIfExists: inOwnName,
      'ForAllValues:StringNotLike': { 'aws:TagKeys': ownershipTags },
    }),
    allow(
      'RemoveOwn',
      ['ec2:DeleteLaunchTemplate', 'ec2:TerminateInstances'],
      arns(account, ['instance', 'launch-template']),
      ours('Resource'),
    ),
  ];
}

/** Karpenter makes an instance profile for a class that gives `role`. */
function profileStatements({ partition, account, tag, infraID }: Scope, workerRoles: string[]): Statement[] {
  const iam = `arn:${partition}:iam::${account}`;
  const roles = workerRoles.map((role) => {
    if (!ROLE.test(role))
      throw new Error(`the worker role ${JSON.stringify(role)} is not a role's name or ARN`);
    return role.startsWith('arn:') ? role : `${iam}:role/${role}`;
  });
  const profiles = [`${iam}:instance-profile/*`];
  const changes = ['AddRoleTo', 'Delete', 'RemoveRoleFrom', 'Tag'].map(
    (verb) => `iam:${verb}InstanceProfile`,
  );
  return [
    allow('PassWorkerRole', ['iam:PassRole'], roles, {
      StringEquals: { 'iam:PassedToService': ['ec2.amazonaws.com', 'ec2.amazonaws.com.cn'] },
    }),
    allow('CreateTaggedProfiles', ['iam:CreateInstanceProfile'], profiles, {
      StringEquals: { [`aws:RequestTag/${tag}`]: 'owned', [REQUESTED_NAME]: infraID },
    }),
    allow('ChangeOwnProfiles', changes, profiles, {
      StringEquals: { [`aws:ResourceTag/${tag}`]: 'owned' },
      StringEqualsIfExists: { [REQUESTED_NAME]: infraID },
    }),
    allow('ReadProfiles', ['iam:GetInstanceProfile'], profiles),
  ];
}

/** EC2 encrypts a volume with the rights of whoever launches the machine. Without them, the machine ends at once. */
function keyStatements({ region }: Scope, keys: string[]): Statement[] {
  const odd = keys.find((key) => !KMS_KEY.test(key));
  if (odd !== undefined) {
    throw new Error(`the KMS key ${JSON.stringify(odd)} is not a key's ARN; IAM takes no alias or bare id`);
  }
  const throughEc2 = { StringEquals: { 'kms:ViaService': `ec2.${region}.amazonaws.com` } };
  return keys.length > 0 ? [allow('EncryptVolumes', KEY_USES, keys, throughEc2)] : [];
}

function readStatements({ partition, account, region }: Scope, { aws = {} }: Settings): Statement[] {
  const kinds = aws.allow?.maxVolumeSize ? [...DESCRIBED, 'Volumes'] : DESCRIBED;
  const describeActions = kinds.map((kind) => `ec2:Describe${kind}`);
  const statements = [
    // EC2 has no way to limit these by tag.
    allow('DescribeInRegion', describeActions, ['*'], { StringEquals: { 'aws:RequestedRegion': region } }),
    allow(
      'ReadPublicParameters',
      ['ssm:GetParameter'],
      [`arn:${partition}:ssm:${region}::parameter/aws/service/*`],
    ),
  ];
  if (!aws.isolatedVPC)
    statements.push(allow('ReadGlobal', ['iam:ListInstanceProfiles', 'pricing:GetProducts'], ['*']));
  if (aws.interruptionQueue) {
    const queue = `arn:${partition}:sqs:${region}:${account}:${aws.interruptionQueue}`;
    statements.push(
      allow('ReadInterruptions', ['sqs:DeleteMessage', 'sqs:GetQueueUrl', 'sqs:ReceiveMessage'], [queue]),
    );
  }
  return statements;
}

function allow(
  Sid: string,
  Action: string[],
  Resource: string[],
  Condition?: Statement['Condition'],
): Statement {
  return { Sid, Effect: 'Allow', Action, Resource, Condition };
}
