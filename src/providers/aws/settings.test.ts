import { expect, test } from 'vitest';
import { hostedCluster } from '../../../test/support/hosted-cluster.ts';
import { completeSettings } from './settings.ts';

const role = (path) => `arn:aws:iam::111122223333:role/${path}`;
const complete = (cluster, aws) =>
  completeSettings(hostedCluster(cluster), { aws: { roleARN: role('a'), ...aws } });

test("a role's name may have 64 characters, whatever its path", () => {
  const name = 'n'.repeat(64);
  expect(complete({ name }, { roleARN: role('${name}/b/${name}') }).aws.roleARN).toBe(
    role(`${name}/b/${name}`),
  );
});

test.each([
  [{ infraID: 'a\ncredential_process = b' }, {}, 'infraID is "a\\ncredential_process = b"'],
  [{ infraID: 'a*' }, {}, 'infraID'],
  [{ infraID: '${name}' }, {}, 'infraID'],
  [{ region: 'us-east-1.example.com/' }, {}, 'region'],
  [{ region: 'us-east-1\n' }, {}, 'region'],
  [{ name: 'n'.repeat(55) }, { roleARN: role('${name}-karpenter') }, 'more than 64 characters'],
  [{ name: 'n'.repeat(63) }, { instanceProfile: '${name}${name}-workers' }, 'more than 128 characters'],
  [{ name: 'n'.repeat(63) }, { interruptionQueue: '${name}${name}' }, 'more than 80 characters'],
  [{ name: 'a.b' }, { interruptionQueue: '${name}' }, 'aws.interruptionQueue is "a.b"'],
  [{ aws: undefined }, { roleARN: role('${accountID}') }, 'no value for ${accountID}'],
])('refuses a cluster with %j and settings %j', (cluster, aws, cause) => {
  expect(() => complete(cluster, aws)).toThrow(cause);
});
