import { expect, test } from 'vitest';
import { proxyFromEnvironment } from './proxy.ts';

const HTTPS_PROXY = 'proxy.example:3128';

test.each([
  ['https://api.example.com', '', true],
  ['https://api.example.com', '*', false],
  ['https://api.example.com', 'other.example, Example.com', false],
  ['https://api.example.com', '*.example.com', false],
  ['https://example.com', '.example.com', true],
  ['https://api.notexample.com', 'example.com', true],
  ['https://api.example.com:6443', 'example.com:6443', false],
  ['https://api.example.com:6443', 'example.com:443', true],
  ['https://192.0.2.1:6443', '2001:db8::/32,192.0.2.0/24', false],
  ['https://198.51.100.1', '192.0.2.0/24', true],
  ['https://[2001:db8::1]', '2001:db8::/32', false],
  ['https://[2001:db8::1]', '2001:db8::1', false],
  ['https://127.0.0.2:6443', '', false],
  ['https://localhost:6443', '', false],
  ['https://kube-apiserver.clusters-demo.svc:6443', '', false],
])('%s with NO_PROXY=%s goes through the proxy: %s', (server, NO_PROXY, isProxied) => {
  const proxy = proxyFromEnvironment(server, { HTTPS_PROXY, NO_PROXY });
  expect(proxy?.origin).toBe(isProxied ? `http://${HTTPS_PROXY}` : undefined);
});

test('a proxy that is not a URL is not quoted', () => {
  const env = { HTTPS_PROXY: 'http://me:hunter2@' };
  expect(() => proxyFromEnvironment('https://api.example.com', env)).toThrow(/^HTTPS_PROXY is not a URL$/);
});
