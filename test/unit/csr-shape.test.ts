import fc from 'fast-check';
import { expect, test } from 'vitest';
import { CLIENT_SIGNER, SERVING_SIGNER } from '../../src/approval/csr.ts';
import { checkShape } from '../../src/approval/shape.ts';
import { buildCsr } from '../../src/sandbox/servers/pki.ts';

const { BasicConstraintsExtension, SubjectAlternativeNameExtension } = await import('@peculiar/x509');

const bootstrapper = { username: 'bootstrapper', groups: ['bootstrappers', 'system:authenticated'] };
const subject = [{ O: ['system:nodes'] }, { CN: ['system:node:a'] }];
const asNode = { username: 'system:node:a', groups: ['system:nodes'] };
const serving = { ...asNode, signerName: SERVING_SIGNER, usages: ['digital signature', 'server auth'] };

function check(request, spec = {}) {
  const client = { signerName: CLIENT_SIGNER, usages: ['client auth', 'digital signature'], ...bootstrapper };
  const csr = {
    metadata: { creationTimestamp: '2027-01-01T00:00:00Z' },
    spec: { ...client, request, ...spec },
  };
  return checkShape(csr, bootstrapper);
}

const derOf = (pem) => Buffer.from(pem.replace(/-----.*-----/g, ''), 'base64');
const pemOf = (der) =>
  `-----BEGIN CERTIFICATE REQUEST-----\n${der.toString('base64')}\n-----END CERTIFICATE REQUEST-----\n`;

test.each([
  ['a first request', {}, {}, 'first-client'],
  [
    'an RSA key',
    { keyType: 'rsa' },
    { usages: ['client auth', 'digital signature', 'key encipherment'] },
    'first-client',
  ],
  ['a renewal', {}, asNode, 'client-renewal'],
  ['a serving request', { dnsNames: ['a'], ipAddresses: ['10.0.0.1', '::1'] }, serving, 'serving'],
  ['another user', {}, { username: 'someone' }, 'WrongRequester'],
  [
    'the bootstrapper with a further group',
    {},
    { groups: [...bootstrapper.groups, 'more'] },
    'WrongRequester',
  ],
  [
    'the bootstrapper asking to serve',
    { dnsNames: ['a'] },
    { ...serving, ...bootstrapper },
    'WrongRequester',
  ],
  ['a node asking for another', {}, { ...asNode, username: 'system:node:b' }, 'WrongRequester'],
  ['a user named like a node', {}, { ...asNode, groups: [] }, 'WrongRequester'],
  ['another signer', {}, { signerName: 'kubernetes.io/kube-apiserver-client' }, 'WrongRequester'],
  ['a further usage', {}, { usages: ['client auth', 'digital signature', 'server auth'] }, 'WrongShape'],
  ['a missing usage', {}, { usages: ['client auth'] }, 'WrongShape'],
  ['a further organization', { subject: [...subject, { O: ['system:masters'] }] }, {}, 'WrongShape'],
  ['a second common name', { subject: [...subject, { CN: ['admin'] }] }, {}, 'WrongShape'],
  ['another organization', { subject: [{ O: ['system:masters'] }, subject[1]] }, {}, 'WrongShape'],
  ['an empty node name', { subject: [subject[0], { CN: ['system:node:'] }] }, {}, 'WrongShape'],
  ['a client request with a name', { dnsNames: ['a'] }, {}, 'WrongShape'],
  ['a serving request with no name', {}, serving, 'WrongShape'],
  ['an email address', { dnsNames: ['a'], emails: ['a@example.com'] }, serving, 'WrongShape'],
  ['a URI', { dnsNames: ['a'], uris: ['spiffe://a'] }, serving, 'WrongShape'],
  ['a wish to be a CA', { extensions: [new BasicConstraintsExtension(true)] }, {}, 'WrongShape'],
  [
    'a second list of names',
    { dnsNames: ['a'], extensions: [new SubjectAlternativeNameExtension([{ type: 'dns', value: 'b' }])] },
    serving,
    'WrongShape',
  ],
])('%s', async (_what, content, spec, expected) => {
  const result = check((await buildCsr({ subject, ...content })).pem, spec);
  expect(result.kind ?? result.reason).toBe(expected);
});

const { pem } = await buildCsr({ subject, dnsNames: ['a.example'], ipAddresses: ['10.0.0.1'] });

test.each([
  ['two blocks', pem + pem],
  ['text before the block', `note\n${pem}`],
  ['bytes after the request', pemOf(Buffer.concat([derOf(pem), Buffer.from([5, 0])]))],
  ['a truncated request', pemOf(derOf(pem).subarray(0, 100))],
  ['a huge request', pem + ' '.repeat(20_000)],
])('%s is refused', (_what, request) => {
  expect(check(request, serving).reason).toBe('WrongShape');
});

test('a damaged request is refused, or read as exactly the bytes that it has', () => {
  const damage = fc.tuple(fc.nat(derOf(pem).length - 1), fc.nat(255));
  const property = fc.property(damage, ([offset, byte]) => {
    const der = derOf(pem);
    der[offset] = byte;
    const result = check(pemOf(der), serving);
    if (result.reason) return;
    expect(result.nodeName).toBe('a');
    expect(result.dnsNames.length + result.addresses.length).toBe(2);
    for (const name of result.dnsNames) expect(der.includes(name, 0, 'latin1')).toBe(true);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
