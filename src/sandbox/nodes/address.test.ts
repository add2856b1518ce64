import { readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { scratchFolder } from '../servers/processes.ts';
import { replaceFile } from '../state/records.ts';
import { ADDRESS_FILES, addressChange, removeSupersededCertificates, replaceAddresses } from './address.ts';

test.each([
  ['--node-ip=10.0.0.1', '--node-ip=10.0.9.9'],
  ['10.0.0.1 a\n10.0.0.1,10.0.0.1', '10.0.9.9 a\n10.0.9.9,10.0.9.9'],
  ['https://10.0.0.1:10250/ is at 10.0.0.1.', 'https://10.0.9.9:10250/ is at 10.0.9.9.'],
])('replaces the address in %j', (text, replaced) => {
  expect(replaceAddresses(text, ['10.0.0.1'], '10.0.9.9')).toBe(replaced);
});

test.each(['10.0.0.12', '110.0.0.1', '10.0.0.1.5', '1.10.0.0.1', 'ip-10-0-0-1.ec2.internal'])(
  'replacing 10.0.0.1 leaves %s alone',
  (text) => expect(replaceAddresses(text, ['10.0.0.1'], '10.0.9.9')).toBe(text),
);

function boot(root: string, address: string, killAfter = Infinity) {
  for (const write of addressChange(root, address).slice(0, killAfter)) write();
}

function diskAt(address: string) {
  const root = scratchFolder('disk');
  boot(root, address);
  for (const file of Object.values(ADDRESS_FILES)) replaceFile(join(root, file), `10.0.0.1 ${address}`);
  return root;
}

test('only serving certificates older than the current one are removed', () => {
  const pki = scratchFolder('pki');
  const [client, old, current, next] = [
    'client-2026-01',
    'server-2026-01',
    'server-2026-02',
    'server-2026-03',
  ].map((name) => `kubelet-${name}.pem`);
  for (const name of [client, old, current, next]) replaceFile(join(pki, name), '');
  removeSupersededCertificates(pki);
  expect(readdirSync(pki)).toHaveLength(4);

  symlinkSync(join(pki, current), join(pki, 'kubelet-server-current.pem'));
  removeSupersededCertificates(pki);
  expect(readdirSync(pki)).toEqual([client, current, next, 'kubelet-server-current.pem']);
});

test('one whole start repairs any run of starts that were killed midway', () => {
  const address = fc.constantFrom('10.0.0.2', '10.0.0.21', '10.0.0.12');
  const killedStarts = fc.array(fc.tuple(address, fc.nat(4)), { maxLength: 4 });
  const repairs = fc.property(killedStarts, address, (starts, last) => {
    const root = diskAt('10.0.0.2');
    for (const [midway, killAfter] of starts) boot(root, midway, killAfter);
    boot(root, last);
    for (const file of Object.values(ADDRESS_FILES)) {
      expect(readFileSync(join(root, file), 'utf8')).toBe(`10.0.0.1 ${last}`);
    }
  });
  fc.assert(repairs, { seed: 1, numRuns: 100 });
});
