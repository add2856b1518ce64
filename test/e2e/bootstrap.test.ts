// What we emit, read by Debian's Ignition and cloud-init, and stored in SeaweedFS.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { dataUrl, gzip, sha512 } from '../../src/bootstrap/encoding.ts';
import { JOIN_FILES, register } from '../../src/bootstrap/kubeadm.ts';
import { pack, sweep } from '../../src/bootstrap/pack.ts';
import { S3Store } from '../../src/bootstrap/stores/s3.ts';
import { readUserData } from '../../src/bootstrap/userdata.ts';
import { systemClock } from '../../src/util/clock.ts';
import { cloudConfig, ignitionV2, joinConfiguration, noise } from '../support/kubeadm-data.ts';
import { readCloudInit, runIgnition, unpackReaders, validateIgnition } from './bootstrap/readers.ts';
import { startS3Server } from './bootstrap/s3-server.ts';

const HOUR = 3600_000;
const AWKWARD = '{{ 7 * 7 }} {% raw %} $(id) "é" 🙂\r\n';
const UNIT = '[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n';
const TAINT = { key: 'karpenter.sh/unregistered', value: 'true', effect: 'NoExecute' };
const FILLERS = { plain: 'héllo', compressed: 'abc'.repeat(30_000), stored: noise(1024 * 1024) };

let s3;
beforeAll(async () => ([s3] = await Promise.all([startS3Server(), unpackReaders()])));
afterAll(() => s3?.stop());

const storeAt = (prefix, options = {}) =>
  new S3Store({
    url: `${s3.origin}/private`,
    region: 'us-east-1',
    clock: systemClock,
    ...s3.keys,
    prefix,
    ...options,
  });

function compose(text) {
  const change = { labels: { tier: 'on' }, taints: [TAINT], kubelet: { name: 'a', config: { maxPods: 9 } } };
  return register(readUserData(text), change).add({
    files: [{ path: '/etc/added', content: AWKWARD, mode: 0o600 }],
    units: [
      { name: 'added.service', contents: UNIT, enabled: true },
      { name: 'kubeadm.service', dropins: [{ name: 'a.conf', contents: '[Service]\n' }] },
    ],
  });
}

function packed(userData, prefix = 'packed/') {
  const store = async () => storeAt(prefix);
  return pack(userData, { stamp: 'abc', limitBytes: 16_384, expiresAt: Date.now() + HOUR, store });
}

function expectComposed(read, format) {
  expect(read('/etc/added')).toEqual({ content: AWKWARD, mode: 0o600 });
  expect(read('/etc/systemd/system/added.service').content).toBe(UNIT);
  expect(read('/etc/systemd/system/kubeadm.service.d/a.conf').content).toBe('[Service]\n');
  expect(read('/etc/kubernetes/patches/kubeletconfiguration-a+merge.json').content).toBe('{"maxPods":9}');
  const { nodeRegistration } = parse(read(JOIN_FILES[format]).content, { version: '1.1' });
  expect(nodeRegistration.taints).toContainEqual(TAINT);
  expect(nodeRegistration.kubeletExtraArgs).toEqual([{ name: 'node-labels', value: 'tier=on' }]);
  return nodeRegistration;
}

describe('Ignition', () => {
  test('refuses 2.3 as it comes', async () => {
    await expect(validateIgnition(ignitionV2())).rejects.toThrow();
  });

  test.each(Object.keys(FILLERS))('validates a %s config, and writes its files', async (form) => {
    const userData = compose(ignitionV2(undefined, FILLERS[form]));
    const { text, payload } = await packed(userData);
    expect(payload !== undefined).toBe(form === 'stored');
    expect([await validateIgnition(text), await validateIgnition(userData.text())]).toEqual(['', '']);

    const read = await runIgnition(text);
    expectComposed(read, 'ignition');
    expect(read('/etc/filler')).toEqual({ content: FILLERS[form], mode: 0o600 });
    const presets = read('/etc/systemd/system-preset/20-ignition.preset').content.trim().split('\n');
    expect(presets.sort()).toEqual(['enable added.service', 'enable kubeadm.service']);
  });

  test('stops at a stored payload that was changed', async () => {
    const { text, payload } = await packed(compose(ignitionV2(undefined, noise(30_000))), 'changed/');
    await storeAt('changed/').put(payload, '{"ignition":{"version":"3.2.0"}}');
    await expect(runIgnition(text)).rejects.toThrow(/hash verification failed/);
  });

  test.each(['merge', 'replace'])('lets an addition win over a config named by %s', async (how) => {
    const contents = {
      source: dataUrl(gzip('old')),
      compression: 'gzip',
      verification: { hash: sha512('old') },
    };
    const files = ['/etc/a', '/etc/b'].map((path) => ({ path, contents }));
    const child = { source: dataUrl(JSON.stringify({ ignition: { version: '3.1.0' }, storage: { files } })) };
    const base = { ignition: { version: '3.2.0', config: { [how]: how === 'merge' ? [child] : child } } };
    const added = readUserData(JSON.stringify(base)).add({
      files: [{ path: '/etc/a', content: 'new', mode: 0o600 }],
    });
    expect(await validateIgnition(added.text())).toBe('');
    const read = await runIgnition(added.stamped('abc'));
    expect([read('/etc/a').content, read('/etc/b').content]).toEqual(['new', 'old']);
  });

  test('takes each section of a translated config', async () => {
    const file = (path, text, more) => ({
      filesystem: 'root',
      path,
      contents: { source: `data:,${text}` },
      ...more,
    });
    const onDisk = {
      ignition: { version: '2.3.0', timeouts: { httpTotal: 30 } },
      networkd: { units: [{ name: 'a.network', contents: '[Match]\n' }] },
      storage: {
        files: [
          file('/etc/a', 'x'),
          file('/etc/a', 'y', { mode: 0o600 }),
          file('/etc/a', 'z', { append: true }),
        ],
        directories: [{ filesystem: 'root', path: '/opt/d', mode: 0o750 }],
        links: [{ filesystem: 'root', path: '/etc/l', target: 'a' }],
      },
    };
    const read = await runIgnition(readUserData(JSON.stringify(onDisk)).text());
    expect(read('/etc/l')).toEqual({ content: 'yz', mode: 0o600 });
    expect(read('/etc/systemd/network/a.network')).toEqual({ content: '[Match]\n', mode: 0o644 });

    // Disks and users are validated only: those stages would act on this machine.
    const devices = {
      ignition: onDisk.ignition,
      passwd: { users: [{ name: 'core', sshAuthorizedKeys: ['k', 'k'] }], groups: [{ name: 'g', gid: 900 }] },
      storage: {
        disks: [{ device: '/dev/example', wipeTable: true, partitions: [{}] }],
        raid: [{ name: 'r', level: 'raid1', devices: ['/dev/example1', '/dev/example2'] }],
        filesystems: [{ name: 'data', mount: { device: '/dev/md/r', format: 'ext4', label: 'data' } }],
      },
    };
    expect(await validateIgnition(readUserData(JSON.stringify(devices)).text())).toBe('');
  });
});

