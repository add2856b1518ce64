// The policy that `iam` prints, judged by a real IAM evaluator.
import { expect, test } from 'vitest';
import { accessPolicies } from '../../src/providers/aws/iam/policies.ts';
import { hostedCluster } from '../support/hosted-cluster.ts';
import { iamEvaluator } from '../support/iam-evaluator.ts';

const allows = await iamEvaluator();
const ACCOUNT = '111122223333';
const REGION = 'eu-west-1';
const KEY = `arn:aws:kms:${REGION}:${ACCOUNT}:key/11111111-2222-3333-4444-555555555555`;
const CLUSTER_NAME = 'eks:eks-cluster-name';

const ec2 = (type, { region = REGION, account = ACCOUNT } = {}) =>
  `arn:aws:ec2:${region}:${account}:${type}/x-1`;
const role = (name) => `arn:aws:iam::${ACCOUNT}:role/${name}`;
const queue = (name) => `arn:aws:sqs:${REGION}:${ACCOUNT}:${name}`;
const PROFILE = `arn:aws:iam::${ACCOUNT}:instance-profile/karpenter/${REGION}/demo-x1/uid/demo-x1_1`;

const tagsOf = (cluster) => ({
  [`kubernetes.io/cluster/${cluster}`]: 'owned',
  [CLUSTER_NAME]: cluster,
  'karpenter.k8s.aws/ec2nodeclass': 'default',
  'karpenter.sh/nodepool': 'default',
});
const OURS = tagsOf('demo-x1');
const NEIGHBOURS = tagsOf('other-x2');
const IN_NEIGHBOURS_NAME = { ...OURS, [CLUSTER_NAME]: 'other-x2' };

const prefixed = (prefix, tags) =>
  Object.fromEntries(Object.entries(tags).map(([key, value]) => [`${prefix}/${key}`, value]));
const having = (tags) => prefixed('aws:ResourceTag', tags);
const setting = (tags) => ({ ...prefixed('aws:RequestTag', tags), 'aws:TagKeys': Object.keys(tags) });
const atCreation = (action, tags) => ({ ...setting(tags), 'ec2:CreateAction': action });
const TO_EC2 = { 'iam:PassedToService': 'ec2.amazonaws.com' };
const VIA_EC2 = { 'kms:ViaService': `ec2.${REGION}.amazonaws.com` };

const vpc = (id) => `arn:aws:ec2:${REGION}:999999999999:vpc/${id}`;
/** What EC2 tells IAM of a launch that breaks no rule. The evaluator keeps the keys that each resource has. */
const USUAL_LAUNCH = {
  'ec2:Vpc': vpc('vpc-1'),
  'ec2:MetadataHttpTokens': 'required',
  'ec2:Owner': '531415883065',
  'ec2:Public': 'true',
  'ec2:ImageID': 'ami-1',
  'ec2:InstanceType': 'm6i.xlarge',
  'ec2:InstanceMarketType': 'on-demand',
  'ec2:SubnetID': 'subnet-1',
  'ec2:SecurityGroupID': 'sg-1',
  'ec2:InstanceProfile': `arn:aws:iam::${ACCOUNT}:instance-profile/demo-x1-worker`,
  'ec2:AssociatePublicIpAddress': 'false',
  'ec2:VolumeSize': '500',
};
const RULES = {
  aws: {
    allow: {
      instanceTypes: ['m*', 'c6i.large'],
      capacityTypes: ['on-demand'],
      subnetIDs: ['subnet-1'],
      securityGroupIDs: ['sg-1'],
      instanceProfiles: ['${infraID}-worker'],
      publicIPs: false,
      maxVolumeSize: '500Gi',
    },
  },
};
const launch = (type, keys = {}) => [
  'ec2:RunInstances',
  ec2(type, ['image', 'snapshot'].includes(type) ? { account: '' } : {}),
  { ...setting(OURS), ...keys },
];
const PRIVATE = { 'ec2:Public': 'false', 'ec2:Owner': ACCOUNT };
const BREAKING_RULES = [
  launch('instance', { 'ec2:InstanceType': 'p5.48xlarge' }),
  launch('instance', { 'ec2:InstanceMarketType': 'spot' }),
  launch('instance', { 'ec2:InstanceProfile': `arn:aws:iam::${ACCOUNT}:instance-profile/admin` }),
  launch('subnet', { 'ec2:SubnetID': 'subnet-2' }),
  launch('security-group', { 'ec2:SecurityGroupID': 'sg-2' }),
  launch('network-interface', { 'ec2:AssociatePublicIpAddress': 'true' }),
  launch('volume', { 'ec2:VolumeSize': '16000' }),
];

