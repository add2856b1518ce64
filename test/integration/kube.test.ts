import pMap from 'p-map';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import * as z from 'zod';
import { KubeClient } from '../../src/kube/client/client.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { Identified, WholeObject } from '../../src/kube/objects/metadata.ts';
import { grant, rule } from '../../src/kube/objects/rbac.ts';
import { ConfigMaps, Crds, manifest, resource, ServiceAccounts } from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { Cluster } from '../../src/sandbox/servers/cluster.ts';
import { openCrd } from '../../src/sandbox/stand-ins/hypershift/api.ts';
import { log } from '../../src/util/log.ts';
import { useCluster } from '../support/cluster.ts';
import { startRelay } from '../support/relay.ts';

const cluster = await useCluster();
const admin = cluster.client;

const Sized = Identified.extend({ data: z.object({ size: z.string() }) });

let namespaces = 0;
async function newNamespace() {
  const namespace = `test-${(namespaces += 1)}`;
  await cluster.ensureNamespace(namespace);
  const put = (name, data = { size: '1' }) =>
    admin.apply(manifest(ConfigMaps, { namespace, name }, { data }));
  return { namespace, put };
}

function connect(access = {}, options = {}) {
  const client = new KubeClient(inlineEndpoint({ ...cluster.access, ...access }), options);
  onTestFinished(() => client.close());
  return client;
}

function watch(options, client = connect()) {
  const cache = new Cache(client, { resource: ConfigMaps, schema: Sized, ...options });
  onTestFinished(() => cache.stop());
  return cache;
}

const names = (cache) => cache.values().map(({ metadata }) => metadata.name);

async function relayed(options) {
  const relay = await startRelay(cluster.server);
  onTestFinished(() => relay.close());
  return { relay, client: connect({ server: relay.url }, options) };
}

describe('the client', () => {
  test('loses no answer among many at once, and lists past one page', async () => {
    const { namespace, put } = await newNamespace();
    await pMap(Array(1100).keys(), (index) => put(`item-${index}`), { concurrency: 50 });
    const listed = await connect().list(ConfigMaps, Identified, { namespace });
    expect(new Set(listed.map(({ metadata }) => metadata.name)).size).toBe(1100);
  });

  test('connects anew when its client certificate is replaced', async () => {
    let endpoint = inlineEndpoint(await cluster.accessAsUser('nobody'));
    const client = new KubeClient({ server: cluster.server, credentials: () => endpoint.credentials() });
    onTestFinished(() => client.close());
    await expect(client.list(ConfigMaps, Identified)).rejects.toMatchObject({ code: 403 });
    endpoint = inlineEndpoint(cluster.access);
    expect(await client.list(ConfigMaps, Identified)).not.toEqual([]);
  });

  test('takes a missing object as absent, and passes on any other refusal', async () => {
    const { namespace, put } = await newNamespace();
    const client = connect();
    const ref = { namespace, name: 'a' };
    expect(await client.get(ConfigMaps, ref, Sized)).toBeUndefined();
    await client.delete(ConfigMaps, ref);

    const { resourceVersion } = Identified.parse(await put('a')).metadata;
    await put('a', { size: '2' });
    await expect(client.patch(ConfigMaps, ref, { metadata: { resourceVersion } })).rejects.toMatchObject({
      code: 409,
    });
    await expect(client.delete(ConfigMaps, ref, { uid: 'another' })).rejects.toMatchObject({ code: 409 });
    const nobody = connect(await cluster.accessAsUser('nobody'));
    await expect(nobody.get(ConfigMaps, ref, Sized)).rejects.toThrow('User "nobody" cannot get');
  });

  test('refuses a server that its authority did not sign', async () => {
    const { cert } = await cluster.authority.issueClient('not-an-authority');
    await expect(connect({ ca: cert }).list(ConfigMaps, Identified)).rejects.toThrow('certificate');
  });

  test('gives up on a request that gets no answer', async () => {
    const { relay, client } = await relayed({ timeoutMs: 200 });
    relay.cut();
    await expect(client.list(ConfigMaps, Identified)).rejects.toThrow('no answer within 0.2 s');
  });

  test('sends nothing once its signal has aborted', async () => {
    const { namespace } = await newNamespace();
    const stopped = connect().until(AbortSignal.abort());
    await expect(stopped.create(manifest(ConfigMaps, { namespace, name: 'a' }))).rejects.toThrow('aborted');
    expect(await admin.list(ConfigMaps, Identified, { namespace })).toEqual([]);
  });

  test('holds 250 watches, and still gets answers', async () => {
    const { namespace, put } = await newNamespace();
    const client = connect();
    const caches = Array.from({ length: 250 }, () => watch({ namespace }, client));
    await Promise.all(caches.map((cache) => cache.current()));
    await put('a');
    await expect.poll(() => caches.filter((cache) => cache.size === 1).length).toBe(250);
    expect(await client.list(ConfigMaps, Identified, { namespace })).toHaveLength(1);
  });
});