describe('cloud-init', () => {
  const instanceData = { v1: { instance_id: 'i-1' }, ds: { meta_data: { local_hostname: 'host.internal' } } };
  const join = joinConfiguration({ name: '{{ ds.meta_data["local_hostname"] }}' });

  test.each(Object.keys(FILLERS))('renders and merges %s userdata as we mean it', async (form) => {
    const { text, payload } = await packed(compose(cloudConfig(join, FILLERS[form])));
    expect(payload !== undefined).toBe(form === 'stored');
    const { files, commands } = await readCloudInit(text, instanceData);
    expect(expectComposed((path) => files[path], 'cloud-init').name).toBe('host.internal');
    expect(files['/etc/filler']).toEqual({ content: `${FILLERS[form]}\n`, mode: 0o640 });
    expect(commands).toEqual([
      'echo i-1',
      'kubeadm join',
      ['systemctl', 'daemon-reload'],
      ['systemctl', 'enable', '--now', '--no-block', 'added.service'],
    ]);
  });

  test('reads a part that is not ASCII from the compressed form', async () => {
    const { files } = await readCloudInit(compose(cloudConfig(join, 'é🙂')).compressed('abc'), instanceData);
    expect(files['/etc/filler'].content).toBe('é🙂\n');
  });

  test("keeps the merge rules of someone else's multipart message", async () => {
    const part = (headers, body) => `--b\r\n${headers}\r\n\r\n${body}\r\n`;
    const replacing = '#cloud-config\nruncmd: [second]\n';
    const appending =
      'Content-Type: text/cloud-config\r\nMerge-Type: list(append)+\r\n dict(no_replace,recurse_list)';
    const message = [
      'Content-Type: multipart/mixed; boundary=b\r\nMIME-Version: 1.0\r\n\r\n',
      part('Content-Type: text/jinja2', cloudConfig(join)),
      part('Content-Type: text/cloud-config', replacing),
      part(appending, '#cloud-config\nruncmd: [third]\n'),
      '--b--\r\n',
    ].join('');
    const before = await readCloudInit(message, instanceData);
    const after = await readCloudInit(compose(message).compressed('abc'), instanceData);
    expect(before.commands).toEqual(['second', 'third']);
    expect(after.commands.slice(0, 2)).toEqual(before.commands);
    expectComposed((path) => after.files[path], 'cloud-init');
  });
});

const payloadName = (expiresAt) => `${expiresAt}-${'a'.repeat(64)}`;

describe('the store', () => {
  test('serves a payload by its link alone, until the link expires', async () => {
    const store = storeAt('links/');
    await store.put('a', 'one');
    await store.put('b', 'two');
    const expiresAt = Date.now() + HOUR;
    const link = await store.link('a', expiresAt);
    expect(await storeAt('links/').link('a', expiresAt)).toBe(link);
    expect(await (await fetch(link)).text()).toBe('one');
    const refused = [
      link.split('?')[0],
      link.replace('/a?', '/b?'),
      await store.link('a', Date.now() - 5000),
    ];
    for (const url of refused) expect((await fetch(url)).status).toBe(403);
  });

  test('puts nothing into a bucket that anyone can read', async () => {
    const store = storeAt('a/', { url: `${s3.origin}/public` });
    await expect(store.put('a', 'secret')).rejects.toThrow('make the bucket private');
    expect(await store.list()).toEqual([]);
  });

  test("sweeps one cluster's expired payloads and no other's", async () => {
    const [ours, theirs] = [storeAt('ns/demo/'), storeAt('ns/demo-2/')];
    for (const store of [ours, theirs])
      for (const name of [payloadName(100), payloadName(300)]) await store.put(name, 'x');
    await sweep(ours, [], 200);
    expect((await ours.list()).map(({ name }) => name)).toEqual([payloadName(300)]);
    expect(await theirs.list()).toHaveLength(2);
  });

  test('names a wrong key as the cause', async () => {
    await expect(storeAt('a/', { secretAccessKey: 'wrong' }).list()).rejects.toThrow(
      '403 SignatureDoesNotMatch',
    );
  });
});
