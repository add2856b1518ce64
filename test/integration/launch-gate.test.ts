// What the launch gate costs, and how it comes off. The e2e suite of this name has the real Karpenter.
import { expect, test } from 'vitest';
import * as z from 'zod';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { isExpiryDeferred, NodeClaims } from '../../src/karpenter/claims.ts';
import { LAUNCH_POLICY, refusesLaunch } from '../../src/karpenter/launch-policy.ts';
import { NodePool, NodePools } from '../../src/karpenter/node-pools.ts';
import { AdmissionPolicies, Events, manifest, Secrets } from '../../src/kube/objects/resources.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { nodePool } from '../../src/sandbox/stand-ins/demand.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, operatorWrites, read, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const demo = await Served.add(sandbox, { name: 'demo' });
const { tenant, guest } = demo;
const management = sandbox.management.client;
await sandbox.startOperator({ args: ['--leader-elect=false', '--rotation-settle=2s'] });
await setPolicy(sandbox, 'all', ON);

const isOpen = async (name) => !(await refusesLaunch(guest, name));
const mark = async () => (await guest.get(NodePools, { name: 'own' }, NodePool)).closedMessage;
const deferred = async () => (await demo.claims()).filter(isExpiryDeferred);

test('renewing the guest token takes two writes, and leaves the cloud token alone', async () => {
  await demo.ready();
  const secret = () => read(management, Secrets, demo.karpenterRef);
  const renewal = async () => JSON.parse((await secret()).metadata.annotations[ANNOTATIONS.tokens]);
  const count = async (resource) =>
    (await operatorWrites(sandbox, tenant)).filter((write) => write.includes(` ${resource} `)).length;
  const [{ data }, tokenRequests] = [await secret(), await count('serviceaccounts/token')];
  const annotations = { [ANNOTATIONS.tokens]: JSON.stringify({ ...(await renewal()), renewAt: 0 }) };
  await management.patch(Secrets, demo.karpenterRef, { metadata: { annotations } });

  await expect.poll(async () => (await renewal()).renewAt).toBeGreaterThan(Date.now() + 30 * 60_000);
  await expect.poll(() => count('serviceaccounts/token')).toBe(tokenRequests + 1);
  expect((await secret()).data['cloud-token']).toBe(data['cloud-token']);
});

test('the policy lists only classes that can launch, and comes back when it is deleted', async () => {
  await expect.poll(() => isOpen('default')).toBe(true);
  await expect.poll(() => isOpen('unknown')).toBe(false);
  const { metadata } = await read(guest, AdmissionPolicies, { name: LAUNCH_POLICY });
  await guest.delete(AdmissionPolicies, metadata);
  await expect
    .poll(async () => (await read(guest, AdmissionPolicies, metadata))?.metadata.uid ?? metadata.uid)
    .not.toBe(metadata.uid);
});

test('a class that Karpenter finds not ready counts towards Ready only while a NodePool uses it', async () => {
  const spec = { subnetSelectorTerms: [{ id: 'subnet-0123' }] };
  await guest.create(manifest(NodeClassResource, { name: 'lost' }, { spec }));
  await demo.shows('NodeClassesReady', 'NodeClassNotReady');
  await demo.ready();
  await guest.create(nodePool({ name: 'lost', nodeClass: 'lost' }));
  await demo.shows('LaunchesAllowed', 'NodeClassNotReady');
  await demo.shows('Ready', 'NodeClassNotReady');
  await guest.delete(NodePools, { name: 'lost' });
  await demo.ready();
});

test('a closed class keeps its nodes past their expiry, except one that the cloud is about to take', async () => {
  await guest.create(manifest(NodeClassResource, { name: 'own' }, { spec: { kubelet: { maxPods: 90 } } }));
  const pool = nodePool({ name: 'own', nodeClass: 'own' });
  pool.spec.template.spec.expireAfter = '1h';
  await guest.create(pool);
  await demo.addNodes(2, { name: 'own', nodeClass: 'own' });
  expect(await deferred()).toEqual([]);

  // The class keeps userdata whose token then dies.
  const annotations = { [ANNOTATIONS.version]: '4.0.0' };
  await guest.patch(NodeClassResource, { name: 'own' }, { metadata: { annotations } });
  await demo.shows('NodeClassesReady', 'UnknownRelease');
  await tenant.rotateTokens();
  await tenant.rotateTokens();
  await demo.shows('LaunchesAllowed', 'TokenExpired');
  await expect.poll(mark).toContain('its token is no longer valid');
  await expect.poll(deferred).toHaveLength(2);

  const [interrupted, kept] = await deferred();
  const involvedObject = {
    apiVersion: NodeClaims.apiVersion,
    kind: NodeClaims.kind,
    name: interrupted.metadata.name,
  };
  const notice = { type: 'Warning', reason: 'SpotInterrupted', involvedObject };
  await guest.create(manifest(Events, { namespace: 'default', name: 'interruption' }, notice));
  await expect.poll(deferred, { timeout: 60_000 }).toEqual([kept]);
});

test('release removes the policy and every mark', async () => {
  await demo.override({ featureGates: { Autoprovision: false } });
  await demo.inPhase('Paused', 'NodesRetained');
  await demo.shows('LaunchesAllowed', 'NodesRetained');
  expect(await sandbox.cli(['release', tenant.key])).toMatchObject({ code: 0 });
  await expect.poll(() => guest.list(AdmissionPolicies, z.unknown())).toEqual([]);
  await expect.poll(mark).toBeUndefined();
  await expect.poll(deferred).toEqual([]);
});
