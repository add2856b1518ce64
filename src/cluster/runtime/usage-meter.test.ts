import { expect, test } from 'vitest';
import { SteppedClock } from '../../../test/support/clock.ts';
import { ONE_NODE } from '../../contracts/capacity.ts';
import { usageOf } from '../status/usage.ts';
import { UsageMeter } from './usage-meter.ts';

const machine = (cpu, fields = {}) => ({ state: 'live', size: { ...ONE_NODE, cpu }, ...fields });

test('vCPU-hours add up by capacity type, and a stopped machine adds none', async () => {
  const clock = new SteppedClock();
  const meter = new UsageMeter(clock);
  meter.set([machine(4), machine(8, { capacityType: 'spot' }), machine(64, { state: 'stopped' })]);
  await clock.advance(30 * 60_000);
  meter.set([machine(4)]);
  await clock.advance(60 * 60_000);
  expect(Object.fromEntries(meter.vCPUHours())).toEqual({ 'on-demand': 6, spot: 4 });
});

test('the status lists the 50 largest types, and loses no machine', () => {
  const machines = Array.from({ length: 300 }, (_, cpu) => machine(cpu, { instanceType: `type-${cpu}` }));
  const { nodes, byType } = usageOf(machines);
  expect([nodes, byType.length]).toEqual([300, 51]);
  expect(byType[0]).toMatchObject({ instanceType: 'other', nodes: 250 });
});
