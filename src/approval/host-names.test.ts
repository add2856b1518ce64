import { expect, test } from 'vitest';
import { hostOf, likelyHosts } from './host-names.ts';

const byAddress = { id: 'i-1', nodeNames: ['ip-10-0-0-1.ec2.internal'], addresses: ['10.0.0.1'] };
const byID = { ...byAddress, nodeNames: ['i-1.ec2.internal'] };
const nameless = { ...byAddress, nodeNames: [] };

test.each([
  ['ip-10-0-0-1.corp.example', byAddress, true],
  ['IP-10-0-0-1', byAddress, true],
  ['i-1.corp.example', byAddress, true],
  ['ip-10-0-0-1.corp.example', byID, true],
  ['ip-10-0-0-1', nameless, true],
  ['ip-10-0-0-11.ec2.internal', byAddress, false],
  ['', byAddress, false],
])('%s may be the name of %j: %s', (name, machine, resembles) => {
  expect(likelyHosts(machine).includes(hostOf(name))).toBe(resembles);
});
