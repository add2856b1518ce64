import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { readDataUrl } from './encoding.ts';
import { translate } from './ignition-translate.ts';

const v2 = (fields: object) => ({ ignition: { version: '2.3.0' }, ...fields });
const file = (fields: object) => ({ filesystem: 'root', path: '/a', ...fields });
const files = (...entries: object[]) => ({ storage: { files: entries.map(file) } });
const read = (resource) => readDataUrl(resource.source).toString();

describe('files', () => {
  const entry = fc.record(
    {
      filesystem: fc.constant('root'),
      path: fc.constantFrom('/old', '/a', '/b/c'),
      contents: fc.string().map((text) => ({ source: `data:,${encodeURIComponent(text)}` })),
      append: fc.boolean(),
      overwrite: fc.boolean(),
      mode: fc.constantFrom(0o600, 0o755),
      user: fc.record({ id: fc.nat(3) }),
    },
    { requiredKeys: ['filesystem', 'path', 'contents'] },
  );
  const image = () => new Map([['/old', { text: 'old', mode: 0o640, uid: 7 }]]);

  function write(disk, { path, mode, user }, text, { replace, overwrite, defaultMode }) {
    if (replace && disk.has(path) && !overwrite) throw new Error('exists');
    const before = replace ? { text: '', mode: defaultMode, uid: 0 } : disk.get(path);
    const start = before ?? { text: '', mode: 0o644, uid: 0 };
    disk.set(path, { text: start.text + text, mode: mode ?? start.mode, uid: user?.id ?? start.uid });
  }

  function runV2(entries) {
    const disk = image();
    for (const { append, overwrite, ...rest } of entries) {
      if (append && overwrite) throw new Error('invalid');
      write(disk, rest, read(rest.contents), {
        replace: !append,
        overwrite: overwrite ?? true,
        defaultMode: 0,
      });
    }
    return disk;
  }

  function runV3(entries) {
    const disk = image();
    expect(new Set(entries.map(({ path }) => path)).size).toBe(entries.length);
    for (const { contents, append = [], overwrite, ...rest } of entries) {
      if (contents) write(disk, rest, read(contents), { replace: true, overwrite, defaultMode: 0o644 });
      for (const more of append) write(disk, rest, read(more), { replace: false, overwrite, defaultMode: 0 });
    }
    return disk;
  }

  test('any list that 2.x can write leaves the same disk in 3.x', () => {
    const property = fc.property(fc.array(entry, { maxLength: 5 }), (entries) => {
      let expected;
      try {
        expected = runV2(entries);
      } catch {
        fc.pre(false);
      }
      expect(runV3(translate(v2({ storage: { files: entries } })).storage.files)).toEqual(expected);
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

test('an unknown field is refused by name, wherever it stands', () => {
  const places = [
    (extra) => extra,
    (extra) => ({ storage: extra }),
    (extra) => files(extra),
    (extra) => files({ contents: extra }),
    (extra) => ({ systemd: { units: [{ name: 'a.service', ...extra }] } }),
    (extra) => ({ passwd: { users: [{ name: 'core', ...extra }] } }),
  ];
  const property = fc.property(
    fc.constantFrom(...places),
    fc.stringMatching(/^x[a-z]{1,8}$/),
    (place, name) => {
      expect(() => translate(v2(place({ [name]: 1 })))).toThrow(name);
    },
  );
  fc.assert(property, { seed: 1 });
});

test.each([
  ['ignition.version', { ignition: { version: '2.4.0' } }],
  ['ignition.config.append', { ignition: { version: '2.3.0', config: { append: [{ source: 'data:,' }] } } }],
  ['ignition.config.replace', { ignition: { version: '2.3.0', config: { replace: { source: 'data:,' } } } }],
  ['storage.files.0.filesystem', files({ filesystem: 'oem' })],
  ['storage.files.0.mode', files({ mode: 0o4755 })],
  ['/a is written twice', files({}, { overwrite: false })],
  ['/a is listed twice', { storage: { files: [file({})], directories: [file({ path: '/a/' })] } }],
  ['through the link /a', { storage: { files: [file({ path: '/a/b' })], links: [file({ target: '/c' })] } }],
  ['partitions.0.size', { storage: { disks: [{ device: '/dev/b', partitions: [{ number: 1, size: 8 }] }] } }],
  ['needs a number', { storage: { disks: [{ device: '/dev/b', partitions: [{}] }] } }],
  ['passwd.users.0.create', { passwd: { users: [{ name: 'core', create: {} }] } }],
])('refuses with "%s"', (message, fields) => {
  expect(() => translate(v2(fields))).toThrow(message);
});

test('units are folded, and networkd units become files', () => {
  const dropin = (name, contents) => ({ name, contents });
  const { systemd, storage } = translate(
    v2({
      systemd: {
        units: [
          { name: 'a.service', enable: true, contents: 'one', dropins: [dropin('1.conf', 'x')] },
          { name: 'a.service', contents: 'two', dropins: [dropin('1.conf', 'y'), dropin('2.conf', '')] },
        ],
      },
      networkd: { units: [{ name: 'e.network', contents: 'net', dropins: [dropin('m.conf', 'mtu')] }] },
    }),
  );
  expect(systemd.units).toEqual([
    { name: 'a.service', enabled: true, contents: 'two', dropins: [dropin('1.conf', 'y')] },
  ]);
  expect(storage.files.map(({ path, mode, contents }) => [path, mode, read(contents)])).toEqual([
    ['/etc/systemd/network/e.network', 0o644, 'net'],
    ['/etc/systemd/network/e.network.d/m.conf', 0o644, 'mtu'],
  ]);
});
