// What the operator does when a token, a node class or a whole cluster goes away under it.
import { expect, test } from 'vitest';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { bearerToken } from '../../src/bootstrap/token.ts';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { isTrue, WholeObject } from '../../src/kube/objects/metadata.ts';
import { manifest, Pods, Secrets } from '../../src/kube/objects/resources.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { base64 } from '../../src/util/schemas.ts';
import { timestamp } from '../../src/util/text.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, read, Served, setPolicy } from '../support/served.ts';
import { NodePools } from '../../src/karpenter/node-pools.ts';

const QUICK_ROTATIONS = { args: ['--leader-elect=false', '--rotation-settle=300ms'] };
const HELD_ROTATIONS = { args: ['--leader-elect=false', '--rotation-settle=10h'] };

const sandbox = await useSandbox({ controllers: false });
const demo = await Served.add(sandbox, { name: 'demo' });
const { tenant, guest } = demo;
const management = sandbox.management.client;
let operator = await sandbox.startOperator(QUICK_ROTATIONS);
await setPolicy(sandbox, 'all', ON);

const userDataOf = async (name = 'default') => (await demo.nodeClass(name))?.spec.userData;
const shimCount = async () =>
  (await demo.shims()).filter(({ metadata }) => !metadata.deletionTimestamp).length;

async function restartOperator(options) {
  await operator.stop();
  operator = await sandbox.startOperator(options);
}

async function patchTokenSecret(patch) {
  const secrets = await management.list(Secrets, WholeObject, { namespace: tenant.controlPlaneNamespace });
  const token = bearerToken(await userDataOf());
  const { metadata } = secrets.find(({ data }) => data?.token === token);
  await management.patch(Secrets, metadata, patch);
}

async function rotateClass() {
  await tenant.rotateTokens();
  await expect.poll(userDataOf).toBe(await tenant.userData('demo-autoprovision'));
}

async function rotate() {
  await rotateClass();
  await demo.ready();
}

test('userdata whose token the platform no longer knows is TokenStale, until it is refreshed', async () => {
  await demo.ready();
  const before = await userDataOf();
  await patchTokenSecret({ data: { token: base64('another') } });

  const message = await demo.shows('ShimReady', 'TokenStale');
  expect(message).toContain('NodePool demo-autoprovision');
  expect(message).not.toContain(bearerToken(before));
  await demo.shows('Ready', 'TokenStale');
  expect(await userDataOf()).toBe(before);
  expect(await demo.replicas()).toBe(1);
  expect(await demo.status()).toHaveProperty('stalledTokenExpiresAt');
  await rotate();
});

test('a token past its time is TokenExpired, until the platform rotates it', async () => {
  const issuedAt = Date.now() - 12 * 3600_000;
  const annotations = { 'hypershift.openshift.io/last-token-generation-time': timestamp(issuedAt) };
  await patchTokenSecret({ metadata: { annotations } });
  const expiry = timestamp(issuedAt + 11 * 3600_000);
  await expect
    .poll(() => demo.status())
    .toMatchObject({ tokenExpiresAt: expiry, stalledTokenExpiresAt: expiry });

  expect(await demo.shows('Ready', 'TokenExpired')).toContain(timestamp(issuedAt + 11 * 3600_000));
  await rotate();
  // The old token gets a second life with the rotation, so the cluster can be Ready before its class has the new one.
  await expect
    .poll(async () => Date.parse((await demo.status()).tokenExpiresAt))
    .toBeGreaterThan(Date.now() + 10 * 3600_000);
  expect(await demo.status()).not.toHaveProperty('stalledTokenExpiresAt');
});

test.each([1, Date.UTC(2999)])(
  "an expiry of %d in the class's annotation is not believed",
  async (forged) => {
    const { tokenExpiresAt } = await demo.status();
    const injected = JSON.parse((await demo.nodeClass()).metadata.annotations[ANNOTATIONS.injected]);
    // The operator puts the digest right, which shows that it has read the annotation.
    const text = JSON.stringify({ ...injected, tokenExpiresAt: forged, content: 'forged' });
    await guest.patch(
      NodeClassResource,
      { name: 'default' },
      { metadata: { annotations: { [ANNOTATIONS.injected]: text } } },
    );
    await expect
      .poll(async () => (await demo.nodeClass()).metadata.annotations[ANNOTATIONS.injected])
      .not.toContain('forged');

    await demo.override(forged === 1 ? { suspend: false } : {});
    const { metadata } = await read(management, Autoprovisioners, tenant.ref);
    await expect.poll(() => demo.status()).toMatchObject({ observedGeneration: metadata.generation });
    expect(await demo.status()).toMatchObject({ tokenExpiresAt });
    expect(await demo.status()).not.toHaveProperty('stalledTokenExpiresAt');
    await demo.ready();
  },
);

test('a rotation that is held up past two tokens is TokenExpired, and then drifts no node', async () => {
  await demo.addNodes(1);
  await restartOperator(HELD_ROTATIONS);
  await tenant.rotateTokens();
  await tenant.rotateTokens();
  expect(await demo.shows('Ready', 'TokenExpired')).toMatch(/^EC2NodeClass default: .*no longer valid/);

  await restartOperator(QUICK_ROTATIONS);
  await demo.ready();
  await demo.addNodes(1);
  const claims = await guest.list(NodeClaims, WholeObject);
  expect(claims.map(({ status }) => isTrue(status.conditions, 'Drifted'))).toEqual([false, false]);
});

test('a deleted class is left alone and keeps its shim while it has nodes, and both go with the last', async () => {
  const name = 'dense';
  await guest.create(manifest(NodeClassResource, { name }, { spec: { kubelet: { maxPods: 400 } } }));
  await demo.addNodes(1, { name, nodeClass: name });
  const before = await userDataOf(name);

  await guest.delete(NodeClassResource, { name });
  await demo.shows('Ready', 'NodeClassTerminating');
  await rotateClass();
  await rotateClass();
  expect(await userDataOf(name)).toBe(before);
  expect(await shimCount()).toBe(2);

  const { metadata, nodeName } = (await demo.claims()).find(({ className }) => className === name);
  const pods = await guest.list(Pods, WholeObject, { fieldSelector: `spec.nodeName=${nodeName}` });
  for (const pod of pods) await guest.delete(Pods, pod.metadata);
  await guest.delete(NodeClaims, metadata);
  await expect.poll(() => demo.nodeClass(name)).toBeUndefined();
  await expect.poll(shimCount).toBe(1);
  await demo.shows('Ready', 'NodeClassMissing');
  await guest.delete(NodePools, { name });
  await demo.ready();
});

test('a cluster that goes without a deletion keeps its machines, and shows as abandoned until it is released', async () => {
  const gauge = 'autoprovision_cluster_abandoned{hosted_cluster="clusters/demo"} 1';
  const instances = demo.instances();
  expect(await operator.metrics()).not.toContain(gauge);
  sandbox.hypershift.stop();
  await tenant.patch({ metadata: { finalizers: null } });
  await tenant.delete();

  await expect.poll(() => operator.metrics()).toContain(gauge);
  await expect.poll(() => demo.replicas()).toBe(0);
  expect(await sandbox.cli(['release', tenant.key])).toMatchObject({ code: 0 });
  await expect.poll(() => operator.metrics()).not.toContain(gauge);
  expect(demo.instances()).toEqual(instances);
});
