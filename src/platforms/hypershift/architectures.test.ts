import { expect, test } from 'vitest';
import { ANNOTATIONS } from '../../api/names.ts';
import { releaseArch } from './architectures.ts';

const [SPEC, OLD, NEWEST] = ['r@sha256:a', 'r@sha256:b', 'r@sha256:c'];

function cluster(payloadArch, observedGeneration = 2) {
  const conditions = [{ type: 'ReconciliationActive', status: 'True', observedGeneration }];
  const version = { history: [{ image: NEWEST }, { image: OLD }] };
  return {
    metadata: { generation: 2 },
    spec: { release: { image: SPEC } },
    status: { payloadArch, conditions, version },
  };
}

const pool = (image, arch, annotations = {}) => ({
  metadata: { annotations },
  spec: { arch, release: { image } },
});
const marked = (image, arch = 'amd64') => pool(image, arch, { [ANNOTATIONS.multiArch]: '{}' });

test.each([
  ["the spec's release", cluster('Multi'), SPEC, [pool(SPEC, 'amd64')], 'multi'],
  ["the spec's release, for arm64 alone", cluster('ARM64'), SPEC, [], 'arm64'],
  ['a status that is behind the spec', cluster('AMD64', 1), SPEC, [marked(SPEC)], 'multi'],
  ['an absent payloadArch', cluster(undefined), SPEC, [marked(SPEC)], 'multi'],
  ['a marked arm64 pool alone', cluster('AMD64'), OLD, [marked(OLD, 'arm64')], 'multi'],
  ['unmarked pools of both kinds', cluster('AMD64'), OLD, [pool(OLD, 'amd64'), pool(OLD, 'arm64')], 'multi'],
  ['a release that had one pool', cluster('Multi'), NEWEST, [pool(NEWEST, 'amd64')], 'amd64'],
  ['a tag with both', cluster('AMD64'), 'r:4.20.0-multi', [], 'multi'],
  ['a tag with one', cluster('Multi'), 'r:4.20.0-x86_64', [pool('r:4.20.0-x86_64', 'arm64')], 'amd64'],
  ['the newest release of the history', cluster('Multi'), NEWEST, [marked(OLD)], 'multi'],
  ['a release that nothing is known of', cluster('Multi'), OLD, [marked(SPEC)], 'amd64'],
])('%s', (_name, hostedCluster, release, shims, expected) => {
  expect(releaseArch(hostedCluster, release, shims)).toBe(expected);
});
