import { expect, test } from 'vitest';
import { unclaimedMachines } from './start-guard.ts';

test.each([
  ['a claim names it', {}, { providerID: 'cloud:///m' }, []],
  ['no claim names it', {}, { providerID: 'cloud:///other' }, ['m']],
  ['it is ending anyway', { state: 'ending' }, {}, []],
  ['its launch was cut short, and would be made again', {}, {}, ['m']],
  ['its launch was cut short, and will be taken up', { claimName: 'c' }, {}, []],
  [
    'the claim that it was for has another machine',
    { claimName: 'c' },
    { providerID: 'cloud:///other' },
    ['m'],
  ],
  ['the claim that it was for is gone', { claimName: 'gone' }, {}, ['m']],
])('a machine, where %s', async (_what, machine, claim, unclaimed) => {
  const cloud = {
    listOwned: async () => [{ id: 'm', state: 'live', ...machine }],
    machineID: (providerID) => providerID.replace('cloud:///', ''),
  };
  expect(await unclaimedMachines(cloud, [{ metadata: { name: 'c' }, ...claim }])).toEqual(unclaimed);
});
