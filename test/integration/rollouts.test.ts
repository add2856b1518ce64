// What halts a rollout, and what a window keeps. The e2e suite `rollout` has the real Karpenter.
import { expect, test } from 'vitest';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { isReplacementDeferred, NodeClaims } from '../../src/karpenter/claims.ts';
import { ConfigMaps, manifest } from '../../src/kube/objects/resources.ts';
import { CLOSED_WINDOW, machineConfig } from '../support/rollouts.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const [small, large] = await Promise.all(['small', 'large'].map((name) => Served.add(sandbox, { name })));
await sandbox.startOperator({ args: ['--rotation-settle=300ms'] });
await setPolicy(sandbox, 'all', ON);

const setNodes = (nodes, more = {}) => setPolicy(sandbox, 'all', { ...ON, nodes, ...more });
const isDone = (served) => expect.poll(async () => (await served.status()).rollout).toBeUndefined();
const drifted = async (served) => (await served.claims()).filter(({ isDrifted }) => isDrifted);
const config = [{ name: 'later' }];

test('a claim whose launch overlapped a change of image waits for the window too', async () => {
  await Promise.all([small.ready(), large.ready()]);
  await Promise.all([small.addNodes(1), large.addNodes(2)]);
  await setNodes({ maintenanceWindows: [CLOSED_WINDOW] });
  const [{ metadata, imageID }] = await small.claims();
  await small.guest.patch(NodeClaims, metadata, { status: { imageID: 'ami-0123' } }, 'status');
  await small.shows('NodesUpToDate', 'OutsideWindow');
  await expect.poll(() => small.claims()).toMatchObject([{ imageID, isDrifted: false }]);
  expect((await small.claims()).every(isReplacementDeferred)).toBe(true);
  await setNodes(undefined);
  await expect.poll(() => drifted(small)).toHaveLength(1);
  await small.guest.delete(NodeClaims, metadata);
  await expect
    .poll(async () => (await small.claims()).map((claim) => claim.metadata.name))
    .not.toContain(metadata.name);
  if ((await small.claims()).length === 0) await small.addNodes(1);
  await isDone(small);
});

test('a ConfigMap that is missing halts the rollout, and an edit beside it lifts nothing', async () => {
  await setNodes({ config });
  expect(await small.shows('NodesUpToDate', 'RolloutFailed')).toContain('clusters/later');
  await large.shows('NodesUpToDate', 'RolloutHalted');
  await setNodes({ config, profiles: { spare: { config: [] } } }, { limits: { nodes: 9 } });
  for (const served of [small, large])
    await expect.poll(async () => (await served.status()).limits).toEqual({ nodes: 9 });
  expect((await small.status()).rollout.reason).toBe('RolloutFailed');
  expect((await large.status()).rollout.reason).toBe('RolloutHalted');
});

test('a failed cluster that gets its old values by an override lets the others go on', async () => {
  await sandbox.management.apply([
    manifest(Autoprovisioners, small.tenant.ref, { spec: { nodes: { config: [] } } }),
    manifest(ConfigMaps, { ...large.tenant.ref, name: 'later' }, machineConfig('later')),
  ]);
  await expect.poll(() => drifted(large)).toHaveLength(2);
  await isDone(small);
});
