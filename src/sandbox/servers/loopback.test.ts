import { expect, test } from 'vitest';
import { requireLoopback } from './loopback.ts';

test.each(['https://host.example/ignition', 'https://127.0.0.1.example', 'https://127.0.0.1@host.example'])(
  'refuses %s',
  (url) => expect(() => requireLoopback(url)).toThrow('outside the sandbox'),
);

test.each(['https://127.0.0.1:6443', 'https://127.0.0.2:6443'])('accepts %s', (url) => {
  expect(requireLoopback(url)).toBe(url);
});
