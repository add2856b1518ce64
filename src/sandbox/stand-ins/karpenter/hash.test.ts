import { expect, test } from 'vitest';
import { hashOf } from './hash.ts';

const root = { deviceName: 'a', ebs: { volumeSize: '1Ti' } };
const data = { deviceName: 'b', ebs: { volumeSize: '20Gi' } };
const disks = (...blockDeviceMappings) => ({ blockDeviceMappings });
const grace = (period) => ({ kubelet: { evictionSoftGracePeriod: { 'memory.available': period } } });
const spec = { ...disks(root, data), ...grace('90s') };

test.each([
  ['the order of a list', disks(data, root), false],
  ['a zero value', disks(root, { ...data, rootVolume: false }), false],
  ['the unit of a size', disks({ ...root, ebs: { volumeSize: '1024Gi' } }, data), false],
  ['the unit of a duration', grace('1m30s'), false],
  ['a selector', { subnetSelectorTerms: [{ id: 'subnet-1' }] }, false],
  ['a size', disks({ ...root, ebs: { volumeSize: '1T' } }, data), true],
  ['a pointer to a zero value', { detailedMonitoring: false }, true],
])('whether %s changes the hash', (_what, edit, changes) => {
  expect(hashOf({ spec: { ...spec, ...edit } }, '') !== hashOf({ spec }, '')).toBe(changes);
});
