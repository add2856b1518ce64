// With the real Karpenter: faults on the platform's side launch no machine that cannot join.
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { ConfigMaps, manifest } from '../../src/kube/objects/resources.ts';
import { expectClosed, karpenterLogs, liveClaims, SKIPS_POOL } from './karpenter/gate.ts';
import { holds } from './karpenter/guest.ts';
import { watchLaunches } from './karpenter/launches.ts';
import { Rig } from './karpenter/rig.ts';

const rig = new Rig();
let guest;
let launches;

// The first run builds Karpenter.
beforeAll(async () => {
  await rig.start(false);
  launches = watchLaunches(rig.sandbox);
  guest = await rig.addCluster('shims', { multiArch: true });
  await guest.addPool('default', { disruption: { budgets: [{ nodes: '0' }] } });
}, 30 * 60_000);
afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') console.error(rig.diagnosis());
  // Every machine that was ever launched is a node now.
  const nodes = () => liveClaims(guest, 'default').filter((claim) => holds(claim, 'Initialized'));
  await expect.poll(nodes).toHaveLength(launches.all.length);
});
afterAll(() => rig.close());

const expectShim = (reason) => expect.poll(() => guest.condition('ShimReady')).toMatchObject({ reason });
const rotate = async () => guest.rotationDone(await guest.rotateToken());

test('an arm64 shim with no image does not block amd64', async () => {
  await guest.tenant.removeImage('arm64');
  await expect.poll(() => guest.condition('Arm64Ready')).toMatchObject({ status: 'False' });
  await rotate();
  await rotate();
  await guest.addNodes('default', 1);
  await guest.tenant.restoreImages();
});

test('a pull secret that is changed in place is mended', async () => {
  const { userData } = guest.nodeClass().spec;
  await guest.tenant.changePullSecret();
  await guest.tenant.restartIgnitionServer();
  await expect.poll(() => guest.nodeClass().spec.userData).not.toBe(userData);
  await guest.addNodes('default', 1);
});

test('a nodes.config that names a missing ConfigMap retires no token', async () => {
  await rig.override(guest.tenant, { nodes: { config: [{ name: 'extra' }] } });
  await expectShim('MachineConfigMissing');
  await guest.tenant.expireRetiredTokens();
  await guest.addNodes('default', 1);
});

test('when an invalid config has cost the token, nothing is launched until it is corrected', async () => {
  const setConfig = (kind) => {
    const config = JSON.stringify({ apiVersion: 'v1', kind, metadata: { name: 'extra' } });
    return rig.sandbox.management.apply([
      manifest(ConfigMaps, { ...guest.tenant.ref, name: 'extra' }, { data: { config } }),
    ]);
  };
  await setConfig('Misspelt');
  await expectShim('ShimInvalid');
  await guest.tenant.expireRetiredTokens();
  await expectClosed(guest, 'default', 'TokenExpired');
  const { length: before } = launches.all;
  const skipsPool = karpenterLogs(guest, SKIPS_POOL);
  await guest.addPods('default', 1);
  await skipsPool();
  expect(launches.all).toHaveLength(before);

  await setConfig('MachineConfig');
  await expect.poll(() => launches.all).toHaveLength(before + 1);
});
