import { describe, expect, test } from 'vitest';
import { dataUrl, gzip } from '../../bootstrap/encoding.ts';
import { JOIN_FILES, register } from '../../bootstrap/kubeadm.ts';
import { readUserData } from '../../bootstrap/userdata.ts';
import { findToken } from './find-token.ts';

const held = { value: 'aaaaaa.0123456789abcdef', expiresAt: 1_800_000_000_000 };
const other = { value: 'bbbbbb.0123456789abcdef', expiresAt: 1_900_000_000_000 };
const join = 'kind: JoinConfiguration\n';
const link = `https://store.example/clusters/demo/${held.expiresAt}-${'a'.repeat(64)}?X-Amz-Expires=1`;

describe.each([
  [
    'cloud-init',
    `#cloud-config\nwrite_files:\n- path: ${JOIN_FILES['cloud-init']}\n  content: |\n    ${join}`,
  ],
  [
    'Ignition',
    JSON.stringify({
      ignition: { version: '3.2.0' },
      storage: { files: [{ path: JOIN_FILES.ignition, contents: { source: dataUrl(join) } }] },
    }),
  ],
])('in %s', (_format, text) => {
  const userData = register(readUserData(text), { token: held.value });
  test.each([
    ['plain', userData.stamped('abc')],
    ['compressed', userData.compressed('abc')],
    ['a pointer', userData.pointer('abc', link)],
  ])('that is %s, the token is found while the guest has it', (_form, packed) => {
    expect(findToken(packed, [other, held])).toBe(held);
    expect(findToken(packed, [other])).toBeUndefined();
  });
});

test.each([
  ['nothing', ''],
  ['damaged gzip', `H4sI${'A'.repeat(100)}`],
  ['more than may be unpacked', dataUrl(gzip(' '.repeat(3_000_000) + held.value))],
])('no token is found in %s', (_what, text) => {
  expect(findToken(text, [held])).toBeUndefined();
});
