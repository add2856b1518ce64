// What each platform says about the token in a node class's userdata. The test plays the operator's part.
import { gzipSync } from 'node:zlib';
import { afterAll, expect, test, vi } from 'vitest';
import { bearerToken } from '../../src/bootstrap/token.ts';
import { ourApplier } from '../../src/cluster/runtime/workloads.ts';
import { BASE_SHIM } from '../../src/contracts/bootstrap.ts';
import { Platforms } from '../../src/fleet/platforms.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { Secrets } from '../../src/kube/objects/resources.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import { ClusterApi } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { Base64Text } from '../../src/util/schemas.ts';
import { FaultProxy } from '../chaos/proxy.ts';
import { ClusterAdmin } from '../support/cluster-api.ts';
import { useSandbox } from '../support/sandbox.ts';

const HOUR = 3600_000;
const sandbox = await useSandbox({ controllers: false });
const [tenant, capiGuest] = await Promise.all([
  sandbox.addHostedCluster({ name: 'demo' }),
  ClusterApi.startGuest(sandbox, 'kubeadm'),
  sandbox.install(),
]);
const capi = await ClusterApi.plugInto(sandbox);
const capiTenant = await capi.add(capiGuest);
const proxy = await FaultProxy.start(sandbox.management);
const access = await sandbox.management.accessAs(OPERATOR_ACCOUNT);
const client = namedClient('test', inlineEndpoint({ ...access, server: proxy.relay.url }));
const platforms = new Platforms(client, { keepsShims: true, onChange: vi.fn(), onHealth: vi.fn() });
const wake = vi.fn();
const stoppable = Object.values(platforms.caches);
afterAll(async () => {
  for (const part of stoppable) part.stop();
  client.close();
  proxy.close();
  await capi.close();
});

async function attach({ namespace, name }) {
  const key = `${namespace}/${name}`;
  await waitFor(key, () => platforms.keys().includes(key));
  const handle = platforms.attach(key, { client, applier: ourApplier(client, platforms.caches), wake });
  stoppable.push(handle);
  return handle;
}

function sync(handle, guest, kubelet = {}) {
  return handle.syncShims(
    { requests: [{ id: BASE_SHIM, kubelet }], inUse: [] },
    { settings: {}, guest: { client: guest, applier: ourApplier(guest, {}) }, onProblem: vi.fn() },
  );
}

/** Resolves to the base shim's userdata, once it differs from `previous`. */
function nextUserData(handle, previous, kubelet = {}) {
  return waitFor('new userdata', async () => {
    const { userData } = (await sync(handle, tenant.guest.client, kubelet)).get(BASE_SHIM);
    return userData !== previous && userData;
  });
}

const hoursLeft = async (handle, userData) =>
  Math.round((2 * ((await handle.tokenExpiry(userData)) - Date.now())) / HOUR) / 2;

async function countReads(reader, work) {
  const spies = [vi.spyOn(reader, 'get'), vi.spyOn(reader, 'listEach')];
  await work();
  const count = spies.flatMap((spy) => spy.mock.calls).length;
  for (const spy of spies) spy.mockRestore();
  return count;
}

const handle = await attach(tenant.ref);
let userData = await nextUserData(handle);

test("HyperShift's token lives 11 hours, 5.5 after one rotation, and not at all after two", async () => {
  expect(await hoursLeft(handle, userData)).toBe(11);
  wake.mockClear();
  await tenant.rotateTokens();
  await expect.poll(() => wake.mock.calls.length).toBeGreaterThan(0);
  await expect.poll(() => hoursLeft(handle, userData)).toBe(5.5);
  await tenant.rotateTokens();
  await expect.poll(() => handle.tokenExpiry(userData)).toBeUndefined();
});

test('a token is not taken for dead because its watch is behind', async () => {
  const fresh = await attach(tenant.ref);
  expect(await hoursLeft(fresh, await tenant.userData('demo-autoprovision'))).toBe(11);
  const catchUp = proxy.impose({ kind: 'lag', resource: 'secrets' });
  await tenant.rotateTokens();
  userData = await tenant.userData('demo-autoprovision');
  expect(await hoursLeft(fresh, userData)).toBe(11);
  catchUp();
});

test("another pool's token and forged userdata are not accepted, and asking again costs no request", async () => {
  const fresh = await attach(tenant.ref);
  const forged = [
    '',
    await tenant.userData(),
    userData.replace(bearerToken(userData), 'Zm9yZ2Vk'),
    userData.replace('clusters/demo-autoprovision', 'clusters/../demo-workers'),
  ];
  const askAll = async () => {
    for (const text of forged) expect(await fresh.tokenExpiry(text)).toBeUndefined();
    expect(await hoursLeft(fresh, userData)).toBe(11);
  };
  await askAll();
  expect(await countReads(client, askAll)).toBe(0);
});

test('a new config hash leaves the old token two hours, also for a restarted operator', async () => {
  const old = userData;
  await expect.poll(() => nextUserData(handle)).toBe(old);
  userData = await nextUserData(handle, old, { maxPods: 100 });
  await expect.poll(() => hoursLeft(handle, old)).toBe(2);
  expect(await (await attach(tenant.ref)).tokenExpiry(old)).toBe(await handle.tokenExpiry(old));
});

test("a removed shim's token is dead", async () => {
  await handle.removeObjects();
  await expect.poll(() => handle.tokenExpiry(userData)).toBeUndefined();
});

test('on Cluster API a packed token is found while the shim fails, until its Secret is deleted', async () => {
  const capiHandle = await attach(capiTenant.ref);
  await expect(sync(capiHandle, capiGuest.client)).rejects.toMatchObject({ reason: 'TemplateMissing' });
  const tokens = await new ClusterAdmin(sandbox, capiTenant).tokens();
  const { metadata, data } = tokens.find((token) => 'app.kubernetes.io/managed-by' in token.metadata.labels);
  const token = `${Base64Text.parse(data['token-id'])}.${Base64Text.parse(data['token-secret'])}`;
  const packed = gzipSync(`discovery: {bootstrapToken: {token: ${token}}}`).toString('base64');
  const expiresAt = Date.parse(Base64Text.parse(data.expiration));
  expect(await capiHandle.tokenExpiry(packed)).toBe(expiresAt);
  expect(await capiHandle.tokenExpiry(`https://store/${expiresAt}-${'0'.repeat(64)}?`)).toBe(expiresAt);

  await capiGuest.client.delete(Secrets, metadata);
  await expect.poll(() => capiHandle.tokenExpiry(packed)).toBeUndefined();
  await capiHandle.tokenExpiry(packed);
  expect(await countReads(capiGuest.client, () => capiHandle.tokenExpiry(packed))).toBe(0);
});
