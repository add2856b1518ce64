import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { afterAll, afterEach, beforeEach, expect, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { loadEndpoint } from './kubeconfig.ts';

const home = mkdtempSync(join(tmpdir(), 'kubeconfig-'));
mkdirSync(join(home, '.kube'));
afterAll(() => rmSync(home, { recursive: true }));

beforeEach(() => {
  vi.stubEnv('HOME', home);
  vi.stubEnv('KUBECONFIG', '');
  vi.stubEnv('KUBERNETES_SERVICE_HOST', '');
});
afterEach(() => vi.unstubAllEnvs());

function write(name, text) {
  writeFileSync(join(home, name), text);
  return join(home, name);
}

function kubeconfig(file, context, { host = context, user = { token: context }, cluster = {} } = {}) {
  const config = {
    'current-context': context,
    contexts: [{ name: context, context: { cluster: context, user: context } }],
    clusters: [{ name: context, cluster: { server: `https://${host}.example`, ...cluster } }],
    users: [{ name: context, user }],
  };
  return write(file, stringify(config));
}

const a = kubeconfig('a', 'a');
const b = kubeconfig('b', 'b');
kubeconfig('.kube/config', 'home');

test('the flag beats KUBECONFIG, which beats the home folder', () => {
  expect(loadEndpoint({}).server).toBe('https://home.example');
  vi.stubEnv('KUBECONFIG', b);
  expect(loadEndpoint({}).server).toBe('https://b.example');
  expect(loadEndpoint({ kubeconfig: a }).server).toBe('https://a.example');
});

test('the files of KUBECONFIG merge, the first of a name wins, and missing ones are passed over', async () => {
  const shadowed = kubeconfig('shadowed', 'a', { host: 'shadowed' });
  vi.stubEnv('KUBECONFIG', [join(home, 'missing'), a, shadowed, b].join(delimiter));
  expect(loadEndpoint({}).server).toBe('https://a.example');
  const { headers } = await loadEndpoint({ context: 'b' }).credentials();
  expect(Object.values(headers)).toEqual(['Bearer b']);
});

test('a file that it names is found beside it', async () => {
  write('ca.pem', 'CA');
  const file = kubeconfig('relative', 'r', { cluster: { 'certificate-authority': 'ca.pem' } });
  expect(String((await loadEndpoint({ kubeconfig: file }).credentials()).tls.ca)).toBe('CA');
});

test('a wrong context or file gives one line that names it, and none of its content', () => {
  expect(() => loadEndpoint({ kubeconfig: a, context: 'x' })).toThrow('no context "x"; it has: a');
  expect(() => loadEndpoint({ kubeconfig: join(home, 'missing') })).toThrow(
    /^cannot read the kubeconfig.*ENOENT/,
  );
  expect(() => loadEndpoint({ kubeconfig: write('empty', '\n') })).toThrow('it has: none');
  const dangling = write('dangling', 'current-context: a\ncontexts: [{name: a, context: {cluster: gone}}]');
  expect(() => loadEndpoint({ kubeconfig: dangling })).toThrow('no cluster "gone"');
  const broken = write('broken', 'users:\n- token: hunter2\n bad: [');
  expect(() => loadEndpoint({ kubeconfig: broken })).toThrow(/^cannot read the kubeconfig (?!.*hunter2).*$/);
  vi.stubEnv('KUBECONFIG', join(home, 'missing'));
  expect(() => loadEndpoint({})).toThrow('KUBECONFIG names no file that exists');
});