/** Each call that creates something, with each kind of resource that it creates. */
const CREATIONS = [
  ...['fleet', 'instance', 'volume'].map((type) => ['CreateFleet', type]),
  ...['instance', 'volume', 'network-interface', 'spot-instances-request'].map((type) => [
    'RunInstances',
    type,
  ]),
  ['CreateLaunchTemplate', 'launch-template'],
];
const creations = (tags) => [
  ...CREATIONS.map(([action, type]) => [`ec2:${action}`, ec2(type), setting(tags)]),
  ...CREATIONS.map(([action, type]) => ['ec2:CreateTags', ec2(type), atCreation(action, tags)]),
  ['iam:CreateInstanceProfile', PROFILE, setting(tags)],
];
const changes = (tags) => [
  ['ec2:RunInstances', ec2('launch-template'), having(tags)],
  ['ec2:CreateFleet', ec2('launch-template'), having(tags)],
  ['ec2:TerminateInstances', ec2('instance'), having(tags)],
  ['ec2:DeleteLaunchTemplate', ec2('launch-template'), having(tags)],
  [
    'ec2:CreateTags',
    ec2('instance'),
    { ...having(tags), ...setting({ Name: 'a', 'karpenter.sh/nodeclaim': 'a' }) },
  ],
  ['ec2:CreateTags', ec2('instance'), { ...having(tags), ...setting({ [CLUSTER_NAME]: 'demo-x1' }) }],
  ['ec2:CreateTags', ec2('instance'), { ...having(tags), ...setting({ billing: 'a' }) }],
  ['iam:TagInstanceProfile', PROFILE, { ...having(tags), ...setting(OURS) }],
  ...['AddRoleTo', 'RemoveRoleFrom', 'Delete'].map((verb) => [
    `iam:${verb}InstanceProfile`,
    PROFILE,
    having(tags),
  ]),
];
const READS = [
  ...[
    'CapacityReservations',
    'DhcpOptions',
    'Images',
    'Instances',
    'InstanceStatus',
    'InstanceTypeOfferings',
  ],
  ...[
    'InstanceTypes',
    'LaunchTemplates',
    'PlacementGroups',
    'SecurityGroups',
    'SpotPriceHistory',
    'Subnets',
    'Vpcs',
  ],
].map((kind) => `ec2:Describe${kind}`);
const KEY_USES = [
  ...['CreateGrant', 'Decrypt', 'DescribeKey'],
  ...['GenerateDataKeyWithoutPlaintext', 'ReEncryptFrom', 'ReEncryptTo'],
].map((action) => `kms:${action}`);

/** Resolves to those of the calls that the printed policy judges otherwise than `expected`. */
async function misjudged(expected, calls, { aws = {}, ...request } = {}) {
  const settings = { aws: { interruptionQueue: '${infraID}', ...aws } };
  const printed = accessPolicies(hostedCluster(), settings, {
    trusted: [{ subject: 'karpenter', audience: 'openshift' }],
    vpc: 'vpc-1',
    workerRoles: [],
    ...request,
  });
  const wrong = [];
  for (const [action, resource, keys] of calls) {
    const context = { 'aws:RequestedRegion': REGION, ...USUAL_LAUNCH, ...keys };
    const allowed = await allows(printed.permissionPolicy, {
      principal: printed.role,
      action,
      resource,
      context,
    });
    if (allowed !== expected) wrong.push(`${action} on ${resource}`);
  }
  return wrong;
}

