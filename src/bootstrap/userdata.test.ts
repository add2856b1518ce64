import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { cloudConfig, ignitionV2, joinConfiguration, noise, TOKEN } from '../../test/support/kubeadm-data.ts';
import { dataUrl, gzip } from './encoding.ts';
import { JOIN_FILES, register } from './kubeadm.ts';
import { readParts, writeParts } from './mime.ts';
import { pack, sweep } from './pack.ts';
import { withoutToken } from './token.ts';
import { readUserData } from './userdata.ts';

const joinToken = (userData) =>
  parse(userData.file(JOIN_FILES[userData.format]).content).discovery.bootstrapToken.token;
const seeded = { seed: 1, numRuns: 100 };
const NEW_TOKEN = 'zzzzzz.9999999999999999';
const word = fc.oneof(
  fc.stringMatching(/^[a-z0-9]([-a-z0-9_.]{0,8}[a-z0-9])?$/),
  fc.constantFrom('on', 'null', '010', '1e3'),
);
const joinOf = (userData) =>
  parse(readUserData(userData.text()).file(JOIN_FILES[userData.format]).content, { version: '1.1' });

function memoryStore() {
  const objects = new Map();
  return {
    objects,
    id: 'memory',
    put: async (name, payload) => void objects.set(name, payload),
    link: async (name) => `https://store.example/${name}`,
    list: async () => [...objects.keys()].map((name, storedAt) => ({ name, storedAt })),
    delete: async (name) => void objects.delete(name),
  };
}

