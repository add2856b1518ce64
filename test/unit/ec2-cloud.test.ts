// The real AWS SDK, against the stand-in for EC2 and STS.
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { SignJWT } from 'jose';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Cloud, THROTTLED } from '../../src/sandbox/aws/cloud.ts';
import { closeServer, listenOnLoopback } from '../../src/sandbox/loopback.ts';
import { GUEST_USERNAME } from '../../src/providers/karpenter/rbac.ts';
import { Ec2Cloud, LIST_RATE } from '../../src/providers/aws/cloud.ts';

const { privateKey, publicKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
const issuer = { url: 'https://issuer.example', key: publicKey };
const roleARN = 'arn:aws:iam::111122223333:role/demo';
const tags = { 'kubernetes.io/cluster/demo': 'owned', 'karpenter.sh/nodepool': 'default' };
const SIGN_IN = 'AssumeRoleWithWebIdentity';

async function connected({ count = 0, expiresIn = '1h' } = {}) {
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
  aws.iam.trust(roleARN, issuer);
  const token = await new SignJWT({ iss: issuer.url, sub: GUEST_USERNAME, aud: 'openshift' })
    .setProtectedHeader({ alg: 'ES256' })
    .setExpirationTime(expiresIn)
    .sign(privateKey);
  const instances = Array.from({ length: count }, () => aws.launch({ tags }));
  const scope = { token: () => token, onHealth: vi.fn(), signal: stop.signal };
  return {
    aws,
    instances,
    token,
    cloud: new Ec2Cloud({ region: 'us-east-1', infraID: 'demo', roleARN }, scope),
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

// Last, since the correction stays with the process.
test('a wrong clock costs one refused call, not one each time', async () => {
  const { aws, cloud } = await connected();
  aws.clockOffsetMs = 20 * 60_000;
  for (let call = 0; call < 3; call += 1) await cloud.probe();
  expect(aws.callCount('DescribeInstances')).toBe(4);
});
