import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { ordinaryForms } from '../../../test/support/ordinary-forms.ts';
import { messageOf } from '../../util/errors.ts';
import { base64 } from '../../util/schemas.ts';
import { inlineEndpoint, parseInlineKubeconfig } from './inline.ts';

const server = 'https://api.example:6443';

function kubeconfig({ cluster = {}, user = {}, current = 'admin' } = {}) {
  return stringify({
    'current-context': current,
    contexts: [{ name: 'admin', context: { cluster: 'c', user: 'u' } }],
    clusters: [{ name: 'c', cluster: { server, 'certificate-authority-data': base64('CA'), ...cluster } }],
    users: [{ name: 'u', user }],
  });
}

function refusal(text) {
  try {
    parseInlineKubeconfig(text);
  } catch (error) {
    return messageOf(error);
  }
  return 'accepted';
}

test('reads inline certificates', () => {
  const user = { 'client-certificate-data': base64('CERT'), 'client-key-data': base64('KEY') };
  expect(parseInlineKubeconfig(kubeconfig({ user }))).toEqual({ server, ca: 'CA', cert: 'CERT', key: 'KEY' });
});

const withToken = kubeconfig({ user: { token: 'abc' } });
const withNulls = kubeconfig({ cluster: { 'proxy-url': null }, user: { token: 'abc', exec: null } });

test.each(Object.entries({ ...ordinaryForms(withToken), 'fields without a value': withNulls }))(
  'reads the same with %s',
  (_form, text) => {
    expect(parseInlineKubeconfig(text)).toEqual({ server, ca: 'CA', token: 'abc' });
  },
);

test('sends a token as a bearer', () => {
  const endpoint = inlineEndpoint(parseInlineKubeconfig(kubeconfig({ user: { token: 'abc' } })));
  expect(endpoint.credentials()).toMatchObject({
    tls: { ca: 'CA' },
    headers: { authorization: 'Bearer abc' },
  });
});

test.each([
  ['exec', { user: { exec: { command: 'plugin' } } }],
  ['auth-provider', { user: { 'auth-provider': { name: 'oidc' } } }],
  ['tokenFile', { user: { tokenFile: 'token' } }],
  ['client-key', { user: { 'client-key': 'key.pem' } }],
  ['printable ASCII', { user: { token: 'a\r\nx-header: b' } }],
  ['proxy-url', { cluster: { 'proxy-url': 'http://proxy.example' } }],
  ['certificate-authority', { cluster: { 'certificate-authority': 'ca.pem' } }],
  ['certificate-authority-data', { cluster: { 'certificate-authority-data': undefined } }],
  ['certificate-authority-data', { cluster: { 'certificate-authority-data': '' } }],
  ['insecure-skip-tls-verify', { cluster: { 'insecure-skip-tls-verify': true } }],
  ['https', { cluster: { server: 'http://api.example' } }],
  ['password', { cluster: { server: 'https://me:hunter2@api.example' } }],
  ['tls-server-name', { cluster: { 'tls-server-name': 'a\nb' } }],
  ['client-certificate', { user: { 'client-certificate': 'cert.pem' } }],
  ['current context', { current: 'missing' }],
])('refuses, and names %s', (cause, parts) => {
  expect(refusal(kubeconfig(parts))).toContain(cause);
});

test.each([
  ['an empty file', '', 'expected object'],
  ['a huge file', '#'.repeat(300_000), 'larger than'],
  ['broken YAML', 'a: 1\ntoken: "hunter2', 'line 2'],
  ['a token glued to its field', kubeconfig().replace('user: {}', 'user: {token:hunter2: 1}'), 'do not know'],
  ['two documents', `${kubeconfig()}---\n${kubeconfig()}`, 'one YAML document'],
  ['a file that is all fields', 'a: 1\n'.repeat(50_000), 'too many'],
  ['a token that reads as an alias', 'token: *hunter2', 'not YAML'],
])('refuses %s without quoting it', (_, text, cause) => {
  expect(refusal(text)).toContain(cause);
  expect(refusal(text)).not.toContain('hunter2');
});