describe.each([
  ['cloud-init', cloudConfig],
  ['ignition', ignitionV2],
])('%s', (format, generate) => {
  test('labels and taints reach kubeadm as the strings that they are, in both of its versions', () => {
    const effect = fc.constantFrom('NoSchedule', 'NoExecute');
    const taints = fc.uniqueArray(fc.record({ key: word, value: word, effect }), {
      selector: ({ key }) => key,
    });
    const labels = fc.dictionary(word, word, { maxKeys: 4 });
    const property = fc.property(labels, taints, fc.boolean(), (labels, taints, isList) => {
      const own = 'Own=1';
      const kubeletExtraArgs = isList ? [{ name: 'node-labels', value: own }] : { 'node-labels': own };
      const base = readUserData(
        generate(joinConfiguration({ kubeletExtraArgs }, isList ? 'v1beta4' : 'v1beta3')),
      );
      const change = { labels, taints, withoutTaints: ['node.cluster.x-k8s.io/uninitialized'] };
      const once = register(base, change);

      const node = joinOf(once).nodeRegistration;
      const flag = isList ? node.kubeletExtraArgs[0].value : node.kubeletExtraArgs['node-labels'];
      expect(Object.fromEntries(flag.split(',').map((pair) => pair.split('=')))).toEqual({
        Own: '1',
        ...labels,
      });
      expect(node.taints).toEqual(taints);
      expect(register(once, change).text()).toBe(once.text());
      expect(once.file('/etc/filler')).toEqual(base.file('/etc/filler'));
    });
    fc.assert(property, { ...seeded, numRuns: 50 });
  });

  test('a new token leaves no trace of the old one', () => {
    const changed = register(readUserData(generate()), { token: NEW_TOKEN });
    expect(joinToken(changed)).toBe(NEW_TOKEN);
    expect(changed.text()).not.toContain(TOKEN);
  });

  test("a name and a provider id give way to the userdata's own", () => {
    const defaults = { defaultName: 'ours', defaultProviderID: 'ours' };
    const own = { name: 'own', kubeletExtraArgs: [{ name: 'provider-id', value: 'own' }] };
    const nodeOf = (node) => joinOf(register(readUserData(generate(joinConfiguration(node))), defaults));
    expect(nodeOf(own).nodeRegistration).toMatchObject(own);
    expect(nodeOf({ kubeletExtraArgs: null }).nodeRegistration).toMatchObject({
      name: 'ours',
      kubeletExtraArgs: [{ name: 'provider-id', value: 'ours' }],
    });
  });

  test.each([
    [{ labels: { a: '{{ 7 * 7 }}' } }, 'labels.a: not a label value'],
    [{ labels: { 'a,b': 'c' } }, 'labels.a,b'],
    [{ taints: [{ key: '$(id)', effect: 'NoSchedule' }] }, 'taints.0.key'],
  ])('refuses %j', (change, message) => {
    expect(() => register(readUserData(generate()), change)).toThrow(message);
  });

  test.each(['etc/a', '/etc/../a', '/etc/a\nb', '/etc/'])('refuses the path %j', (path) => {
    const files = [{ path, content: '', mode: 0o644 }];
    expect(() => readUserData(generate()).add({ files })).toThrow('files.0.path');
  });

  test('each size takes the first form that fits, and all forms have one stamp', async () => {
    const store = memoryStore();
    const packing = { stamp: 'abc123', limitBytes: 16_384, expiresAt: 5, store: async () => store };
    const [small, repetitive, large] = ['hello', 'a'.repeat(100_000), noise(30_000)].map((filler) =>
      readUserData(generate(undefined, filler)),
    );
    const packed = await Promise.all([small, repetitive, large].map((userData) => pack(userData, packing)));

    expect(packed[0].text).toBe(small.stamped('abc123'));
    expect(packed[1].text).toBe(repetitive.compressed('abc123'));
    expect([...store.objects]).toEqual([[packed[2].payload, large.text()]]);
    for (const { text } of packed) {
      expect(text.length).toBeLessThanOrEqual(16_384);
      expect(withoutToken(text)).toBe('abc123');
    }
    await expect(pack(large, { ...packing, store: async () => undefined })).rejects.toThrow(
      /is \d{5} bytes, or \d{5} compressed; the limit is 16384/,
    );
  });

  test('a payload of 1 MiB is composed in under 100 ms', () => {
    const text = generate(undefined, noise(1024 * 1024));
    const change = { token: NEW_TOKEN, labels: { a: 'b' }, kubelet: { name: 'k', config: { maxPods: 9 } } };
    // Processor time, so that a busy machine does not count.
    const times = [1, 2, 3].map(() => {
      const start = process.cpuUsage();
      expect(register(readUserData(text), change).text().length).toBeGreaterThan(1024 * 1024);
      const { user, system } = process.cpuUsage(start);
      return (user + system) / 1000;
    });
    expect(readUserData(text).format).toBe(format);
    expect(Math.min(...times)).toBeLessThan(100);
  });
});

describe('cloud-init parts', () => {
  test('any text survives a multipart message, compressed or not', () => {
    const awkward = fc.constantFrom('\r', '\n', '\n--autoprovision-part\n', 'é', '\n\n');
    const body = fc.array(fc.oneof(fc.string(), awkward)).map((pieces) => pieces.join(''));
    const property = fc.property(fc.array(body, { minLength: 1 }), fc.boolean(), (bodies, compress) => {
      const parts = bodies.map((text, index) => ({
        type: 'text/plain',
        headers: index % 2 ? { 'Merge-Type': 'x' } : {},
        body: text,
      }));
      expect(readParts(writeParts(parts, { compress }))).toEqual(parts);
    });
    fc.assert(property, seeded);
  });

  test('a rewritten file reads back, and all around it stays byte for byte', () => {
    const lines = fc.array(fc.string(), { minLength: 1 }).map((each) => `${each.join('\n')}x\n`);
    const property = fc.property(lines, (content) => {
      const rewritten = readUserData(cloudConfig()).rewrite('/etc/filler', content);
      expect(rewritten.file('/etc/filler').content).toBe(content);
      expect(rewritten.rewrite('/etc/filler', 'hello\n').text().replace('|2', '|')).toBe(cloudConfig());
    });
    fc.assert(property, seeded);
  });

  test('a template that is not YAML until it is rendered can be composed', () => {
    const tail = '{% if v1.region %}\nhostname: {{ v1.region }}-x\n{% endif %}\n';
    const changed = register(readUserData(cloudConfig() + tail), { token: NEW_TOKEN });
    expect(changed.text().endsWith(tail)).toBe(true);
    expect(joinToken(changed)).toBe(NEW_TOKEN);
  });

  test('an entry quoted inside another file is not taken for a real one', () => {
    const decoy = `write_files:\n-   path: /etc/decoy\n    content: no`;
    expect(readUserData(cloudConfig(undefined, decoy)).file('/etc/decoy')).toBeUndefined();
  });

  test('jinja is refused where nothing would render it', () => {
    const plain = readUserData(cloudConfig().replace('## template: jinja\n', ''));
    expect(() => register(plain, { defaultName: '{{ v1.local_hostname }}' })).toThrow(
      'not in a jinja template',
    );
  });
});

