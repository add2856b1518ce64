// The real AWS SDK, against the stand-in for EC2, IAM and STS.
import { generateKeyPairSync, randomBytes, randomUUID } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { SignJWT } from 'jose';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { ConditionError } from '../../src/contracts/condition-error.ts';
import { GUEST_USERNAME } from '../../src/karpenter/rbac.ts';
import { Ec2Cloud, LIST_RATE, SharedSdk } from '../../src/providers/aws/cloud.ts';
import { closeServer, listenOnLoopback } from '../../src/sandbox/servers/loopback.ts';
import { Cloud, THROTTLED } from '../../src/sandbox/stand-ins/aws/cloud.ts';
import { identityOf } from '../../src/sandbox/stand-ins/aws/instances.ts';
import { profileARN } from '../../src/sandbox/stand-ins/aws/profiles.ts';
import { systemClock } from '../../src/util/clock.ts';

const { privateKey, publicKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
const issuer = { url: 'https://issuer.example', key: publicKey };
const roleARN = 'arn:aws:iam::111122223333:role/demo';
const tags = { 'kubernetes.io/cluster/demo': 'owned', 'karpenter.sh/nodepool': 'default' };
const SIGN_IN = 'AssumeRoleWithWebIdentity';

async function connected({ count = 0, expiresIn = '1h', ...given } = {}) {
  const target = { region: 'us-east-1', infraID: 'demo', roleARN, ...given };
  const aws = await Cloud.start();
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  onTestFinished(() => {
    stop.abort();
    aws.close();
    vi.unstubAllEnvs();
  });
  const nowhere = `/nonexistent/${randomUUID()}`;
  const env = { AWS_ENDPOINT_URL: aws.url, AWS_EC2_METADATA_DISABLED: 'true', AWS_CONFIG_FILE: nowhere };
  for (const [name, value] of Object.entries({ ...env, no_proxy: '127.0.0.1' })) vi.stubEnv(name, value);
  aws.iam.trust(target.roleARN, issuer);
  const token = await new SignJWT({ iss: issuer.url, sub: GUEST_USERNAME, aud: 'openshift' })
    .setProtectedHeader({ alg: 'ES256' })
    .setExpirationTime(expiresIn)
    .sign(privateKey);
  const instances = Array.from({ length: count }, () => aws.launch({ tags }));
  const scope = { clock: systemClock, token: () => token, onHealth: vi.fn(), signal: stop.signal };
  return {
    aws,
    instances,
    token,
    cloud: new Ec2Cloud(target, scope, new SharedSdk()),
  };
}

const running = (instances) => instances.filter(({ state }) => state === 'running');

test('reads past empty pages, and asks for no more ids than a filter takes', async () => {
  const { aws, cloud, instances } = await connected({ count: 205 });
  Object.assign(aws, { pageSize: 90, emptyPages: true });
  expect(await cloud.listOwned()).toHaveLength(205);
  expect(await cloud.describe([...instances.map(({ id }) => id), 'i-00000000'])).toHaveLength(205);
});

test('a protected instance and a vanished one save no other, and cost few calls', async () => {
  const { aws, cloud, instances } = await connected({ count: 250 });
  const machines = await cloud.listOwned();
  instances[17].terminationProtected = true;
  aws.instances.delete(instances[230].id);
  await expect(cloud.terminate(machines)).rejects.toThrow(/OperationNotPermitted|NotFound/);
  expect(running(instances)).toEqual([instances[17], instances[230]]);
  expect(aws.callCount('TerminateInstances')).toBeLessThanOrEqual(30);
});

test('throttling brings neither a call for each instance nor a new session', async () => {
  const { aws, cloud } = await connected({ count: 50 });
  const machines = await cloud.listOwned();
  aws.fail('TerminateInstances', THROTTLED);
  aws.fail('DescribeInstances', THROTTLED);
  const refusals = await Promise.all(
    [cloud.terminate(machines), cloud.probe()].map((call) => call.catch(String)),
  );
  for (const refusal of refusals) expect(refusal).toContain('RequestLimitExceeded');
  aws.recover();
  await cloud.probe();
  // The SDK tries three times.
  expect([aws.callCount('TerminateInstances'), aws.callCount(SIGN_IN)]).toEqual([3, 1]);
});

test('a revoked session is replaced', async () => {
  const { aws, cloud } = await connected();
  await cloud.probe();
  aws.iam.deleteRole(roleARN);
  await expect(cloud.probe()).rejects.toThrow('AuthFailure');
  aws.iam.trust(roleARN, issuer);
  await cloud.probe();
  expect([aws.callCount(SIGN_IN), cloud.failure]).toEqual([2, undefined]);
});

test('an expired web identity token is reported in the same words each time', async () => {
  const { cloud } = await connected({ expiresIn: '-1h' });
  const first = await cloud.probe().catch(String);
  await sleep(1000);
  expect(first).toContain('ExpiredTokenException');
  expect(await cloud.probe().catch(String)).toBe(first);
});

test('a refusal that quotes a credential does not repeat it', async () => {
  const { aws, cloud, token } = await connected();
  aws.fail(SIGN_IN, { message: `got ${token}`, times: 1 });
  const fromSts = await cloud.probe().catch(String);
  const issued = vi.spyOn(aws.iam, 'assumeRole');
  await cloud.probe();
  const { sessionToken } = await issued.mock.results[0].value;
  aws.fail('DescribeInstances', { message: `got ${sessionToken}` });
  const refusals = `${fromSts} ${await cloud.probe().catch(String)}`;
  expect(refusals.match(/: got /g)).toHaveLength(2);
  for (const secret of [token, sessionToken]) expect(refusals).not.toContain(secret);
});

test('lists beyond the allowance wait their turn', async () => {
  const { cloud } = await connected();
  await cloud.probe();
  const startedAt = performance.now();
  await Promise.all(Array.from({ length: LIST_RATE.burst + 2 }, () => cloud.listOwned()));
  expect(performance.now() - startedAt).toBeGreaterThan(2000 / LIST_RATE.perSecond - 50);
});

test("the proxy is chosen by each service's own endpoint", async () => {
  const { aws, cloud } = await connected();
  const tunnels = [];
  const proxy = createServer().on('connect', ({ url }, socket) => {
    tunnels.push(url);
    socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  onTestFinished(() => closeServer(proxy));
  const address = await listenOnLoopback(proxy);
  // The proxy refuses the tunnel, so nothing is ever dialled at this endpoint.
  vi.stubEnv('AWS_ENDPOINT_URL_EC2', `https://${address}`);
  vi.stubEnv('https_proxy', `http://${address}`);
  vi.stubEnv('no_proxy', new URL(aws.url).host);
  await Promise.all([once(proxy, 'connect'), expect(cloud.probe()).rejects.toThrow('ec2:DescribeInstances')]);
  expect([aws.callCount(SIGN_IN), tunnels[0]]).toEqual([1, address]);
});

describe('leftovers', () => {
  const account = '111122223333';
  const classTags = (infraID: string) => ({
    [`kubernetes.io/cluster/${infraID}`]: 'owned',
    'eks:eks-cluster-name': infraID,
    'karpenter.k8s.aws/ec2nodeclass': 'default',
  });
  let serial = 0;

  /** As Karpenter creates it. The template that validates a class names no NodePool. */
  function addTemplate(aws, { infraID = 'demo', ...fields } = {}) {
    const template = {
      id: `lt-0${randomBytes(8).toString('hex')}`,
      name: `karpenter.k8s.aws/${serial++}`,
      account,
      region: 'us-east-1',
      tags: { ...classTags(infraID), 'karpenter.sh/nodepool': '' },
      ...fields,
    };
    aws.launchTemplates.add(template);
    return template;
  }

  function addProfile(aws, { infraID = 'demo', region = 'us-east-1', ...fields } = {}) {
    const path = `/karpenter/${region}/${infraID}/${randomUUID()}/`;
    const profile = {
      name: `${infraID}_${serial++}`,
      account,
      path,
      role: 'nodes',
      tags: classTags(infraID),
      ...fields,
    };
    aws.instanceProfiles.add(profile);
    return profile;
  }

  const left = (aws) => [...aws.launchTemplates, ...aws.instanceProfiles];
  const guestNaming = (...names: string[]) => ({
    listEach: async (_resource, _selection, onItem) => {
      for (const instanceProfile of names) onItem({ status: { instanceProfile } });
      onItem({ status: 'odd' });
    },
  });

  test("Karpenter's go, from every page, and nothing of another cluster or of the admin", async () => {
    const { aws, cloud } = await connected();
    Object.assign(aws, { pageSize: 2, emptyPages: true });
    const adminTags = { 'kubernetes.io/cluster/demo': 'owned', 'eks:eks-cluster-name': 'demo' };
    const others = structuredClone([
      addTemplate(aws, { infraID: 'demo-2' }),
      addTemplate(aws, { region: 'eu-west-1' }),
      addTemplate(aws, { name: 'copied-by-the-admin' }),
      addTemplate(aws, { tags: adminTags }),
      addTemplate(aws, { tags: classTags('demo') }),
      addProfile(aws, { infraID: 'demo-2' }),
      addProfile(aws, { region: 'eu-west-1' }),
      addProfile(aws, { path: '/' }),
      addProfile(aws, { tags: adminTags }),
      addProfile(aws, { tags: { ...classTags('demo-2'), 'kubernetes.io/cluster/demo': 'owned' } }),
    ]);
    for (const role of ['nodes', 'nodes', 'other', undefined]) {
      addTemplate(aws);
      addProfile(aws, { role });
    }
    await cloud.removeLeftovers();
    expect(left(aws)).toEqual(others);
  });

  test.each([
    ['aws-cn', 'cn-north-1'],
    ['aws-us-gov', 'us-gov-west-1'],
    ['aws-iso-b', 'us-isob-east-1'],
    ['aws-eusc', 'eusc-de-east-1'],
  ])('they go in partition %s', async (partition, region) => {
    const { aws, cloud } = await connected({ region, roleARN: `arn:${partition}:iam::${account}:role/demo` });
    addTemplate(aws, { region });
    addProfile(aws, { region });
    await cloud.removeLeftovers();
    expect(left(aws)).toEqual([]);
  });

  test('one that is refused saves no other, and neither fails the cloud nor ends its session', async () => {
    const { aws, cloud } = await connected();
    const refused = [addTemplate(aws, { denied: true }), addProfile(aws, { denied: true })];
    for (let count = 0; count < 6; count += 1) {
      addTemplate(aws);
      addProfile(aws);
    }
    const failure = await cloud.removeLeftovers().catch((error) => error);
    expect(failure).toBeInstanceOf(ConditionError);
    expect(failure).toMatchObject({ reason: 'CloudCallFailed', retry: true });
    expect([left(aws), cloud.failure]).toEqual([refused, undefined]);
    await cloud.probe();
    expect(aws.callCount(SIGN_IN)).toBe(1);
  });

  test.each([
    ['DescribeLaunchTemplates', 'ec2:DescribeLaunchTemplates as .* UnauthorizedOperation', 0],
    ['ListInstanceProfiles', 'iam:ListInstanceProfiles as .* AccessDenied', 1],
  ])('a refused %s is reported, and the other kind still goes', async (action, message, kept) => {
    const { aws, cloud } = await connected();
    const both = [addTemplate(aws), addProfile(aws)];
    aws.fail(action);
    await expect(cloud.removeLeftovers()).rejects.toThrow(new RegExp(message));
    expect([left(aws), cloud.failure]).toEqual([[both[kept]], undefined]);
  });

  test("a clean-up that works does not hide another call's failure", async () => {
    const { aws, cloud } = await connected();
    aws.fail('DescribeInstances');
    const failure = await cloud.probe().catch((error) => error);
    await cloud.removeLeftovers();
    expect(cloud.failure).toBe(failure);
  });

  test.each([
    ['DeleteLaunchTemplate', 'InvalidLaunchTemplateId.NotFound', 400],
    ['GetInstanceProfile', 'NoSuchEntity', 404],
    ['DeleteInstanceProfile', 'NoSuchEntity', 404],
  ])('it is no failure if %s finds its item gone', async (action, code, status) => {
    const { aws, cloud } = await connected();
    addTemplate(aws);
    addProfile(aws);
    aws.fail(action, { code, status });
    await cloud.removeLeftovers();
    expect(aws.callCount(action)).toBe(1);
  });

  describe('in an isolated VPC', () => {
    test('a role that may list profiles does so', async () => {
      const { aws, cloud } = await connected({ isolatedVPC: true });
      addProfile(aws);
      await cloud.removeLeftovers();
      expect(left(aws)).toEqual([]);
    });

    test("one that may not removes those that an instance or a class named, if they are Karpenter's", async () => {
      const { aws, cloud } = await connected({ isolatedVPC: true });
      aws.fail('ListInstanceProfiles');
      const [ofInstance, ofClass, unnamed] = [addProfile(aws), addProfile(aws), addProfile(aws)];
      const others = [addProfile(aws, { region: 'eu-west-1' }), addProfile(aws, { path: '/' })];
      addTemplate(aws);
      aws.launch({ tags, profileARN: profileARN(ofInstance) });
      await cloud.terminate(await cloud.listOwned());
      cloud.useGuest(guestNaming(ofClass.name, 'demo_404404', 'demo_*', ...others.map(({ name }) => name)));
      await cloud.removeLeftovers();
      expect(left(aws)).toEqual([unnamed, ...others]);
    });

    test('a guest cannot cause a call for each of its classes', async () => {
      const { aws, cloud } = await connected({ isolatedVPC: true });
      aws.fail('ListInstanceProfiles');
      cloud.useGuest(guestNaming(...Array.from({ length: 1000 }, (_, index) => `demo_${index}`)));
      await cloud.removeLeftovers();
      expect(aws.callCount('GetInstanceProfile')).toBe(200);
    });

    test('neither IAM nor the guest has to answer', async () => {
      const { aws, cloud } = await connected({ isolatedVPC: true });
      const silent = createServer(({ socket }) => socket.destroy());
      onTestFinished(() => closeServer(silent));
      vi.stubEnv('AWS_ENDPOINT_URL_IAM', `http://${await listenOnLoopback(silent)}`);
      cloud.useGuest({ listEach: () => Promise.reject(new Error('the guest is down')) });
      addTemplate(aws);
      await cloud.removeLeftovers();
      expect([left(aws), aws.callCount('ListInstanceProfiles')]).toEqual([[], 0]);
    });

    test('a throttled listing is a failure, so that it is tried again', async () => {
      const { aws, cloud } = await connected({ isolatedVPC: true });
      aws.fail('ListInstanceProfiles', { code: 'Throttling', status: 400 });
      await expect(cloud.removeLeftovers()).rejects.toThrow('Throttling');
    });
  });
});

// Last, since the correction stays with the process.
test('a wrong clock costs one refused call, not one each time', async () => {
  const { aws, cloud } = await connected();
  aws.clockOffsetMs = 20 * 60_000;
  for (let call = 0; call < 3; call += 1) await cloud.probe();
  expect(aws.callCount('DescribeInstances')).toBe(4);
});

describe("a VPC's DHCP domain", () => {
  const HOST = 'ip-10-0-128-10';
  const namesOf = async (cloud, { id }) => (await cloud.describe([id]))[0].nodeNames;

  test.each([
    ['ec2.internal', []],
    ['corp.example', [`${HOST}.corp.example`]],
    ['Corp.Example.', [`${HOST}.corp.example`]],
    ['first.example second.example', [`${HOST}.first.example`]],
    [null, [HOST]],
  ])('of %j adds the node names %j, and no other', async (domain, added) => {
    const { aws, cloud } = await connected();
    aws.dhcpDomains.set('vpc-1', domain).set('vpc-2', 'other.example');
    const instance = aws.launch({ tags, vpcId: 'vpc-1' });
    await namesOf(cloud, aws.launch({ tags, vpcId: 'vpc-2' }));
    const names = await namesOf(cloud, instance);
    expect(names).toEqual([`${HOST}.ec2.internal`, ...added]);
    expect(names).toContain(identityOf(instance).nodeName);
  });

  test("is read once for many machines, and never for another cluster's", async () => {
    const { aws, cloud, instances } = await connected({ count: 20 });
    const foreign = aws.launch({ vpcId: 'vpc-2' });
    await cloud.describe([...instances, foreign].map(({ id }) => id));
    await namesOf(cloud, instances[0]);
    expect([aws.callCount('DescribeVpcs'), aws.callCount('DescribeDhcpOptions')]).toEqual([1, 1]);
  });

  test.each(['DescribeVpcs', 'DescribeDhcpOptions'])(
    'without %s is a problem of its own, until it is allowed',
    async (action) => {
      const now = vi.spyOn(systemClock, 'now');
      onTestFinished(() => now.mockRestore());
      const { aws, cloud } = await connected();
      const instance = aws.launch({ tags, vpcId: 'vpc-1' });
      aws.dhcpDomains.set('vpc-1', 'corp.example');
      aws.fail(action);
      expect(await namesOf(cloud, instance)).toEqual([`${HOST}.ec2.internal`]);
      expect(cloud.failure).toBeUndefined();
      expect((await cloud.namingProblem()).message).toContain(`ec2:${action} as ${roleARN} failed`);

      aws.recover();
      now.mockReturnValue(Date.now() + 61_000);
      expect(await cloud.namingProblem()).toBeUndefined();

      // A domain that was read once outlasts a failure.
      aws.fail(action);
      now.mockReturnValue(Date.now() + 122_000);
      expect(await namesOf(cloud, instance)).toContain(`${HOST}.corp.example`);
    },
  );
});
