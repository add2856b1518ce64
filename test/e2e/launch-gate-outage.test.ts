// With the real Karpenter, in real time: the operator is away for longer than the shortest `--outage-limit`.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { NodePools } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { watchLaunches } from './karpenter/launches.ts';
import { karpenterLogs, liveClaims } from './karpenter/gate.ts';
import { holds } from './karpenter/guest.ts';
import { Rig } from './karpenter/rig.ts';

const MINUTE = 60_000;
const LIMIT = '--outage-limit=12m';
const rig = new Rig();

// The first run builds Karpenter.
beforeAll(() => rig.start(false), 30 * MINUTE);
afterAll(() => rig.close());

test(
  'Karpenter stops launching and ending nodes by itself, and resumes a node at a time',
  { timeout: 25 * MINUTE },
  async () => {
    await rig.startOperator(LIMIT);
    const launches = watchLaunches(rig.sandbox);
    const addedAt = Date.now();
    const guest = await rig.addCluster('away');
    const readyAt = Date.now();
    await guest.addPool('default', { disruption: { budgets: [{ nodes: '0' }] } });
    const expireAfter = (value) =>
      guest.client.patch(
        NodePools,
        { name: 'default' },
        { spec: { template: { spec: { expireAfter: value } } } },
      );
    await expireAfter('11m30s');
    const nodes = await guest.addNodes('default', 2);
    await expireAfter('Never');
    await rig.operator.kill();

    // The token was issued between those two times, for ten minutes, and is accepted for about one more.
    const isRefused = () => guest.karpenters().some(({ program }) => /Unauthorized/.test(program.logs()));
    await expect.poll(isRefused, { timeout: 13 * MINUTE, interval: 2000 }).toBe(true);
    expect(Date.now()).toBeGreaterThan(addedAt + 10 * MINUTE);
    expect(Date.now()).toBeLessThan(readyAt + 12 * MINUTE);
    const { workloads } = rig.sandbox;
    const { launcher } = workloads;
    await guest.addPods('default', 1);
    await expect.poll(() => guest.karpenters().length).toBeGreaterThan(2);
    // It has exited, and failed to start again. A kubelet would now wait between its attempts.
    workloads.launcher = () => Promise.reject(new Error('backing off'));
    const expiredAt =
      Math.max(...nodes.map(({ metadata }) => Date.parse(metadata.creationTimestamp))) + 11.5 * MINUTE;
    await expect.poll(() => Date.now(), { timeout: 5 * MINUTE }).toBeGreaterThan(expiredAt);
    expect(launches.all).toHaveLength(2);
    expect(liveClaims(guest, 'default')).toHaveLength(2);

    const isOld = (claim) => nodes.some(({ metadata }) => metadata.name === claim.metadata.name);
    const keepsOne = karpenterLogs(guest, /kept past its expiry/);
    workloads.launcher = launcher;
    await rig.startOperator(LIMIT);
    await keepsOne();
    await expect.poll(() => liveClaims(guest, 'default').filter(isOld)).toEqual([]);
    await expect
      .poll(() => liveClaims(guest, 'default').some((claim) => holds(claim, 'Initialized')))
      .toBe(true);
    await expect.poll(() => guest.condition('Ready')).toMatchObject({ status: 'True' });
  },
);
