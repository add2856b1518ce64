import { expect, test } from 'vitest';
import { requireLoopback } from './loopback.ts';

test.each(['https://host.example/ignition', 'https://127.0.0.1.example', 'https://127.0.0.1@host.example'])(
  'refuses %s',
  (url) => expect(() => requireLoopback(url)).toThrow('outside the sandbox'),
);

test('accepts loopback', () => {
  expect(requireLoopback('https://127.0.0.1:6443')).toBe('https://127.0.0.1:6443');
});
