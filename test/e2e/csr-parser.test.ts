// Our reading of a request beside that of Go's crypto/x509, which the API server and the signer use.
import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseRequest } from '../../src/approval/request.ts';
import { packagePath } from '../../src/util/package-files.ts';
import { addressBytes, dns, ip, OID, pemOf, signed } from '../support/csr/der.ts';
import { signerReads } from '../support/csr/signer.ts';
import { everyIntrusion, kubeletInfo, tamperedWith } from '../support/csr/tampering.ts';

const names = [dns('node.example'), ip('10.0.0.1'), ip('2001:db8::1')];
const infos = [kubeletInfo('node', []), kubeletInfo('node', names)];
const honest = [...infos.map((info) => signed(info)), signed(kubeletInfo('node', names, 'rsa'), 'rsa')];
const requests = [
  ...honest.map((der) => pemOf(der)),
  ...infos.flatMap(everyIntrusion),
  ...infos.flatMap((info) => fc.sample(tamperedWith(info), { seed: 1, numRuns: 5000 })),
];

const output = execFileSync('go', ['run', packagePath('test/e2e/csr/read.go')], {
  input: JSON.stringify(requests),
  maxBuffer: Infinity,
});
// Null for one that the API server would not store.
const readings = JSON.parse(output.toString());

function ourReading(pem) {
  try {
    return parseRequest(pem);
  } catch {
    return undefined;
  }
}

const readByBoth = requests.flatMap((pem, index) => {
  const ours = readings[index] && ourReading(pem);
  return ours ? [{ pem, ours, theirs: readings[index] }] : [];
});

test('Go accepts the honest requests, and many that we refuse', () => {
  expect(readings.slice(0, honest.length)).not.toContain(null);
  expect(readByBoth.length).toBeGreaterThan(1000);
  expect(readings.filter(Boolean).length - readByBoth.length).toBeGreaterThan(1000);
});

test('where both accept a request, both read the same identity', () => {
  for (const { pem, ours, theirs } of readByBoth) {
    expect(theirs, pem).toEqual({
      commonName: ours.commonName,
      organizations: [ours.organization],
      subjectFields: 2,
      dnsNames: ours.dnsNames,
      addresses: ours.addresses.map(addressBytes),
      otherNames: 0,
    });
  }
});

test("the unit tests' model of the signer overlooks nothing that Go reads", () => {
  for (const [index, theirs] of readings.entries()) {
    if (!theirs) continue;
    const { subject, names: modelled } = signerReads(requests[index]);
    expect(subject.length, requests[index]).toBeGreaterThanOrEqual(theirs.subjectFields);
    expect(modelled, requests[index]).toEqual(
      expect.arrayContaining([
        ...theirs.dnsNames.map((name) => `82=${Buffer.from(name).toString('hex')}`),
        ...theirs.addresses.map((bytes) => `87=${bytes}`),
      ]),
    );
  }
  for (const { pem, theirs } of readByBoth) {
    expect(signerReads(pem).subject, pem).toContain(`${OID.commonName}=${theirs.commonName}`);
  }
});
