// What an API server does only under a load that a test cannot give it, from a bare HTTP/2 server.
import { once } from 'node:events';
import { constants, createSecureServer } from 'node:http2';
import { expect, onTestFinished, test, vi } from 'vitest';
import { KubeClient } from '../../src/kube/client/client.ts';
import { Identified } from '../../src/kube/objects/metadata.ts';
import { Nodes } from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { Authority } from '../../src/sandbox/servers/pki.ts';
import { systemClock } from '../../src/util/clock.ts';

const authority = await Authority.create('test');
const serving = await authority.issueServer();

const refuse = (stream) => stream.close(constants.NGHTTP2_REFUSED_STREAM);
const answer = (status, headers) => (stream) => {
  stream.respond({ ':status': status, ...headers });
  stream.end('{}');
};

/** A client of a server that gives these answers in turn. */
async function connect(answers, options) {
  const arrivals = [];
  const server = createSecureServer(serving).on('stream', (stream) => {
    stream.on('error', () => undefined).resume();
    answers[arrivals.push(performance.now()) - 1](stream);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = new KubeClient(
    {
      server: `https://127.0.0.1:${server.address().port}`,
      credentials: () => ({
        tls: { ca: authority.cert },
        headers: { authorization: 'Bearer the-credential' },
      }),
    },
    options,
  );
  onTestFinished(() => {
    client.close();
    server.close();
  });
  return { client, arrivals };
}

async function writeTo(answers) {
  const { client, arrivals } = await connect(answers);
  const outcome = await client.request('POST', '/', {}).catch((error) => error.code ?? error.message);
  return { outcome, arrivals };
}

test.each([
  ['is refused unread is sent again', [refuse, answer(200)], {}],
  ['is always refused fails', Array(4).fill(refuse), 'the server refused the request'],
  ['is always throttled fails', Array(4).fill(answer(429)), 429],
  ['may have been carried out is not sent again', [answer(500)], 500],
])('a write that %s', async (_what, answers, expected) => {
  const { outcome, arrivals } = await writeTo(answers);
  expect([outcome, arrivals.length]).toEqual([expected, answers.length]);
});

test('a server that throttles twice is given the time that it asks for', async () => {
  const throttle = answer(429, { 'retry-after': '1' });
  const { arrivals } = await writeTo([throttle, throttle, answer(200)]);
  expect(arrivals[2] - arrivals[1]).toBeGreaterThan(1000);
});

test('a refusal keeps its code, and withholds its cause, if the stored object cannot be read', async () => {
  const { client } = await connect([answer(422), answer(500)]);
  await expect(client.patch(Nodes, { name: 'a' }, {})).rejects.toMatchObject({
    code: 422,
    message: expect.stringMatching(/^the cause is withheld.*HTTP status 500$/),
  });
});

test('a watch that fails with a quote of the credential does not repeat it', async () => {
  const fail = (stream) => {
    const object = { code: 500, message: 'cannot forward Bearer the-credential' };
    stream.respond({ ':status': 200 });
    stream.end(`${JSON.stringify({ type: 'ERROR', object })}\n`);
  };
  const { client } = await connect([fail]);
  const watch = client.watch(Nodes, {}, '1', { onBegin() {}, onEvent() {} });
  await expect(watch).rejects.toThrow('cannot forward Bearer (hidden)');
});

test.each(['onBegin', 'onEvent'])('a watch whose %s throws fails at once', async (handler) => {
  const begin = (stream) => {
    stream.respond({ ':status': 200 });
    stream.write(added(0));
  };
  const { client } = await connect([begin]);
  const watcher = { onBegin() {}, onEvent() {}, [handler]: () => expect.unreachable('broken') };
  await expect(client.watch(Nodes, {}, '1', watcher)).rejects.toThrow('broken');
});

test('a refusal that cannot be checked for secrets fails its request', async () => {
  const { client } = await connect([answer(422)]);
  const body = {
    toJSON: () => ({}),
    get spec() {
      throw new Error('broken');
    },
  };
  await expect(client.request('POST', '/', body)).rejects.toThrow('broken');
});

/** Resolves to the gaps between the watches of a cache, each of which the server ends at once. */
async function gapsBetweenWatches(count, eventsOf, options) {
  const list = (stream) => {
    stream.respond({ ':status': 200 });
    stream.end(JSON.stringify({ metadata: { resourceVersion: '1' }, items: [] }));
  };
  const watches = Array.from({ length: count }, (_, index) => (stream) => {
    stream.respond({ ':status': 200 });
    stream.end(eventsOf(index));
  });
  const { client, arrivals } = await connect([list, ...watches, () => undefined], options);
  const cache = new Cache(client, { resource: Nodes, schema: Identified });
  onTestFinished(() => cache.stop());
  await vi.waitUntil(() => arrivals.length > count, 25_000);
  return arrivals.slice(2, count + 1).map((at, index) => at - arrivals[index + 1]);
}

function added(index) {
  const object = { metadata: { name: `n${index}`, resourceVersion: String(index + 2) } };
  return `${JSON.stringify({ type: 'ADDED', object })}\n`;
}

test('a clock that is set back holds up no watch', async () => {
  let time = Date.now();
  const clock = { ...systemClock, now: () => (time -= 3600_000) };
  expect(await gapsBetweenWatches(3, added, { clock })).toHaveLength(2);
});

test('watches that a burst cuts short are resumed with no growing wait, and in no tight loop', async () => {
  // With a backoff, these would take minutes.
  const gaps = await gapsBetweenWatches(15, added);
  expect(Math.min(...gaps)).toBeGreaterThan(90);
});

test('watches that end with nothing are tried less and less often', async () => {
  const gaps = await gapsBetweenWatches(4, () => '');
  expect(gaps[2]).toBeGreaterThan(590);
});
