// What the operator refuses to give Karpenter, tried on the real one.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { CRASHING, HARMLESS } from '../support/karpenter-variables.ts';
import { Rig } from './karpenter/rig.ts';

const rig = new Rig();
beforeAll(async () => {
  await rig.start(false);
  await rig.addCluster('demo');
}, 30 * 60_000);
afterAll(() => rig.close());

/** Starts a second Karpenter with the pod's files, and resolves once it is ready. */
function startWith(variables) {
  const pod = rig.sandbox.workloads.launches.at(-1);
  return rig.real.launch({ ...pod, env: { ...pod.env, ...variables } });
}

test.each(CRASHING)('%s=%s ends it', async (name, value) => {
  await startWith({ [name]: value }).catch(() => undefined);
  const { program } = rig.real.processes.at(-1);
  await expect.poll(() => program.running, { timeout: 20_000 }).toBe(false);
});

test('it starts with the values that the operator lets through', async () => {
  await (await startWith(HARMLESS)).stop();
});

test('with the gate CapacityBuffer, it waits for a CRD that is not there', async () => {
  const karpenter = await startWith({
    FEATURE_GATES: 'CapacityBuffer=true',
    DISABLE_LEADER_ELECTION: 'true',
  });
  const { program } = rig.real.processes.at(-1);
  await expect.poll(() => program.logs()).toMatch(/no matches for kind \\"CapacityBuffer/);
  await karpenter.stop();
});
