import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { afterAll, describe, expect, test, vi } from 'vitest';
import { systemClock as clock } from '../util/clock.ts';
import { log } from '../util/log.ts';
import { UnleashSource } from './unleash.ts';

const TOKEN = 'default:production.s3cret';
const cluster = { id: 'id-1', name: 'demo', namespace: 'clusters', platform: 'AWS', labels: {} };
const soon = { timeout: 10_000, interval: 10 };

vi.stubEnv('no_proxy', '127.0.0.1');
vi.spyOn(log, 'info').mockReturnValue();
const warn = vi.spyOn(log, 'warn').mockReturnValue();
const cleanups = [];
afterAll(() => cleanups.forEach((cleanup) => cleanup()));

const listing = (features) => (request, response) => {
  const body = JSON.stringify({ version: 2, features });
  const etag = `"${createHash('sha256').update(body).digest('hex')}"`;
  if (request.headers['if-none-match'] === etag) response.writeHead(304).end();
  else response.writeHead(200, { etag }).end(body);
};
const flag = (enabled, ...others) => listing([{ name: 'Autoprovision', enabled }, ...others]);
const status = (code) => (request, response) => response.writeHead(code).end(request.headers.authorization);
const hang = () => undefined;

async function start(respond) {
  const unleash = { respond, requests: [], onChange: vi.fn() };
  const server = createServer((request, response) => {
    unleash.requests.push(request);
    unleash.respond(request, response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  const url = `http://127.0.0.1:${port}/api/`;
  const source = new UnleashSource({
    url,
    clock,
    token: `${TOKEN}\n`,
    intervalMs: 20,
    onChange: unleash.onChange,
  });
  const close = () => server.close().closeAllConnections();
  cleanups.push(() => source.stop(), close);

  const morePolls = async (count) => {
    const wanted = unleash.requests.length + count;
    await vi.waitUntil(() => unleash.requests.length >= wanted, soon);
  };
  return Object.assign(unleash, { source, morePolls, close, reopen: () => server.listen(port, '127.0.0.1') });
}

describe.concurrent.each([
  ...[301, 401, 403, 404, 429, 503].map((code) => [`status ${code}`, status(code), `HTTP status ${code}`]),
  ['an empty list', listing([]), 'the list is empty'],
  ['a broken flag', flag('yes'), 'enabled: '],
  ['a web page', (_, response) => response.setHeader('content-type', 'text/html').end('<p>'), 'ends in /api'],
  ['text', (request, response) => response.end(request.headers.authorization), 'not JSON'],
  ['a dropped connection', (request) => request.socket.destroy(), 'socket hang up'],
])('on %s', (_, fault, cause) => {
  test('is silent at start, later keeps its answer, and follows the next change', async ({ expect }) => {
    const unleash = await start(fault);
    const { source } = unleash;
    await source.firstAttempt;
    expect([source.answer(cluster), source.ageMs()]).toEqual(['silent', undefined]);

    unleash.respond = flag(true);
    await expect.poll(() => source.answer(cluster), soon).toBe('on');
    unleash.respond = fault;
    await unleash.morePolls(7);
    expect(source.error).toContain(cause);
    expect(source.answer(cluster)).toBe('on');
    expect(source.ageMs()).toBeGreaterThan(100);

    unleash.respond = flag(false);
    await unleash.morePolls(2);
    expect([source.answer(cluster), source.error]).toEqual(['off', undefined]);
    expect(unleash.onChange).toHaveBeenCalledTimes(2);
    expect(JSON.stringify(warn.mock.calls)).not.toContain('s3cret');
  });
});

test.concurrent.for([
  ['before the headers', hang],
  ['within the body', (_, response) => response.write('{')],
])('a server that hangs %s blocks neither start-up nor a later answer', async ([, fault], { expect }) => {
  const unleash = await start(fault);
  await unleash.source.firstAttempt;
  expect([unleash.source.answer(cluster), unleash.source.error]).toEqual(['silent', undefined]);
  unleash.respond = flag(true);
  await expect.poll(() => unleash.source.answer(cluster), soon).toBe('on');
});

test('keeps its answer while the server refuses connections', async () => {
  const unleash = await start(flag(true));
  await unleash.source.firstAttempt;
  unleash.close();
  await expect.poll(() => unleash.source.error, soon).toContain('ECONNREFUSED');
  expect(unleash.source.answer(cluster)).toBe('on');
  unleash.respond = listing([{ name: 'Other', enabled: true }]);
  unleash.reopen();
  await expect.poll(() => unleash.source.answer(cluster), soon).toBe('none');
});

test('only reads, with the token and an ETag, and ignores changes to other flags', async () => {
  const unleash = await start(flag(true));
  await unleash.morePolls(3);
  unleash.respond = flag(true, { name: 'Other', enabled: true });
  await unleash.morePolls(3);
  expect(unleash.onChange).toHaveBeenCalledTimes(1);
  const seen = unleash.requests.map(
    ({ method, url, headers }) => `${method} ${url} ${headers.authorization}`,
  );
  expect(new Set(seen)).toEqual(new Set([`GET /api/client/features ${TOKEN}`]));
  expect(unleash.requests[1].headers).toHaveProperty('if-none-match');
});

test('stays away for as long as a 429 asks, and then polls as before', async () => {
  const times = [];
  const unleash = await start((request, response) => {
    if (times.push(performance.now()) > 1) flag(true)(request, response);
    else response.writeHead(429, { 'retry-after': '1' }).end();
  });
  await unleash.morePolls(12);
  expect(times[1] - times[0]).toBeGreaterThan(950);
  expect(unleash.source.answer(cluster)).toBe('on');
});

test('stop ends a request in flight', async () => {
  const unleash = await start(hang);
  await vi.waitUntil(() => unleash.requests.length === 1, soon);
  unleash.source.stop();
  await expect.poll(() => unleash.requests[0].socket.destroyed).toBe(true);
});

test.each(['', 'unleash/api', 'ftp://127.0.0.1/api'])('refuses the URL %j', (url) => {
  expect(() => new UnleashSource({ url, clock, intervalMs: 1000, onChange: vi.fn() })).toThrow(
    'the Unleash URL must',
  );
});
