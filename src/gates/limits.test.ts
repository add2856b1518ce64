import fc from 'fast-check';
import { expect, test } from 'vitest';
import { capacityOfLimits, lacking } from '../contracts/capacity.ts';
import { timestamp } from '../util/text.ts';
import { overrideLayer, policyLayers } from './layers.ts';
import { inForceAt } from './limits.ts';
import { Registry } from './registry.ts';
import { resolve } from './resolve.ts';
import { SteppedClock } from '../../test/support/clock.ts';
import { windowAt } from './windows.ts';

const nights = (schedule, duration) => ({
  schedules: [{ schedule, duration, timeZone: 'Europe/Berlin', hibernate: true }],
});

/** Follows the schedule as the operator does, by waking at each time that it is told. Gives the stretches in UTC. */
async function hibernations(settings, from, hours) {
  const clock = new SteppedClock();
  await clock.advance(Date.parse(from) - clock.now());
  const changes = [];
  let wasHibernating = false;
  const look = () => {
    const { hibernation, changesAt } = inForceAt(settings, clock.now());
    if (Boolean(hibernation) !== wasHibernating) changes.push(timestamp(clock.now()).slice(5, 16));
    wasHibernating = Boolean(hibernation);
    clock.after(changesAt - clock.now(), look);
  };
  look();
  await clock.advance(hours * 3600_000);
  return changes;
}

// In 2030, Berlin's clocks go forward on 31 March and back on 27 October, each time at 01:00 UTC.
test.each([
  [
    'begins at local time in spring',
    nights('0 20 * * *', '11h'),
    '2030-03-30T12:00Z',
    48,
    ['03-30T19:00', '03-31T06:00', '03-31T18:00', '04-01T05:00'],
  ],
  [
    'begins at local time in autumn',
    nights('0 20 * * *', '11h'),
    '2030-10-26T12:00Z',
    48,
    ['10-26T18:00', '10-27T05:00', '10-27T19:00', '10-28T06:00'],
  ],
  [
    'begins an hour later if its time is skipped',
    nights('30 2 * * *', '20m'),
    '2030-03-30T12:00Z',
    24,
    ['03-31T01:30', '03-31T01:50'],
  ],
  [
    'skips the weekend',
    nights('0 20 * * 1-5', '11h'),
    '2030-01-04T12:00Z',
    84,
    ['01-04T19:00', '01-05T06:00', '01-07T19:00'],
  ],
  [
    'has no gap where its stretches overlap',
    nights('0 * * * *', '90m'),
    '2030-10-26T12:00Z',
    6,
    ['10-26T12:00'],
  ],
])('a schedule %s', async (_what, settings, from, hours, expected) => {
  expect(await hibernations(settings, from, hours)).toEqual(expected);
});

test('a schedule begins once if its time is repeated', async () => {
  expect(await hibernations(nights('30 2 * * *', '20m'), '2030-10-26T12:00Z', 24)).toHaveLength(2);
});

test.each(['2030-03-30T22:00Z', '2030-10-26T22:00Z'])(
  'an operator that starts after %s agrees with one that has run',
  (from) => {
    const [window] = nights('30 2 * * *', '45m').schedules;
    const start = Date.parse(from);
    const begins = windowAt(window, start).changesAt;
    for (let now = start; now < start + 7 * 3600_000; now += 5 * 60_000)
      expect(windowAt(window, now).isOpen, timestamp(now)).toBe(now >= begins && now < begins + 45 * 60_000);
  },
);

test('a schedule can only lower a limit', () => {
  const schedules = [{ schedule: '0 0 * * *', duration: '1h', limits: { nodes: 2, memory: '2Ti', gpus: 0 } }];
  const settings = { limits: { nodes: 5, memory: '1600Gi' }, schedules };
  expect(inForceAt(settings, 0).limits).toEqual({ nodes: 2, memory: '1600Gi', gpus: 0 });
  expect(inForceAt(settings, 3600_000).limits).toEqual(settings.limits);
});

test('no override raises a limit, at any time', () => {
  const limits = fc.record({ nodes: fc.nat(9), cpu: fc.nat(9) }, { requiredKeys: [] });
  const schedule = fc.record({
    schedule: fc.constantFrom('0 0 * * *', '0 1 * * *'),
    duration: fc.constant('1h'),
    limits,
  });
  const settings = fc.record(
    { limits, schedules: fc.array(schedule, { maxLength: 2 }) },
    { requiredKeys: [] },
  );
  const registry = Registry.load();
  const property = fc.property(settings, settings, fc.constantFrom(0, 3600_000), (spec, override, now) => {
    const policies = policyLayers([{ metadata: { name: 'p' }, spec }], registry, () => undefined);
    const cluster = { key: 'a/b', namespace: 'a', labels: {} };
    const merged = resolve({
      cluster,
      operator: {},
      policies,
      override: overrideLayer(override, registry),
    }).settings;
    const [before, after] = [spec, merged].map((each) => capacityOfLimits(inForceAt(each, now).limits ?? {}));
    expect(lacking(after, before)).toBeUndefined();
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

const schedule = (fields) => ({
  schedules: [{ schedule: '0 20 * * *', duration: '1h', hibernate: true, ...fields }],
});

test.each([
  [schedule({ schedule: '0 25 * * *' }), 'schedules.0: CronPattern: Invalid value for hour'],
  [schedule({ schedule: '0 0 31 2 *' }), 'names a day that does not exist'],
  [schedule({ schedule: '@daily' }), 'five fields'],
  [schedule({ timeZone: 'Europe/Atlantis' }), '"Europe/Atlantis" is not a time zone'],
  [schedule({ duration: '0h' }), 'above zero'],
  [schedule({ duration: '11' }), 'such as 11h'],
  [schedule({ hibernate: false }), 'it needs limits, or hibernate: true'],
  [{ limits: { memory: '1600' } }, 'limits.memory: must be a number with a unit'],
  [{ limits: { nodes: -1 } }, 'limits.nodes'],
  [{ nodePools: [{ name: 'a' }, { name: 'a' }] }, 'a is listed twice'],
  [{ nodePools: [{ name: 'a', spec: { text: 'x'.repeat(70_000) } }] }, 'at most 64 KiB'],
])('invalid settings are refused with their cause, case %#', (spec, cause) => {
  const [layer] = policyLayers([{ metadata: { name: 'p' }, spec }], Registry.load(), () => undefined);
  expect(layer.problem).toContain(cause);
});