describe('a cache', () => {
  test('follows changes, and keeps only the fields of its schema', async () => {
    const { namespace, put } = await newNamespace();
    await put('a', { size: '1', bulk: 'x'.repeat(1000) });
    const changes = [];
    const onChange = (current, previous) => changes.push([previous?.data.size, current?.data.size]);
    const cache = await watch({ namespace, onChange }).current();
    expect(cache.values()).toEqual([
      { metadata: { namespace, name: 'a', resourceVersion: expect.any(String) }, data: { size: '1' } },
    ]);

    await put('a', { size: '2' });
    await admin.delete(ConfigMaps, { namespace, name: 'a' });
    await expect
      .poll(() => changes)
      .toEqual([
        [undefined, '1'],
        ['1', '2'],
        ['2', undefined],
      ]);
  });

  test('gets no data when it asks for metadata alone', async () => {
    const { namespace, put } = await newNamespace();
    await put('listed');
    const cache = await watch({ namespace, schema: WholeObject, metadataOnly: true }).current();
    await put('watched');
    await expect.poll(() => cache.values().map((object) => 'data' in object)).toEqual([false, false]);
  });

  test('sets an unreadable object aside until it is mended', async () => {
    const { namespace, put } = await newNamespace();
    await put('bad', { other: 'x' });
    await put('good');
    const cache = await watch({ namespace }).current();
    expect(names(cache)).toEqual(['good']);
    expect(cache.unreadable.get(`${namespace}/bad`)).toContain('data.size');
    await put('bad');
    await expect.poll(() => names(cache)).toEqual(['good', 'bad']);
    expect(cache.unreadable.size).toBe(0);
  });

  test('fails past its limit, and recovers below it', async () => {
    const { namespace, put } = await newNamespace();
    const cache = await watch({ namespace, limit: 2 }).current();
    for (const name of ['a', 'b', 'c']) await put(name);
    await expect.poll(() => cache.error).toContain('more than 2');
    await expect(cache.current()).rejects.toThrow('more than 2');
    await admin.delete(ConfigMaps, { namespace, name: 'a' });
    await expect.poll(() => cache.error).toBeUndefined();
    expect(names(cache)).toEqual(['b', 'c']);
  });

  test('fails past its limit in bytes, and recovers below it', async () => {
    const { namespace, put } = await newNamespace();
    const cache = await watch({ namespace, byteLimit: 2000 }).current();
    await put('a', { size: 'x'.repeat(1200) });
    await put('b', { size: 'x'.repeat(1200) });
    await expect.poll(() => cache.error).toContain('larger than 2000 bytes');
    await put('a');
    await expect.poll(() => cache.error).toBeUndefined();
  });

  test('keeps its connection, and not the one on which it read an object of a large kind', async () => {
    const relay = await startRelay(cluster.server);
    onTestFinished(() => relay.close());
    const client = connect({ server: relay.url }, { bulkKind: Crds });
    await watch({ resource: Crds, schema: Identified, metadataOnly: true }, client).current();
    for (const connections of [2, 3]) {
      expect(await client.get(Crds, { name: 'absent.example.com' }, Identified)).toBeUndefined();
      await expect.poll(() => relay.openConnections()).toBe(1);
      expect(relay.connections()).toBe(connections);
    }
  });

  test('moves to a new connection, without an error, when the server retires its own', async () => {
    const shedding = await Cluster.create({ apiServerArgs: ['--goaway-chance=0.02'] });
    onTestFinished(() => shedding.close());
    const relay = await startRelay(shedding.server);
    onTestFinished(() => relay.close());
    const client = connect({ ...shedding.access, server: relay.url }, { pingIntervalMs: 1500 });
    const watches = vi.spyOn(KubeClient.prototype, 'watch');
    onTestFinished(() => watches.mockRestore());
    const onHealth = vi.fn();
    const cache = await watch({ namespace: 'default', onHealth }, client).current();

    // The server picks at random which request it answers with a GOAWAY.
    for (let sent = 0; sent < 5000 && relay.connections() < 2; sent += 1) {
      await client.request('GET', '/version').catch(() => undefined);
    }
    await expect.poll(() => watches.mock.calls.length).toBeGreaterThan(1);
    await shedding.apply([
      manifest(ConfigMaps, { namespace: 'default', name: 'a' }, { data: { size: '1' } }),
    ]);
    await expect.poll(() => names(cache)).toEqual(['a']);
    expect(onHealth).toHaveBeenCalledTimes(1);
  });

  test('stays failed while it may list but not watch', async () => {
    const { namespace, put } = await newNamespace();
    const account = { namespace, name: 'reader' };
    const allow = (verbs) => cluster.apply(grant(account, account, [rule('', ['configmaps'], verbs)]));
    await admin.create(manifest(ServiceAccounts, account));
    await allow(['list']);
    const errors = [];
    const client = connect({ cert: undefined, key: undefined, ...(await cluster.accessAs(account)) });
    const cache = watch({ namespace, onHealth: () => errors.push(cache.error) }, client);
    await expect.poll(() => cache.error).toContain('cannot watch resource');
    errors.length = 0;
    await put('listed');
    await expect.poll(() => names(cache)).toEqual(['listed']);
    expect(errors).toEqual([]);
    await allow(['list', 'watch']);
    await expect.poll(() => errors).toEqual([undefined]);
  });

  test('goes on after a handler throws', async () => {
    const { namespace, put } = await newNamespace();
    const logged = vi.spyOn(log, 'error').mockImplementation(() => undefined);
    onTestFinished(() => logged.mockRestore());
    const fail = () => {
      throw new Error('a bug');
    };
    const cache = await watch({ namespace, onChange: fail, onHealth: fail }).current();
    await put('a');
    await put('b');
    await expect.poll(() => names(cache)).toEqual(['a', 'b']);
    expect(cache.error).toBeUndefined();
    expect(logged).toHaveBeenCalledWith(expect.anything(), expect.stringContaining('a bug'));
  });

  test('shows our own write at once, and an older event does not undo it', async () => {
    const { namespace, put } = await newNamespace();
    const { relay, client } = await relayed();
    const sizes = [];
    const cache = await watch(
      { namespace, onChange: (current) => sizes.push(current.data.size) },
      client,
    ).current();
    relay.cut();
    await put('a', { size: 'old' });
    cache.accept(await put('a', { size: 'ours' }));
    expect(sizes).toEqual(['ours']);
    relay.mend();
    await put('a', { size: 'new' });
    await expect.poll(() => sizes).toEqual(['ours', 'new']);
  });

  test('of an optional kind is empty until the kind is served', async () => {
    const Widgets = resource('test.example/v1', 'Widget');
    const cache = await watch({ resource: Widgets, schema: Identified, optional: true }).current();
    expect(cache.size).toBe(0);
    await cluster.apply([openCrd(Widgets, 'Cluster'), manifest(Widgets, { name: 'a' })]);
    await expect.poll(() => names(cache)).toEqual(['a']);
  });

  test('notices a connection that went silent, and catches up afterwards', async () => {
    const { namespace, put } = await newNamespace();
    const { relay, client } = await relayed({ pingIntervalMs: 300 });
    const cache = await watch({ namespace }, client).current();
    await put('before');
    await expect.poll(() => names(cache)).toEqual(['before']);
    relay.cut();
    await put('during');
    await expect.poll(() => cache.error).toContain('silent');
    relay.mend();
    await expect.poll(() => names(cache)).toEqual(['before', 'during']);
    expect(cache.error).toBeUndefined();
  });

  test('reports a dead server, keeps its copy, and follows the server after a restart', async () => {
    const { namespace, put } = await newNamespace();
    await put('a');
    const cache = await watch({ namespace }).current();
    await cluster.stop();
    await expect.poll(() => cache.error).toContain('cannot watch configmaps');
    expect(names(cache)).toEqual(['a']);
    await cluster.start();
    await admin.delete(ConfigMaps, { namespace, name: 'a' });
    await put('b');
    await expect.poll(() => names(cache)).toEqual(['b']);
    expect(cache.error).toBeUndefined();
  });

  test('lists again, with no error, when its version is too old to watch from', async () => {
    const Gadgets = resource('test.example/v1', 'Gadget');
    await cluster.apply([openCrd(Gadgets, 'Cluster'), manifest(Gadgets, { name: 'a' })]);

    // Each request asks for credentials. RecordState back the second holds the watch back from its list.
    const endpoint = inlineEndpoint(cluster.access);
    let requests = 0;
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const credentials = async () => {
      if ((requests += 1) === 2) await released;
      return endpoint.credentials();
    };
    const client = new KubeClient({ server: endpoint.server, credentials });
    onTestFinished(() => client.close());
    const onHealth = vi.fn();
    const cache = await watch({ resource: Gadgets, schema: Identified, onHealth }, client).current();
    const { resourceVersion } = cache.get('a').metadata;

    await admin.delete(Gadgets, { name: 'a' });
    await admin.apply(manifest(Gadgets, { name: 'b' }));
    // A change to a CRD makes the server drop its history of that kind.
    await admin.patch(Crds, { name: 'gadgets.test.example' }, { spec: { names: { shortNames: ['gd'] } } });
    const replay = () =>
      admin.watch(Gadgets, {}, resourceVersion, {
        onBegin() {},
        onEvent: () => expect.fail('the history is still there'),
      });
    await expect.poll(() => replay().catch((error) => error.code)).toBe(410);

    release();
    await expect.poll(() => names(cache)).toEqual(['b']);
    await expect.poll(() => requests).toBeGreaterThanOrEqual(4);
    expect(onHealth).toHaveBeenCalledOnce();
  });
});
