import { expect, test } from 'vitest';
import { redact } from './redact.ts';
import { base64 } from './schemas.ts';

const token = 'eyJhbGciOiJSUzI1NiJ9.cGF5bG9hZC1wYXlsb2Fk.c2lnbmF0dXJl+c2ln/mF0dXJl==';
const userData = '#cloud-config\npassword: "hunter2"\ntoken: abcdef.0123456789abcdef\n';

test.each([
  ['as it is', `token=${token}.`, 'token=(hidden).'],
  ['in base64', `got ${base64(token)}`, 'got (hidden)'],
  ['in a query', `?t=${encodeURIComponent(token)}&a=b`, '?t=(hidden)&a=b'],
  ['escaped', `Invalid value: ${JSON.stringify(userData)}: too long`, 'Invalid value: "(hidden)": too long'],
  ['cut short', `bad ${token.slice(0, 38)}...`, 'bad (hidden).(hidden)...'],
  ['in part', 'abcdef.0123456789abcdef is no token', 'abcdef.(hidden) is no token'],
])('hides a secret that is quoted %s', (_how, message, expected) => {
  expect(redact(message, [token, userData])).toBe(expected);
});

test('leaves a message alone that quotes none', () => {
  const message = 'ValidatingAdmissionPolicy denied the request: enabled must be true';
  expect(redact(message, [token, 'true', '', undefined])).toBe(message);
});

test('withholds a message that would take too long to search', () => {
  const secrets = Array.from({ length: 20_000 }, (_, index) => `password${index}`);
  expect(redact('password7 '.repeat(400), secrets)).toMatch(/^the cause is withheld/);
});
