import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { GUEST_USERNAME } from '../../../karpenter/rbac.ts';
import { hostedCluster } from '../../../../test/support/hosted-cluster.ts';
import { accessPolicies, MAX_POLICY_CHARACTERS, type Statement } from './policies.ts';

function policies({
  cluster = {},
  facts = {},
  aws = {},
  workerRoles = [] as string[],
  kmsKeys = [] as string[],
} = {}) {
  const base = hostedCluster(cluster);
  const changed = { ...base, aws: base.aws && { ...base.aws, ...facts } };
  const result = accessPolicies(
    changed,
    { aws },
    { trusted: [{ subject: GUEST_USERNAME, audience: 'openshift' }], workerRoles, kmsKeys },
  );
  const statements = (result.permissionPolicy as { Statement: Statement[] }).Statement;
  const allowing = (action: string) => statements.filter(({ Action }) => Action.includes(action));
  return { ...result, statements, allowing, actions: statements.flatMap(({ Action }) => Action) };
}

test("allows each of the operator's own calls", () => {
  const source = ['../sdk.ts', 'calls.ts']
    .map((file) => readFileSync(new URL(file, import.meta.url), 'utf8'))
    .join('');
  const calls = [...source.matchAll(/new (\w+)Command\(|paginate(\w+)\(/g)].map(
    ([, call, paged]) => call ?? paged,
  );
  const { actions, trustPolicy } = policies({ aws: { allow: { maxVolumeSize: '1Ti' } } });
  expect(calls).toContain('TerminateInstances');
  for (const call of calls) expect(JSON.stringify([actions, trustPolicy])).toContain(`:${call}"`);
});

test("changes to what exists need both the cluster's tag and Karpenter's", () => {
  const { allowing } = policies();
  for (const action of ['ec2:TerminateInstances', 'ec2:DeleteLaunchTemplate']) {
    expect(allowing(action).map(({ Condition }) => Condition)).toEqual([
      {
        StringEquals: { 'aws:ResourceTag/kubernetes.io/cluster/demo-x1': 'owned' },
        StringLike: { 'aws:ResourceTag/karpenter.sh/nodepool': '*' },
      },
    ]);
  }
});

test('only reads apply to every resource, and EC2 is confined to the region', () => {
  const grants = policies().statements.filter(({ Effect }) => Effect === 'Allow');
  for (const { Action, Resource, Condition } of grants) {
    expect(Action.join()).not.toContain('*');
    if (Resource.includes('*'))
      expect(Action.filter((action) => !/:(Describe|List|Get)/.test(action))).toEqual([]);
    if (Action[0]?.startsWith('ec2:')) expect(JSON.stringify([Resource, Condition])).toContain('eu-west-1');
  }
});

test("passes only the nodes' role", () => {
  const passed = (workerRoles: string[]) =>
    policies({ workerRoles })
      .allowing('iam:PassRole')
      .flatMap(({ Resource }) => Resource);
  expect(passed([])).toEqual([
    'arn:aws:iam::111122223333:role/demo-x1-worker-role',
    'arn:aws:iam::111122223333:role/demo-x1-worker-ROSA-Worker-Role',
  ]);
  expect(passed(['nodes'])).toEqual(['arn:aws:iam::111122223333:role/nodes']);
});

test('SQS comes with a queue, and Pricing goes in an isolated VPC', () => {
  expect(policies().actions.filter((action) => /^(sqs|pricing)/.test(action))).toEqual([
    'pricing:GetProducts',
  ]);
  const { allowing } = policies({ aws: { interruptionQueue: '${infraID}', isolatedVPC: true } });
  expect(allowing('sqs:ReceiveMessage')).toMatchObject([
    { Resource: ['arn:aws:sqs:eu-west-1:111122223333:demo-x1'] },
  ]);
  expect(allowing('pricing:GetProducts')).toEqual([]);
});

test('fits a managed policy with usual names, and says when long ones need an inline policy', () => {
  const cluster = { infraID: 'a'.repeat(63), region: 'us-gov-west-1' };
  const aws = {
    roleARN: `arn:aws-us-gov:iam::111122223333:role/${'r'.repeat(64)}`,
    interruptionQueue: 'q'.repeat(80),
  };
  const kmsKeys = [`arn:aws-us-gov:kms:us-gov-west-1:111122223333:key/${'0'.repeat(36)}`];
  const usual = policies({
    aws: { interruptionQueue: '${infraID}' },
    facts: { vpcID: 'vpc-0123456789abcdef0' },
  });
  expect(JSON.stringify(usual.permissionPolicy).length).toBeLessThanOrEqual(MAX_POLICY_CHARACTERS);
  expect(usual.notes.join()).not.toContain('inline');
  expect(policies({ cluster, aws, kmsKeys }).notes.join()).toContain('attach it to the role inline');
});

test.each([
  [{ facts: { instanceProfile: '*' } }, 'aws.instanceProfile'],
  [{ facts: { issuerURL: 'https://oidc.example/*' } }, 'issuerURL'],
  [{ facts: { issuerURL: 'https://kubernetes.default.svc' } }, 'issuerURL'],
  [{ cluster: { infraID: 'demo*' } }, 'infraID'],
  [{ workerRoles: ['*'] }, 'worker role'],
  [{ kmsKeys: ['arn:aws:kms:eu-west-1:111122223333:alias/ebs'] }, 'no alias'],
  [{ workerRoles: Array.from({ length: 200 }, (_, index) => `role-${index}`) }, 'IAM allows 10240'],
])('refuses input %#, naming the cause', (input, cause) => {
  expect(() => policies(input)).toThrow(cause);
});

test.each([
  ['eu-west-1', 'aws'],
  ['cn-north-1', 'aws-cn'],
  ['us-gov-west-1', 'aws-us-gov'],
  ['eusc-de-east-1', 'aws-eusc'],
  ['us-iso-east-1', 'aws-iso'],
  ['us-isob-east-1', 'aws-iso-b'],
])('every ARN for %s is in partition %s', (region, partition) => {
  const named = JSON.stringify(policies({ cluster: { region } })).match(/arn:[^:]+/g);
  expect(new Set(named)).toEqual(new Set([`arn:${partition}`]));
});
