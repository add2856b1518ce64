import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { decide, JOIN_WINDOW_MS, MAX_RECORD_AGE_MS } from './verdict.ts';

const now = Date.UTC(2027, 0, 1);
const name = 'ip-10-0-0-1.ec2.internal';
const machine = {
  id: 'i-1',
  state: 'live',
  owned: true,
  launchedAt: now - 90_000,
  nodeNames: [name],
  dnsNames: [name, 'ip-10-0-0-1', 'kiosk.example'],
  addresses: ['10.0.0.1', '2001:db8::1'],
};
const claim = { metadata: { name: 'claim' }, deleting: false, nodeName: undefined };

function verdict(changes = {}) {
  const request = {
    kind: 'first-client',
    nodeName: name,
    dnsNames: [],
    addresses: [],
    createdAt: now,
    ...changes.request,
  };
  const candidate = {
    claim: { ...claim, ...changes.claim },
    machine: { ...machine, ...changes.machine },
    fetchedAt: changes.fetchedAt ?? now,
  };
  const result = decide(request, {
    candidates: [...(changes.others ?? []), candidate],
    nodeExists: changes.nodeExists ?? false,
    now,
  });
  return result.approved ? 'Approved' : result.refusal.reason;
}

const serving = (dnsNames, addresses = []) => ({ request: { kind: 'serving', dnsNames, addresses } });

describe('a first client request', () => {
  test.each([
    ['for a joining machine', {}, 'Approved'],
    ['for a name that only begins the same', { request: { nodeName: 'ip-10-0-0-1' } }, 'NoMachine'],
    ['on a record at its age limit', { fetchedAt: now - MAX_RECORD_AGE_MS }, 'Approved'],
    ['on an older record', { fetchedAt: now - MAX_RECORD_AGE_MS - 1 }, 'RecordTooOld'],
    ["for another cluster's machine", { machine: { owned: false } }, 'ForeignMachine'],
    ['for a machine that is ending', { machine: { state: 'ending' } }, 'MachineNotRunning'],
    ['for an existing Node', { nodeExists: true }, 'AlreadyRegistered'],
    ['for a registered claim', { claim: { nodeName: name } }, 'AlreadyRegistered'],
    ['for a claim that is being deleted', { claim: { deleting: true } }, 'ClaimDeleting'],
    ['past the window', { machine: { launchedAt: now - JOIN_WINDOW_MS - 1 } }, 'OutsideWindow'],
    ['left by an earlier holder of the name', { request: { createdAt: now - 600_000 } }, 'OutsideWindow'],
    ['without a readable time', { request: { createdAt: NaN } }, 'OutsideWindow'],
    [
      'for a name that an ended machine had',
      { others: [{ claim, machine: { ...machine, id: 'i-0', state: 'ended' }, fetchedAt: now }] },
      'Approved',
    ],
  ])('%s', (_what, changes, expected) => {
    expect(verdict(changes)).toBe(expected);
  });
});

describe('of the machines that have had a name', () => {
  const other = (changes, candidate = {}) => ({
    others: [
      {
        claim,
        machine: { ...machine, id: 'i-2', launchedAt: now - 1000, ...changes },
        fetchedAt: now,
        ...candidate,
      },
    ],
  });
  test.each([
    ['an older one does not count', other({ launchedAt: 0, owned: false }), 'Approved'],
    ['a newer one that is foreign decides', other({ owned: false }), 'ForeignMachine'],
    ['a newer one that has ended decides', other({ state: 'ended' }), 'MachineNotRunning'],
    ['a newer one with no claim decides', other({}, { claim: undefined }), 'NoMachine'],
    ['a newer one on an old record decides', other({}, { fetchedAt: 0 }), 'RecordTooOld'],
    [
      'a newer one that has registered decides',
      other({}, { claim: { ...claim, nodeName: name } }),
      'AlreadyRegistered',
    ],
    [
      'the addresses of the older one are not approved',
      { ...other({ addresses: [] }), ...serving([], ['10.0.0.1']) },
      'NameNotInRecord',
    ],
    ['neither of two that are as new counts', other({ launchedAt: machine.launchedAt }), 'NoMachine'],
    ['any claim of the newest counts', other(machine, { claim: { ...claim, deleting: true } }), 'Approved'],
  ])('%s', (_what, changes, expected) => {
    expect(verdict(changes)).toBe(expected);
  });
});

describe('a serving request', () => {
  test.each([
    ['with all that the cloud records', serving(machine.dnsNames, machine.addresses), 'Approved'],
    ['in other letters, with a trailing dot', serving([`${name.toUpperCase()}.`]), 'Approved'],
    ['with an IPv6 address spelt out', serving([], ['2001:db8:0:0:0:0:0:1']), 'Approved'],
    ['with a letter that only folds to ASCII', serving(['\u212Aiosk.example']), 'NameNotInRecord'],
    ['with a wildcard', serving(['*.ec2.internal']), 'NameNotInRecord'],
    ['with an address that only begins the same', serving([], ['10.0.0.12']), 'NameNotInRecord'],
    ['with a network for an address', serving([], ['10.0.0.1/8']), 'NameNotInRecord'],
    ['with its address as a DNS name', serving(['10.0.0.1']), 'NameNotInRecord'],
    [
      'for a claim registered under another name',
      { ...serving([name]), claim: { nodeName: 'other' } },
      'AlreadyRegistered',
    ],
    [
      'for a node that is being drained',
      { ...serving([name]), claim: { nodeName: name, deleting: true }, nodeExists: true },
      'Approved',
    ],
  ])('%s', (_what, changes, expected) => {
    expect(verdict(changes)).toBe(expected);
  });

  test('is approved exactly when the record has every name and address', () => {
    const names = fc.array(fc.oneof(fc.constantFrom(...machine.dnsNames), fc.domain()), { maxLength: 3 });
    const addresses = fc.array(fc.oneof(fc.constantFrom(...machine.addresses), fc.ipV4()), { maxLength: 3 });
    const property = fc.property(names, addresses, (dnsNames, ips) => {
      const recorded =
        dnsNames.every((each) => machine.dnsNames.includes(each)) &&
        ips.every((each) => machine.addresses.includes(each));
      expect(verdict(serving(dnsNames, ips)) === 'Approved').toBe(recorded);
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });
});
