// Answers that a healthy service does not give. Signatures and links are tested on a real one, in test/e2e.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { S3Store } from '../../src/bootstrap/stores/s3.ts';
import { closeServer, listenOnLoopback } from '../../src/sandbox/servers/loopback.ts';
import { systemClock } from '../../src/util/clock.ts';
import { askWeb } from '../../src/util/web.ts';

const storeAt = (url) =>
  new S3Store({
    url,
    region: 'us-east-1',
    clock: systemClock,
    accessKeyID: 'id',
    secretAccessKey: 'key',
    prefix: 'ns/demo/',
  });

/** `respond` gives a status, and perhaps headers and a body. */
async function bucket(respond) {
  const requests = [];
  const server = createServer(async (request, response) => {
    requests.push({ method: request.method, url: request.url, body: await text(request) });
    const [status, headers = {}, body = ''] = respond(request);
    response.writeHead(status, headers).end(body);
  });
  onTestFinished(() => closeServer(server));
  const address = await listenOnLoopback(server);
  return { server, address, requests, store: storeAt(`http://${address}/bucket`) };
}

const anonymously = (status) =>
  bucket(({ headers }) => (headers.authorization ? [200] : [status, { location: '/elsewhere' }]));
const PROBE = ['PUT', 'GET', 'DELETE'].map((method) => ({ method, url: '/bucket/ns/demo/privacy-probe' }));

test.each([400, 401, 403, 404])('stores a payload where an anonymous read gets %i', async (status) => {
  const { store, requests } = await anonymously(status);
  await store.put('a', 'sécret');
  expect(requests).toMatchObject([...PROBE, { method: 'PUT', url: '/bucket/ns/demo/a', body: 'sécret' }]);
});

test.each([
  ...[200, 206].map((status) => [status, 'make the bucket private']),
  ...[301, 307, 408, 429, 500, 503].map((status) => [status, `an anonymous read got status ${status}`]),
])('stores nothing where an anonymous read gets %i', async (status, cause) => {
  const { store, requests } = await anonymously(status);
  await expect(store.put('a', 'secret')).rejects.toThrow(cause);
  expect(requests).toMatchObject(PROBE);
});

test.each([
  [
    301,
    'PermanentRedirect',
    'eu-west-1',
    ': the bucket is in eu-west-1, so name that in the url and the region',
  ],
  [403, 'AccessDenied', 'us-east-1', ''],
  [503, 'SlowDown', 'not a region', ''],
])('an error %i gives its code and any other region, and no more', async (status, code, region, advice) => {
  const body = `<Error><Code>${code}</Code><StringToSign>private</StringToSign></Error>`;
  const { store, address } = await bucket(() => [status, { 'x-amz-bucket-region': region }, body]);
  await expect(store.list()).rejects.toMatchObject({
    message: `http://${address}/bucket answers GET with ${status} ${code}${advice}`,
  });
});

test('lists past a page that is empty', async () => {
  const pages = new Map([
    [null, '<NextContinuationToken>a+b/c=</NextContinuationToken>'],
    [
      'a+b/c=',
      '<Contents><Key>ns/demo/007</Key><LastModified>1970-01-01T00:00:01Z</LastModified></Contents>',
    ],
  ]);
  const { store } = await bucket(({ url }) => {
    const page = pages.get(new URLSearchParams(url.split('?')[1]).get('continuation-token'));
    return [200, {}, `<ListBucketResult>${page}</ListBucketResult>`];
  });
  expect(await store.list()).toEqual([{ name: '007', storedAt: 1000 }]);
});

test('goes through HTTPS_PROXY', async () => {
  const { server, address } = await bucket(() => [500]);
  server.on('connect', (_request, socket) =>
    socket.end('HTTP/1.1 407 Proxy Authentication Required\r\n\r\n'),
  );
  onTestFinished(() => vi.unstubAllEnvs());
  vi.stubEnv('https_proxy', `http://${address}`).stubEnv('no_proxy', '').stubEnv('NO_PROXY', '');
  await expect(storeAt(`https://${address}/bucket`).list()).rejects.toThrow('answers GET with 407');
});

test('gives up on a proxy that never opens its tunnel, and hangs up', async () => {
  const { server, address } = await bucket(() => [500]);
  const hungUp = once(server, 'connect').then(([, socket]) => once(socket.resume(), 'end'));
  onTestFinished(() => vi.unstubAllEnvs());
  vi.stubEnv('https_proxy', `http://${address}`).stubEnv('no_proxy', '').stubEnv('NO_PROXY', '');
  await expect(askWeb({ url: new URL(`https://${address}`), timeoutMs: 500 })).rejects.toThrow(
    'no answer within',
  );
  await hungUp;
});
