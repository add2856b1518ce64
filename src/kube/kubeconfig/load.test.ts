import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { afterAll, afterEach, beforeEach, expect, test, vi } from 'vitest';
import { parse, stringify } from 'yaml';
import { ordinaryForms } from '../../../test/support/ordinary-forms.ts';
import { loadEndpoint } from './load.ts';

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

const credentialsIn = (file) => loadEndpoint({ kubeconfig: file }).credentials();

test.each(Object.entries(ordinaryForms(readFileSync(a, 'utf8'))))(
  'reads the same with %s',
  async (_form, text) => {
    const endpoint = loadEndpoint({ kubeconfig: write('form', text) });
    expect(endpoint.server).toBe('https://a.example');
    expect(await endpoint.credentials()).toEqual(await credentialsIn(a));
  },
);

test('a context, its cluster and its user may be in three files, beside empty ones', async () => {
  mkdirSync(join(home, 'users'));
  write('users/token', 'from-file\n');
  const files = [
    write('comment', '# nothing yet\n'),
    write('fresh', 'clusters: null\ncontexts: null\ncurrent-context: ""\npreferences: {}\nusers: null\n'),
    write('context', 'current-context: 2024\ncontexts: [{name: 2024, context: {cluster: b, user: u}}]'),
    write(
      'users/config',
      'users: [{name: u, user: {tokenFile: token, as: viewer}}]\nclusters: [{name: odd}]',
    ),
    '',
    b,
  ];
  vi.stubEnv('KUBECONFIG', files.join(delimiter));
  const endpoint = loadEndpoint({});
  expect(endpoint.server).toBe('https://b.example');
  expect((await endpoint.credentials()).headers).toEqual({
    authorization: 'Bearer from-file',
    'impersonate-user': 'viewer',
  });
});

test("in a pod, it is the Service's address", () => {
  vi.stubEnv('KUBERNETES_SERVICE_HOST', '::1');
  vi.stubEnv('KUBERNETES_SERVICE_PORT', '6443');
  expect(loadEndpoint({}).server).toBe('https://[::1]:6443');
});

test('the server keeps its path, and loses a password that errors would show', () => {
  const withServer = (server) => ({ kubeconfig: kubeconfig('server', 's', { cluster: { server } }) });
  expect(loadEndpoint(withServer('https://me:hunter2@a.example/k8s/')).server).toBe('https://a.example/k8s');
  expect(() => loadEndpoint(withServer('me:hunter2@a.example'))).toThrow(/^(?!.*hunter2).*not a URL/);
});

test.each([
  ['YAML', (text) => text],
  ['YAML with CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['JSON', (text) => JSON.stringify(parse(text))],
  ['base64', (text) => btoa(text)],
])('%s in place of a path is not shown', (_form, encode) => {
  const file = kubeconfig('content', 'c', { user: { token: 'hunter2'.repeat(5) } });
  const content = encode(readFileSync(file, 'utf8'));
  const refusal = /^\S+ holds the content of a file; give its path$/;
  expect(() => loadEndpoint({ kubeconfig: content })).toThrow(refusal);
  vi.stubEnv('KUBECONFIG', content);
  expect(() => loadEndpoint({})).toThrow(refusal);
});

test.each(['client-key', 'tokenFile'])(
  'a credential in place of the path of %s is not shown',
  async (field) => {
    const file = kubeconfig('misplaced', 'm', { user: { [field]: 'hunter2' } });
    await expect(credentialsIn(file)).rejects.toThrow(new RegExp(`^(?!.*hunter2).*${field} names: ENOENT$`));
  },
);

test('a plugin beside the file is run, and run again at once after it has failed', async () => {
  const plugin = (output) =>
    writeFileSync(join(home, 'plugin'), `#!/bin/sh\necho '${output}'`, { mode: 0o755 });
  const file = kubeconfig('exec', 'e', { user: { exec: { command: './plugin', args: null, env: null } } });
  const endpoint = loadEndpoint({ kubeconfig: file });
  plugin('hunter2');
  await expect(endpoint.credentials()).rejects.toThrow(/plugin failed: its output is not JSON$/);
  plugin(
    JSON.stringify({ status: { token: 'issued', clientCertificateData: 'CERT', clientKeyData: 'KEY' } }),
  );
  expect(await endpoint.credentials()).toMatchObject({
    tls: { cert: 'CERT', key: 'KEY' },
    headers: { authorization: 'Bearer issued' },
  });
});
