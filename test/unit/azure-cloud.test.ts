// The real Azure SDK, against the stand-in for Entra and ARM.
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import tls from 'node:tls';
import { SignJWT } from 'jose';
import { afterAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { MachineRecords } from '../../src/approval/records.ts';
import { GUEST_USERNAME } from '../../src/karpenter/rbac.ts';
import { AzureCloud, VM_LIST_RATE } from '../../src/providers/azure/cloud.ts';
import { Arm, SUBSCRIPTION, TENANT } from '../../src/sandbox/stand-ins/azure/arm.ts';
import { systemClock } from '../../src/util/clock.ts';

const arm = await Arm.start();
afterAll(() => arm.close());
for (const [name, value] of Object.entries({ ...arm.env, NO_PROXY: '127.0.0.1' })) vi.stubEnv(name, value);
// Node reads NODE_EXTRA_CA_CERTS only as it starts.
const { connect } = tls;
const ca = readFileSync(arm.env.NODE_EXTRA_CA_CERTS);
vi.spyOn(tls, 'connect').mockImplementation((options) => connect({ ...options, ca }));
beforeEach(() => {
  arm.recover();
  arm.tokenSeconds = 3600;
  arm.quotesRequests = false;
  arm.signInRefusalStatus = 401;
  arm.calls.length = 0;
});

const { privateKey, publicKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
const issuer = { url: 'https://issuer.example', key: publicKey };
const TAGS = { 'karpenter.azure.com_cluster': 'demo-x1', 'karpenter.sh_nodepool': 'default' };
const callsOf = (type) => arm.calls.filter(({ path }) => path.endsWith(`/${type}`));

async function connected({ vms = 0, expiresIn = '1h' } = {}) {
  const clientID = randomUUID();
  const group = arm.addGroup(`demo-x1-${clientID}`);
  group.clients.add(clientID);
  arm.identities.set(clientID, issuer);
  for (let index = 0; index < vms; index += 1) arm.launch(group, `aks-${index}`, TAGS);
  const token = await new SignJWT({ iss: issuer.url, sub: GUEST_USERNAME, aud: 'api://AzureADTokenExchange' })
    .setProtectedHeader({ alg: 'ES256' })
    .setExpirationTime(expiresIn)
    .sign(privateKey);
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  onTestFinished(() => stop.abort());
  const azure = { tenantID: TENANT, subscriptionID: SUBSCRIPTION, clientID, nodeResourceGroup: group.name };
  const scope = { clock: systemClock, token: () => token, onHealth: vi.fn(), signal: stop.signal };
  return { cloud: new AzureCloud(azure, 'demo-x1', scope), group, clientID, scope };
}

test('reads every page, with one token for ARM alone, and only inside its group', async () => {
  const { cloud, group } = await connected({ vms: 5 });
  arm.scopes.length = 0;
  expect(await cloud.describe(['aks-4'])).toMatchObject([{ addresses: [group.vms.get('aks-4').address] }]);
  expect(await cloud.preflight()).toBeUndefined();
  await cloud.terminate(await cloud.listOwned());
  await expect.poll(() => group.vms.size).toBe(0);

  const resources = arm.scopes.flatMap((scope) => scope.split(' ')).filter((scope) => scope.includes('/'));
  expect(resources).toEqual([`${arm.env.AZURE_RESOURCE_MANAGER_URL}/.default`]);
  const inside = `/subscriptions/${SUBSCRIPTION}/resourceGroups/${group.name}/`;
  expect(arm.calls.filter(({ path }) => !path.startsWith(inside) && path !== '/operation')).toEqual([]);
});

test('a steady flood of made-up machines costs one list every 2 s', async () => {
  const { cloud } = await connected();
  const describe = vi.spyOn(cloud, 'describe');
  const fetchedAt = [];
  const records = new MachineRecords(cloud, ([id]) => {
    fetchedAt.push(records.get(id).fetchedAt);
    for (let index = 0; index < 10_000; index += 1) records.want(`aks-${fetchedAt.length}-${index}`);
    records.hurry();
  });
  records.want('aks-first');
  await vi.waitUntil(() => fetchedAt.length >= 3, 20_000);
  records.stop();
  expect(fetchedAt[2] - fetchedAt[0]).toBeGreaterThan(3990);
  expect(callsOf('virtualMachines')).toHaveLength(describe.mock.calls.length);
  expect(callsOf('networkInterfaces')).toEqual([]);
});

test('every kind of read draws on one allowance of lists', async () => {
  const { cloud } = await connected();
  const reads = [
    () => cloud.listOwned(),
    () => cloud.preflight(),
    () => cloud.probe(),
    () => cloud.describe(['aks-a']),
  ];
  const startedAt = performance.now();
  await Promise.all(Array.from({ length: VM_LIST_RATE.burst + 1 }, (_, index) => reads[index % 4]()));
  expect(performance.now() - startedAt).toBeGreaterThan(1000 / VM_LIST_RATE.perSecond - 50);
  expect(callsOf('virtualMachines')).toHaveLength(VM_LIST_RATE.burst + 1);
});

test('sends nothing until Retry-After has passed, and says so at once', async () => {
  const { cloud } = await connected({ vms: 20 });
  const machines = await cloud.listOwned();
  arm.calls.length = 0;
  arm.fail(429, 'TooManyRequests', { 'retry-after': '2' });
  await expect(cloud.listOwned()).rejects.toThrow('Azure is throttling');
  await expect(cloud.probe()).rejects.toThrow('Azure is throttling');
  expect(arm.calls).toHaveLength(1);
  // Deletes have a limit of their own, so they are tried, four at a time.
  await expect(cloud.terminate(machines)).rejects.toThrow('Azure is throttling');
  expect(arm.calls).toHaveLength(5);

  arm.recover();
  await expect.poll(() => cloud.listOwned(), { timeout: 10_000, interval: 500 }).toHaveLength(20);
  expect(cloud.failure).toBeUndefined();
});

test('a token that cannot be renewed fails a call, and not the process', async () => {
  const { cloud, clientID } = await connected();
  const unhandled = vi.fn();
  process.on('unhandledRejection', unhandled);
  arm.tokenSeconds = 4;
  await cloud.listOwned();
  arm.identities.delete(clientID);
  const outcome = await cloud.listOwned().catch((error) => error);
  // The SDK's own renewal would go on in the background, every 3 s, and reject once the token has expired.
  await sleep(7000);
  process.off('unhandledRejection', unhandled);
  expect(unhandled).not.toHaveBeenCalled();
  expect(outcome.message).toContain('AADSTS700016');
});

test('an expired federated token is reported in the same words each time', async () => {
  const { cloud } = await connected({ expiresIn: '-1h' });
  const refusal = () => cloud.probe().catch(({ message }) => message);
  const first = await refusal();
  expect(first).toContain('AADSTS700024');
  expect(await refusal()).toBe(first);
});

test('calls that begin together sign in once', async () => {
  const { cloud } = await connected();
  arm.scopes.length = 0;
  await cloud.probe();
  expect(arm.scopes).toHaveLength(1);
});

// The SDK goes on sending a token after we have fetched the next one.
test.each([
  ['fresh', 3600],
  ['being renewed', 60],
])('a refusal does not repeat an access token that is %s', async (_state, seconds) => {
  const { cloud } = await connected();
  arm.tokenSeconds = seconds;
  await cloud.probe();
  arm.fail(403, 'AuthorizationFailed');
  arm.quotesRequests = true;
  for (const call of [() => cloud.listOwned(), () => cloud.terminate([{ id: 'aks-a', owned: true }])]) {
    expect(await call().catch(String)).toMatch(/You sent Bearer \(hidden\)$/);
  }
});

test.each([401, 501])('a sign-in refused with %i repeats no federated token, new or old', async (status) => {
  const { cloud, scope } = await connected();
  scope.token = () => `federated-${randomUUID()}`;
  arm.quotesRequests = true;
  arm.signInRefusalStatus = status;
  arm.scopes.length = 0;
  expect(await cloud.probe().catch(String)).toContain('You sent (hidden)');
  expect(await cloud.probe().catch(String)).toContain('You sent (hidden)');
  expect(arm.scopes).toHaveLength(status === 401 ? 2 : 1);
});
