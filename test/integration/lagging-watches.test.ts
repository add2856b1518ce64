// The operator behind a proxy that holds back one watch, or one connection.
import { afterAll, afterEach, expect, test } from 'vitest';
import { ANNOTATIONS, GUEST_STATUS } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { LONGEST_PASS_MS } from '../../src/cluster/runtime/running-pass.ts';
import { ConfigMaps, manifest, Nodes, Secrets } from '../../src/kube/objects/resources.ts';
import { kubeconfigText } from '../../src/sandbox/servers/clients.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import { pod } from '../../src/sandbox/stand-ins/demand.ts';
import { condition, withConditions } from '../../src/sandbox/stand-ins/loop.ts';
import { base64 } from '../../src/util/schemas.ts';
import { FaultProxy } from '../chaos/proxy.ts';
import { startRelay } from '../support/relay.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, read, Served, setPolicy } from '../support/served.ts';
import { signalledOperator } from '../support/signalled-operator.ts';

const sandbox = await useSandbox({ controllers: false });
const { management } = sandbox;
const [served] = await Promise.all([Served.add(sandbox, { name: 'demo' }), sandbox.install()]);
const { tenant } = served;
const proxy = await FaultProxy.start(management);
const guestRoute = await startRelay(tenant.guest.server);
afterAll(() => [proxy, guestRoute].forEach((route) => route.close()));

const kubeconfig = base64(kubeconfigText({ ...tenant.guest.access, server: guestRoute.url }));
const adminSecret = { namespace: tenant.controlPlaneNamespace, name: 'admin-kubeconfig' };
await management.client.patch(Secrets, adminSecret, { data: { kubeconfig } });
const access = { ...(await management.accessAs(OPERATOR_ACCOUNT)), server: proxy.relay.url };

await setPolicy(sandbox, 'all', ON);
const operator = await sandbox.startOperator(
  signalledOperator(LONGEST_PASS_MS, {
    args: ['--log-level=debug', '--rotation-settle=100ms'],
    env: { KUBECONFIG: management.kubeconfigFor(access) },
  }),
);
await waitFor('Karpenter', async () => (await served.status()).phase === 'Active');

let catchUp;
const lag = (resource) => (catchUp = proxy.impose({ kind: 'lag', resource }));
afterEach(() => void catchUp?.());

/** Leaves a pass waiting for the guest, on a connection that will never answer. */
async function hangPass() {
  // The last write of the passes so far.
  await expect
    .poll(async () => (await read(served.guest, ConfigMaps, GUEST_STATUS))?.data.ready)
    .toBe('True');
  guestRoute.strand();
  // New tokens must come from the guest.
  await management.client.delete(Secrets, served.karpenterRef);
  await expect.poll(() => guestRoute.isHolding()).toBe(true);
}

test('a pass that outlasts its deadline is started again, on a new connection', async () => {
  await hangPass();
  const passDeadline = () => process.kill(operator.pid, 'SIGUSR2') && operator.logs();
  await expect.poll(passDeadline, { interval: 500 }).toContain('a pass took over 180 s');
  await served.ready();
});

test('release cuts short a pass that would put things back', async () => {
  await served.ready();
  const { uid } = (await served.deployment()).metadata;
  await hangPass();
  expect(await sandbox.cli(['release', tenant.key])).toMatchObject({ code: 0 });
  // The gate is still on, so a next pass installs afresh. Nothing else would end the one that hangs.
  await expect.poll(async () => (await served.deployment())?.metadata.uid ?? uid).not.toBe(uid);
  await served.ready();
});

test('a payload that fails to build is named, and its tokens still reach the class', async () => {
  await tenant.rotateTokens();
  sandbox.hypershift.pools.payloadFailure = 'the registry is down';
  await tenant.rotateTokens();
  expect(await served.shows('ShimReady', 'ShimInvalid')).toContain('the registry is down');
  const userData = await tenant.userData('demo-autoprovision');
  await expect.poll(async () => (await served.nodeClass()).spec.userData).toBe(userData);

  sandbox.hypershift.pools.payloadFailure = undefined;
  await tenant.rotateTokens();
  await expect.poll(async () => (await served.nodeClass()).spec.userData).not.toBe(userData);
  await served.ready();
});

test('a Drain that was retracted drains nothing, though its watch is behind', async () => {
  const spec = { taints: [{ key: 'dedicated', effect: 'NoSchedule' }] };
  const status = { conditions: withConditions([], [condition('Ready', true)]) };
  await served.guest.create(manifest(Nodes, { name: 'other' }, { spec, status }));
  await served.addNodes(1);
  await setPolicy(sandbox, 'all', { ...ON, whenDisabled: 'Drain' });
  await expect
    .poll(async () => (await served.controlPlane()).metadata.annotations[ANNOTATIONS.record])
    .toContain('"whenDisabled":"Drain"');
  // The answer to a status write would show the operator the retraction.
  await waitFor("the policy's status", async () => {
    const { metadata, status } = await read(management.client, Policies, { name: 'all' });
    return status.observedGeneration === metadata.generation && status.ready === 1;
  });

  lag('autoprovisionpolicies');
  await setPolicy(sandbox, 'all', ON);
  await served.override({ featureGates: { Autoprovision: false } });
  await expect.poll(() => operator.logs()).toContain('"action":"drain"');
  catchUp();
  await served.inPhase('Paused', 'NodesRetained');
  expect(await served.claims()).toMatchObject([{ deleting: false }]);
  await served.override({});
  await served.ready();
});

test('a cluster that is paused and then deleted keeps its machines, though only the deletion is seen', async () => {
  const { cloud } = sandbox;
  const before = cloud.instances.size;
  // For the next test: a launch that the cloud does not show for as long as we like.
  cloud.visibilityDelayMs = Infinity;
  await served.guest.create(pod('late'));
  await expect.poll(() => cloud.instances.size).toBe(before + 1);

  lag('hostedclusters');
  await tenant.patch({ spec: { pausedUntil: 'true' } });
  await tenant.delete();
  await expect.poll(() => operator.logs()).toContain('"action":"delete"');
  catchUp();
  await served.shows('Ready', 'PlatformPaused');
  expect(await served.claims()).toMatchObject([{ deleting: false }, { deleting: false }]);
});

test('a deletion waits for a machine that the cloud does not show yet', async () => {
  const late = [...sandbox.cloud.instances.values()].at(-1);
  await tenant.patch({ spec: { pausedUntil: null } });
  await expect.poll(() => served.shows('Ready', 'Deleting')).toContain('launched a moment ago');
  expect(served.instances()).toEqual([late.id]);

  late.visibleAt = 0;
  await expect.poll(() => tenant.exists()).toBe(false);
  expect(served.instances()).toEqual([]);
});
