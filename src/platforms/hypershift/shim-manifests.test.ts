import fc from 'fast-check';
import { expect, test } from 'vitest';
import { nodeRelease } from './releases.ts';
import { kubeletConfigMap, shimName } from './shim-manifests.ts';

test('shim names fit a label value, and differ for clusters that begin the same', () => {
  expect(shimName('demo', 'base', 'amd64')).toBe('demo-autoprovision');
  const names = fc.stringMatching(/^[a-z]{1,253}$/, { size: 'max' });
  const property = fc.property(names, (name) => {
    const [one, other] = ['a', 'b'].map((end) => shimName(name + end, '0123456789ab', 'arm64'));
    expect(one.length).toBeLessThanOrEqual(63);
    expect(one).not.toBe(other);
  });
  fc.assert(property, { seed: 1 });
});

test.each([
  ['base', 'amd64'],
  ['base', 'arm64'],
  ['0123456789ab', 'amd64'],
  ['0123456789ab', 'arm64'],
])('no cluster gives shim %s for %s the 53 characters that HyperShift fails on', (id, architecture) => {
  const lengths = Array.from(
    { length: 63 },
    (_, index) => shimName('n'.repeat(index + 1), id, architecture).length,
  );
  expect(lengths).not.toContain(53);
});

test("a shim's config never changes by itself, since that would replace every node", () => {
  expect(kubeletConfigMap({ metadata: {} }, 'shim', { kubelet: { maxPods: 250 } }).data.config).toBe(
    '{"apiVersion":"machineconfiguration.openshift.io/v1","kind":"KubeletConfig","metadata":{"name":"autoprovision"},' +
      '"spec":{"kubeletConfig":{"maxPods":250,"registerWithTaints":' +
      '[{"effect":"NoExecute","key":"karpenter.sh/unregistered","value":"true"}]}}}',
  );
});

const entry = (version, state) => ({ version, state, image: `image:${version}` });
const cluster = (...history) => ({
  spec: { release: { image: 'image:wanted' } },
  status: { version: { history } },
});
const upgrading = cluster(
  entry('4.22.0', 'Partial'),
  entry('4.21.0', 'Completed'),
  entry('4.20.0', 'Completed'),
);

test.each([
  [cluster(), {}, 'image:wanted'],
  [cluster(entry('4.22.0', 'Partial'), entry('4.21.0', 'Partial')), {}, 'image:4.21.0'],
  [upgrading, {}, 'image:4.21.0'],
  [upgrading, { cluster: '4.20.0' }, 'image:4.20.0'],
  [upgrading, { cluster: 'other:1' }, 'other:1'],
  [upgrading, { cluster: 'other:1', class: '4.20.0' }, 'image:4.20.0'],
])('release %#', (hostedCluster, pins, image) => {
  expect(nodeRelease(hostedCluster, pins)).toBe(image);
});

test.each(['4.22.0', 'images.example/mine:1'])('a class cannot pin %s', (pin) => {
  expect(() => nodeRelease(upgrading, { class: pin })).toThrow('it has completed: 4.21.0, 4.20.0');
});
