import { expect, test } from 'vitest';
import { ANNOTATIONS } from '../../../api/names.ts';
import { requestsOf } from './demand.ts';
import { diskWarnings } from './disks.ts';
import { NodeClass } from './node-class.ts';
import { shimRequest } from './shim-request.ts';
import { classContent, contentDigest } from './spec.ts';

function userData(config: string) {
  const httpHeaders = [{ name: 'TargetConfigVersionHash', value: config }];
  return JSON.stringify({ ignition: { config: { merge: [{ httpHeaders }] } } });
}

const reserves = { defaults: { systemReserved: { cpu: '500m', memory: '1Gi' } } };

function input(bootstrap = {}, settings = {}) {
  return {
    cluster: {
      infraID: 'a',
      nodeNetwork: { securityGroupID: 'sg-1', subnetIDs: [] },
      aws: { tags: [], instanceProfile: 'of-pools' },
    },
    settings,
    shim: 'base',
    bootstrap: { userData: userData('c1'), tokenExpiresAt: 1, imageIDs: ['ami-1'], reserves, ...bootstrap },
  };
}

function stored({ spec, injected }) {
  const annotations = injected ? { [ANNOTATIONS.injected]: JSON.stringify(injected) } : {};
  const metadata = {
    name: 'a',
    uid: 'a',
    resourceVersion: '1',
    creationTimestamp: '2030-01-01T00:00:00Z',
    annotations,
  };
  return NodeClass.parse(JSON.parse(JSON.stringify({ metadata, spec })));
}

/** A class as version 0.1.0 left it. */
function released(kubelet = {}) {
  const { spec } = classContent(
    stored({ spec: { kubelet, instanceProfile: 'earlier' } }),
    input({ reserves: undefined }),
  );
  const shim = shimRequest(kubelet, undefined).id;
  return stored({
    spec,
    injected: {
      shim,
      content: contentDigest(spec.userData),
      tokenExpiresAt: 1,
      tags: [],
      filledProfile: true,
    },
  });
}

test.each([
  [{}],
  [{ systemReserved: {} }],
  [{ systemReserved: { cpu: '500m' } }],
  [{ systemReserved: { cpu: '1' } }],
])(
  'the reserve of a released class with kubelet %j is completed as a change of ours, and it keeps its shim',
  (kubelet) => {
    const before = released(kubelet);
    const { shim } = before.injected;
    const content = classContent(before, { ...input(), shim });
    expect(content.change).toBe('ours');
    expect(content.spec.kubelet.systemReserved).toEqual({
      cpu: '500m',
      memory: '1Gi',
      ...kubelet.systemReserved,
    });
    const requests = requestsOf(
      [stored(content)],
      () => true,
      () => true,
    );
    expect(requests.get('a').id).toBe(shim);
  },
);

test("a filled-in profile follows the setting, and not the cluster's other pools", () => {
  expect(classContent(released(), input()).spec.instanceProfile).toBe('earlier');
  const set = classContent(released(), input({}, { aws: { instanceProfile: 'set' } }));
  expect(set).toMatchObject({ change: 'ours', spec: { instanceProfile: 'set' } });
  expect(classContent(stored(set), input()).spec.instanceProfile).toBe('of-pools');
});

test('a new config hash is ours once, where we have revised the shim', () => {
  const revised = (config, more = {}) => input({ userData: userData(config), revision: 1, ...more });
  expect(classContent(released(), input({ userData: userData('c2') })).change).toBeUndefined();
  expect(classContent(released(), revised('c2', { imageIDs: ['ami-2'] })).change).toBeUndefined();

  const waiting = stored(classContent(released(), revised('c1')));
  const swapped = classContent(waiting, revised('c2'));
  expect(swapped.change).toBe('ours');
  expect(classContent(stored(swapped), revised('c3')).change).toBeUndefined();
});

const disk = (letter, volumeSize, rootVolume?) => ({
  deviceName: `/dev/xvd${letter}`,
  rootVolume,
  ebs: { volumeSize },
});
test.each([
  [{ blockDeviceMappings: [disk('a', '1T')] }, []],
  [{ blockDeviceMappings: [disk('a', '30Gi', true), disk('b', '1Ti')] }, []],
  [{ blockDeviceMappings: [disk('a', '30G')] }, ['too small']],
  [{ blockDeviceMappings: [disk('b', '50Gi', true), disk('a', '50Gi')] }, ['rootVolume: true']],
  [{ blockDeviceMappings: [disk('b', '50Gi')] }, ["the image's own size"]],
  [{ instanceStorePolicy: 'RAID0' }, ['instance store']],
])('the disks of %j are warned about: %j', (spec, expected) => {
  expect(diskWarnings(spec, '/dev/xvda')).toEqual(expected.map((text) => expect.stringContaining(text)));
});
