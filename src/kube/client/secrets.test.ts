import { expect, test } from 'vitest';
import { redact } from '../../util/redact.ts';
import { base64 } from '../../util/schemas.ts';
import { secretsOfRequest } from './secrets.ts';

test.each([
  ['/secrets/a?fieldManager=b', { data: { file: base64('hunter2') } }, [base64('hunter2'), 'hunter2']],
  ['/configmaps/a', { data: { file: 'public' } }, []],
  ['/classes/a', { spec: { userData: 'script', role: 'public' } }, ['script']],
  [
    '/configs/a',
    { spec: { files: [{ path: '/key', content: 'pem' }], join: { token: 't.t' } } },
    ['t.t', 'pem'],
  ],
  ['/pods/own', { env: ['own', 'hunter2'].map((value) => ({ name: 'A', value })) }, ['hunter2']],
  [
    '/pods/a',
    { annotations: { last: '{"env": [{"name": "A", "value": "hunter2"}]}', odd: '{' } },
    ['hunter2'],
  ],
])('finds the secrets of a write to %s', (path, body, secrets) => {
  expect(secretsOfRequest(path, body, 'Bearer credential')).toEqual(['credential', ...secrets]);
});

test('finds a secret however deep it lies', () => {
  const annotation = `${'{"a":'.repeat(5000)}{"token":"hunter2"}${'}'.repeat(5000)}`;
  expect(secretsOfRequest('/classes/a', { annotation })).toEqual(['hunter2']);
});

test('takes embedded JSON past what it will parse for a secret as a whole', () => {
  const last = '{"token":"0123456789abcdef"}';
  const secrets = secretsOfRequest('/classes/a', [...Array(100).fill('{}'), last]);
  expect(redact('got 0123456789abcdef', secrets)).toBe('got (hidden)');
});
