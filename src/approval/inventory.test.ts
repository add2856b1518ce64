import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { SteppedClock } from '../../test/support/clock.ts';
import { Inventory } from './inventory.ts';
import { MAX_RECORD_AGE_MS } from './verdict.ts';

const NAME = 'ip-10-0-0-1.ec2.internal';
let clock;
beforeEach(() => void (clock = new SteppedClock()));

/** Machines `old` and `new` both have the name. Each claim is called as its machine is. */
function start() {
  const claims = new Map();
  const cloud = {
    machineID: (providerID) => providerID,
    describe: async (ids) =>
      ids.map((id) => ({ id, nodeNames: [NAME], addresses: [], launchedAt: id === 'new' ? 2 : 1 })),
  };
  const inventory = new Inventory(claims, cloud, vi.fn(), clock);
  onTestFinished(() => inventory.stop());
  const set = (name, fields) => {
    const previous = claims.get(name);
    if (fields) claims.set(name, { metadata: { name }, providerID: name, deleting: false, ...fields });
    else claims.delete(name);
    inventory.claimChanged(claims.get(name), previous);
  };
  const machines = () =>
    inventory
      .candidates(NAME)
      .map(({ machine }) => machine.id)
      .sort();
  return { inventory, set, machines };
}

test('a machine whose claim is gone still counts, for as long as another has its name', async () => {
  const { set, machines } = start();
  set('old', {});
  set('new', {});
  await clock.advance(2000);
  set('new', undefined);
  expect(machines()).toEqual(['new', 'old']);
  await clock.advance(5 * MAX_RECORD_AGE_MS);
  expect(machines()).toEqual(['new', 'old']);

  set('old', undefined);
  await clock.advance(5 * MAX_RECORD_AGE_MS);
  expect(machines()).toEqual([]);
});

test('no machine counts until the one that is registered under the name has been fetched', async () => {
  const { inventory, set, machines } = start();
  set('old', {});
  set('new', { nodeName: NAME });
  await clock.advance(2000);
  expect(machines()).toEqual([]);
  inventory.refresh(NAME, clock.now());
  await clock.advance(2000);
  expect(machines()).toEqual(['new', 'old']);
});
