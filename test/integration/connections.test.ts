// The client must connect where the real kubectl does, and refuse where it refuses.
import 'reflect-metadata';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ExtendedKeyUsage, ExtendedKeyUsageExtension } from '@peculiar/x509';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { KubeClient } from '../../src/kube/client/client.ts';
import { inlineEndpoint, parseInlineKubeconfig } from '../../src/kube/kubeconfig/inline.ts';
import { loadEndpoint } from '../../src/kube/kubeconfig/load.ts';
import { Identified } from '../../src/kube/objects/metadata.ts';
import { ConfigMaps, manifest } from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { run, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { ensureTools } from '../../src/sandbox/servers/tools.ts';
import { packagePath } from '../../src/util/package-files.ts';
import { base64 } from '../../src/util/schemas.ts';
import { issue } from '../support/certificates.ts';
import { useCluster } from '../support/cluster.ts';
import { connectProxy, frontEnd, socksProxy } from '../support/front-end.ts';

const cluster = await useCluster({ controllers: false });
const { kubectl } = await ensureTools();
const folder = scratchFolder('kubeconfigs');
const PATH = '/api/v1/namespaces/default';
/** Only a proxy of this test is ever asked for this name. */
const PROXIED_HOST = 'api.cluster.invalid';
afterEach(() => vi.unstubAllEnvs());

const root = await issue('root', { isAuthority: true });
const expiredRoot = await issue('root', { isAuthority: true, renews: root, isExpired: true });
const stranger = await issue('stranger', { isAuthority: true });
const middle = await issue('middle', { isAuthority: true, issuer: root });
const sibling = await issue('sibling', { isAuthority: true, issuer: root });
const serving = (options = {}) =>
  issue('server', { issuer: root, hosts: ['127.0.0.1', PROXIED_HOST], ...options });
const user = (options = {}) => issue('user', { issuer: root, ...options });
const usual = { serving: await serving(), user: await user() };
const underMiddle = await serving({ issuer: middle });
const selfSigned = await serving({ issuer: undefined });
const rsaUser = await user({ keyType: 'RSA' });

const withChain = (leaf, ...rest) => ({ ...leaf, cert: [leaf, ...rest].map(({ cert }) => cert).join('') });
const withKey = (holder, type, before = '') => ({
  ...holder,
  key: before + holder.privateKey.export({ type, format: 'pem' }),
});
const pem = (type, content) => `-----BEGIN ${type}-----\n${content}\n-----END ${type}-----\n`;
const named = async (host, asked) => ({
  serving: await serving({ hosts: [host] }),
  cluster: { 'tls-server-name': asked },
});

function file(name, content) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

/** Starts a row's servers, and gives the kubeconfig and the environment that lead to them. */
async function setUp(row) {
  const { ca = root.cert, serving = usual.serving, user = usual.user, front = {} } = row;
  const port = await frontEnd(cluster, { cert: serving.cert, key: serving.key, ca: root.cert, ...front });
  const proxy = await row.proxy?.(port);
  const scheme = front.protocol === 'plain' ? 'http' : 'https';
  const target = {
    server: `${scheme}://${proxy ? PROXIED_HOST : '127.0.0.1'}:${port}${front.prefix ?? ''}`,
    'certificate-authority-data': ca ? base64(ca) : undefined,
    'proxy-url': row.proxyVariable ? undefined : proxy,
    ...row.cluster,
  };
  const login = row.login ?? {
    'client-certificate-data': base64(user.cert),
    'client-key-data': base64(user.key),
  };
  const text = JSON.stringify({
    'current-context': 'it',
    contexts: [{ name: 'it', context: { cluster: 'it', user: 'it' } }],
    clusters: [{ name: 'it', cluster: target }],
    users: [{ name: 'it', user: { ...login, ...row.as } }],
  });
  const env = { ...row.env, ...(row.proxyVariable && { [row.proxyVariable]: proxy }) };
  for (const name of ['HTTPS_PROXY', 'https_proxy', 'NO_PROXY', 'no_proxy']) vi.stubEnv(name, undefined);
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  return { text, kubeconfig: file('kubeconfig', text), env };
}

function clientOf(endpoint) {
  const client = new KubeClient(endpoint);
  onTestFinished(() => client.close());
  return client;
}

/** Whether each client can read through the row's set-up, and why not. */
async function outcomes(row) {
  const { text, kubeconfig, env } = await setUp(row);
  const args = ['--kubeconfig', kubeconfig, 'get', '--raw', PATH];
  const attempts = {
    kubectl: () => run(kubectl, args, { env: { HOME: folder, ...env } }),
    management: () => clientOf(loadEndpoint({ kubeconfig })).request('GET', PATH),
    guest: () => clientOf(inlineEndpoint(parseInlineKubeconfig(text))).request('GET', PATH),
  };
  const results = {};
  for (const [who, attempt] of Object.entries(attempts)) {
    results[who] = await Promise.resolve()
      .then(attempt)
      .then(
        () => 'connects',
        (error) => `fails: ${error.message}`,
      );
  }
  return results;
}

const FAILS = expect.stringMatching(/^fails: /);
const HTTP1 = { protocol: 'http/1.1' };
const viaProxy = async (port) => `http://127.0.0.1:${await connectProxy(port)}`;
const viaSocks = async (port) => `socks5://127.0.0.1:${await socksProxy(port)}`;
const viaLogin = (login) => async (port) =>
  `http://${login}@127.0.0.1:${await connectProxy(port, 'me:p@ss')}`;
const KEY_TYPES = ['P-384', 'P-521', 'RSA', 'Ed25519'];
const keyRows = await Promise.all(
  KEY_TYPES.map(async (keyType) => [
    `${keyType} keys`,
    { serving: await serving({ keyType }), user: await user({ keyType }) },
  ]),
);

test.each([
  ['a root CA', {}],
  ['a root CA, and a server that sends its chain', { serving: withChain(underMiddle, middle) }],
  ['an intermediate CA alone', { ca: middle.cert, serving: underMiddle }],
  [
    'an intermediate CA, and a server that sends the root too',
    { ca: middle.cert, serving: withChain(underMiddle, middle, root) },
  ],
  ['both CAs in the bundle', { ca: root.cert + middle.cert, serving: underMiddle }],
  ["the server's own certificate as the CA", { ca: usual.serving.cert }],
  ['a self-signed server', { ca: selfSigned.cert, serving: selfSigned }],
  ['an expired copy of the CA first', { ca: expiredRoot.cert + root.cert }],
  [
    'a bundle with text and CRLF',
    { ca: `# ours\n${stranger.cert}subject=root\n${root.cert}`.replaceAll('\n', '\r\n') },
  ],
  ['a broken certificate in the bundle', { ca: pem('CERTIFICATE', 'AAAA') + root.cert }],
  ...keyRows,
  ['a PKCS #1 key', { user: withKey(rsaUser, 'pkcs1') }],
  [
    'a SEC 1 key after its parameters',
    { user: withKey(usual.user, 'sec1', pem('EC PARAMETERS', 'BggqhkjOPQMBBw==')) },
  ],
  [
    'a key and a certificate in one file',
    { user: { cert: rsaUser.key + rsaUser.cert, key: rsaUser.cert + rsaUser.key } },
  ],
  ['a client certificate with its chain', { user: withChain(await user({ issuer: middle }), middle) }],
  ['a token', { front: { authorization: 'Bearer abc' }, login: { token: 'abc' } }],
  ['a server name', await named('api.example', 'API.example.')],
  ['a server name under a wildcard', await named('*.example.com', 'api.example.com')],
  ['an IPv4 address as the server name', await named('192.0.2.1', '192.0.2.1')],
  ['an IPv6 address as the server name', await named('2001:db8::1', '2001:db8::1')],
  ['an empty server name', { cluster: { 'tls-server-name': '' } }],
  ['TLS 1.2', { front: { maxVersion: 'TLSv1.2' } }],
  ['a path before the API', { front: { prefix: '/k8s/clusters/c-1' } }],
  ['a front end without HTTP/2', { front: HTTP1 }],
  ['a front end that names no protocol', { front: { ...HTTP1, ALPNProtocols: [] } }],
  ['HTTPS_PROXY', { proxy: viaProxy, proxyVariable: 'HTTPS_PROXY' }],
  [
    'https_proxy with a password, and no HTTP/2',
    { proxy: viaLogin('me:p%40ss'), proxyVariable: 'https_proxy', front: HTTP1 },
  ],
])('all connect with %s', async (_what, row) => {
  expect(await outcomes(row)).toEqual({ kubectl: 'connects', management: 'connects', guest: 'connects' });
});

// A guest's kubeconfig is untrusted, and may not choose these.
test.each([
  ['no verification', { ca: '', cluster: { 'insecure-skip-tls-verify': true } }],
  ["a CA in the system's store", { ca: '', env: { SSL_CERT_FILE: file('system.pem', root.cert) } }],
  ['plain HTTP, as from `kubectl proxy`', { front: { protocol: 'plain' } }],
  [
    'a password',
    { front: { authorization: `Basic ${base64('me:pass')}` }, login: { username: 'me', password: 'pass' } },
  ],
  ['an impersonated group', { as: { as: 'someone', 'as-uid': '1', 'as-groups': ['system:masters'] } }],
  ['an HTTP proxy-url', { proxy: viaProxy }],
  [
    'an HTTPS proxy-url',
    { proxy: async (port) => `https://127.0.0.1:${await connectProxy(port, '', usual.serving)}` },
  ],
  ['a SOCKS proxy-url', { proxy: viaSocks }],
])("all but a guest's client connect with %s", async (_what, row) => {
  expect(await outcomes(row)).toEqual({ kubectl: 'connects', management: 'connects', guest: FAILS });
});

const onlyForClients = [new ExtendedKeyUsageExtension([ExtendedKeyUsage.clientAuth])];
test.each([
  ['another CA', { ca: stranger.cert }],
  ['another CA, and no HTTP/2', { ca: stranger.cert, front: HTTP1 }],
  ['another CA, behind a proxy', { ca: stranger.cert, proxy: viaProxy, proxyVariable: 'HTTPS_PROXY' }],
  [
    'another intermediate of the same root',
    { ca: sibling.cert, serving: withChain(underMiddle, middle, root) },
  ],
  ['a chain that lacks its intermediate', { serving: underMiddle }],
  ['a CA that is no certificate', { ca: 'text' }],
  ['an expired CA', { ca: expiredRoot.cert }],
  ['an expired server', { serving: await serving({ isExpired: true }) }],
  [
    'a server that a mere user has signed',
    { serving: withChain(await serving({ issuer: usual.user }), usual.user) },
  ],
  ["a client's certificate on the server", { serving: await serving({ extensions: onlyForClients }) }],
  ['a certificate for another host', { serving: await serving({ hosts: ['other.example'] }) }],
  ['another server name', await named('127.0.0.1', 'api.example')],
  ['another address as the server name', await named('127.0.0.1', '192.0.2.1')],
  ['a key of another certificate', { user: { ...usual.user, key: stranger.key } }],
  ['a client that the server does not know', { user: await user({ issuer: stranger }) }],
  ['a wrong password for the proxy', { proxy: viaLogin('me:wrong'), proxyVariable: 'HTTPS_PROXY' }],
])('none connects with %s', async (_what, row) => {
  expect(await outcomes(row)).toEqual({ kubectl: FAILS, management: FAILS, guest: FAILS });
});

test('unlike kubectl, the client refuses a server certificate that is for any use but does not list serving', async () => {
  const anyUse = new ExtendedKeyUsageExtension(['2.5.29.37.0']);
  const row = { serving: await serving({ extensions: [anyUse] }) };
  expect(await outcomes(row)).toEqual({ kubectl: 'connects', management: FAILS, guest: FAILS });
});

test('the built command gets through a SOCKS proxy, whose code it loads only then', async () => {
  const { kubeconfig } = await setUp({ proxy: viaSocks, front: HTTP1 });
  const command = [packagePath('dist/autoprovision.js'), 'status', '--kubeconfig', kubeconfig];
  await expect(run(process.execPath, command)).rejects.toThrow("does not have autoprovision's CRDs");
});

test.each([
  ['HTTP/1.1', { front: HTTP1 }],
  ['a proxy', { proxy: viaProxy }],
  ['a front end with two streams to a connection', { front: { settings: { maxConcurrentStreams: 2 } } }],
])('watches and writes work over %s', async (_what, row) => {
  const client = clientOf(loadEndpoint(await setUp(row)));
  const ref = { namespace: 'default', name: 'watched' };
  const caches = [1, 2, 3].map(() => new Cache(client, { resource: ConfigMaps, schema: Identified }));
  onTestFinished(() => caches.forEach((cache) => cache.stop()));
  await Promise.all(caches.map((cache) => cache.attempted));
  const seen = () => caches.filter((cache) => cache.get(ref)).length;

  await client.apply(manifest(ConfigMaps, ref, { data: { large: 'é'.repeat(200_000) } }));
  await expect.poll(seen).toBe(3);
  await expect(client.delete(ConfigMaps, ref, { uid: 'another' })).rejects.toMatchObject({ code: 409 });
  await client.delete(ConfigMaps, ref);
  await expect.poll(seen).toBe(0);
});