test.each([
  ["create resources with the cluster's tags", creations(OURS)],
  ['use, tag and remove them', changes(OURS)],
  [
    'launch into its network, which may be a shared VPC',
    ['ec2:RunInstances', 'ec2:CreateFleet'].flatMap((action) => [
      [action, ec2('image', { account: '' })],
      [action, ec2('subnet')],
      [action, ec2('subnet', { account: '999999999999' })],
      [action, ec2('placement-group')],
    ]),
  ],
  [
    'use its security groups and its snapshots',
    [ec2('security-group'), ec2('snapshot', { account: '' })].map((arn) => [
      'ec2:RunInstances',
      arn,
      having(OURS),
    ]),
  ],
  [
    'launch within its rules, and read the sizes of its volumes',
    [
      ...['instance', 'subnet', 'security-group', 'network-interface', 'volume', 'image'].map((type) =>
        launch(type),
      ),
      ...creations(OURS),
      ['ec2:DescribeVolumes', '*'],
    ],
    RULES,
  ],
  ['launch anything where it has no rules', BREAKING_RULES],
  [
    'boot a private image that is its own, is named, or is sold by AWS',
    [having(OURS), { 'ec2:ImageID': 'ami-2' }, { 'ec2:Owner': 'aws-marketplace' }].map((keys) =>
      launch('image', { ...PRIVATE, ...keys }),
    ),
    { images: ['ami-2'] },
  ],
  ['read', [...READS, 'pricing:GetProducts', 'iam:ListInstanceProfiles'].map((action) => [action, '*'])],
  [
    'read its queue',
    ['ReceiveMessage', 'DeleteMessage', 'GetQueueUrl'].map((verb) => [`sqs:${verb}`, queue('demo-x1')]),
  ],
  ["pass HyperShift's worker role", [['iam:PassRole', role('demo-x1-worker-role'), TO_EC2]]],
  ["pass ROSA's worker role", [['iam:PassRole', role('demo-x1-worker-ROSA-Worker-Role'), TO_EC2]]],
  [
    "pass a ROSA worker role that has its profile's name",
    [['iam:PassRole', role('acme-HCP-ROSA-Worker-Role'), TO_EC2]],
    { aws: { instanceProfile: 'acme-HCP-ROSA-Worker-Role' } },
  ],
  ['have EC2 use the named key', KEY_USES.map((action) => [action, KEY, VIA_EC2]), { kmsKeys: [KEY] }],
])('the role may %s', async (_what, calls, request) => {
  expect(await misjudged(true, calls, request)).toEqual([]);
});

test.each([
  ["create resources with a neighbour's tags", creations(NEIGHBOURS)],
  ["create resources that a neighbour's Karpenter would take for its own", creations(IN_NEIGHBOURS_NAME)],
  ['break a rule of aws.allow', BREAKING_RULES, RULES],
  [
    'launch into another VPC',
    ['subnet', 'security-group'].map((type) => launch(type, { 'ec2:Vpc': vpc('vpc-2') })),
  ],
  ['launch a machine that answers IMDSv1', [launch('instance', { 'ec2:MetadataHttpTokens': 'optional' })]],
  [
    "read a neighbour's image or snapshot",
    ['image', 'snapshot'].flatMap((type) => [
      launch(type, PRIVATE),
      launch(type, { ...PRIVATE, ...having(NEIGHBOURS) }),
    ]),
    { images: ['ami-2'] },
  ],
  ['create resources without tags', creations({})],
  [
    "give its resources a neighbour's name later",
    [
      ['ec2:CreateTags', ec2('instance'), { ...having(OURS), ...setting({ [CLUSTER_NAME]: 'other-x2' }) }],
      ['iam:TagInstanceProfile', PROFILE, { ...having(OURS), ...setting({ [CLUSTER_NAME]: 'other-x2' }) }],
    ],
  ],
  ["use, tag or remove a neighbour's resources", changes(NEIGHBOURS)],
  [
    "give its machine a neighbour's cluster tag later",
    [
      [
        'ec2:CreateTags',
        ec2('instance'),
        { ...having(OURS), ...setting({ 'kubernetes.io/cluster/other-x2': 'owned' }) },
      ],
    ],
  ],
  [
    "take over a neighbour's machine",
    [['ec2:CreateTags', ec2('instance'), { ...having(NEIGHBOURS), ...setting(OURS) }]],
  ],
  [
    'end a machine of an ordinary NodePool',
    [['ec2:TerminateInstances', ec2('instance'), having({ 'kubernetes.io/cluster/demo-x1': 'owned' })]],
  ],
  [
    'work in another region',
    [
      ['ec2:RunInstances', ec2('instance', { region: 'us-east-1' }), setting(OURS)],
      ...READS.map((action) => [action, '*', { 'aws:RequestedRegion': 'us-east-1' }]),
    ],
  ],
  ["read a neighbour's queue", [['sqs:ReceiveMessage', queue('other-x2')]]],
  [
    'pass another role, or pass its own to another service',
    [
      ['iam:PassRole', role('other-x2-worker-role'), TO_EC2],
      ['iam:PassRole', role('demo-x1-worker-role'), { 'iam:PassedToService': 'lambda.amazonaws.com' }],
    ],
  ],
  [
    'pass a guessed role once one is named',
    [['iam:PassRole', role('demo-x1-worker-role'), TO_EC2]],
    { workerRoles: ['nodes'] },
  ],
  ['use a key unless one is named', KEY_USES.map((action) => [action, KEY, VIA_EC2])],
  [
    'use the named key directly, or another key',
    KEY_USES.flatMap((action) => [
      [action, KEY],
      [action, KEY.replace('key/1', 'key/9'), VIA_EC2],
    ]),
    { kmsKeys: [KEY] },
  ],
])('the role may not %s', async (_what, calls, request) => {
  expect(await misjudged(false, calls, request)).toEqual([]);
});