test('the last file added to Ignition wins, and paths stay unique', () => {
  const file = fc.record({
    path: fc.constantFrom('/etc/filler', '/a', '/b'),
    content: fc.string({ unit: 'grapheme' }),
    mode: fc.nat(0o777),
  });
  const property = fc.property(fc.array(fc.array(file)), (batches) => {
    const composed = batches.reduce((userData, files) => userData.add({ files }), readUserData(ignitionV2()));
    const paths = JSON.parse(composed.text()).storage.files.map(({ path }) => path);
    expect(paths).toEqual([...new Set(paths)]);
    for (const { path, content } of new Map(batches.flat().map((each) => [each.path, each])).values()) {
      expect(composed.file(path).content).toBe(content);
    }
  });
  fc.assert(property, seeded);
});

test.each([
  ['Write-Host secret', 'neither Ignition nor cloud-init'],
  ['{"secret', 'Ignition: not JSON'],
  ['{"ignition":{"version":"3.7.0-experimental"},"x":"secret"}', 'ignition.version'],
  ['MIME-Version: 1.0\nContent-Type: multipart/mixed\n\nsecret', 'names no boundary'],
])('refuses %j without quoting it', (text, message) => {
  expect(() => readUserData(text)).toThrow(message);
  expect(() => readUserData(text)).not.toThrow('secret');
});

test('a sweep removes expired payloads and the oldest beyond the cap, and never a current one', async () => {
  const store = memoryStore();
  const named = (expiresAt, index) => `${expiresAt}-${String(index).padStart(64, '0')}`;
  const linked = Array.from({ length: 70 }, (_, index) => named(200, index));
  const current = named(50, 0);
  for (const name of ['1-not-ours', current, ...linked, named(50, 1)]) await store.put(name, '');
  await sweep(store, [current], 100);
  expect([...store.objects.keys()]).toEqual(['1-not-ours', current, ...linked.slice(7)]);
});

test('userdata that would take long to read is refused', () => {
  const contents = { compression: 'gzip', source: dataUrl(gzip('- a\n'.repeat(50_000))) };
  const packed = {
    ignition: { version: '3.2.0' },
    storage: { files: [{ path: '/etc/kubeadm.yml', contents }] },
  };
  expect(() => register(readUserData(JSON.stringify(packed)), {})).toThrow('larger than 32768 bytes');
  const entry = `#cloud-config\nwrite_files:\n- path: /run/kubeadm/kubeadm-join-config.yaml\n  x: [${'a,'.repeat(50_000)}]\n`;
  expect(() => register(readUserData(entry), {})).toThrow('larger than 32768 bytes');
  const parts = Array(20).fill({ type: 'text/x-shellscript', headers: {}, body: '#!/bin/sh' });
  expect(() => readUserData(writeParts(parts))).toThrow('more than 16 MIME parts');
});
