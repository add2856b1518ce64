import { expect, test } from 'vitest';
import { cloudConfig, ignitionV2, joinConfiguration, noise } from '../../../test/support/kubeadm-data.ts';
import { orConditionError } from '../../contracts/condition-error.ts';
import { joinData } from './join-data.ts';

const id = '22222222-2222-4222-8222-222222222222';
const azure = {
  ...{ tenantID: id, clientID: id, subscriptionID: id, location: 'westeurope', nodeResourceGroup: 'Nodes' },
  subnetID: `/subscriptions/${id}/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/v/subnets/s`,
  sshPublicKey: 'ssh-rsa AAAA',
};
const large = cloudConfig(joinConfiguration(), noise(70_000));

test.each([
  ['follows an upgrade of the API server', { server: '1.35.1' }, { version: '1.35.1' }],
  ["takes a pin that is the API server's", { pin: 'v1.34.3' }, { version: '1.34.3' }],
  ['refuses a pin that is a patch behind', { pin: 'v1.34.2' }, { reason: 'KubeletVersionMismatch' }],
  ['refuses a version with a suffix', { server: '1.34.3+k0s' }, { reason: 'KubeletVersionMismatch' }],
  ['refuses Ignition', { userData: ignitionV2() }, { reason: 'IgnitionUnsupported' }],
  ['refuses what leaves a request no room', { userData: large }, { reason: 'UserDataTooLarge' }],
  ['refuses data that does not run kubeadm', { userData: '#!/bin/sh\n' }, { reason: 'ShimInvalid' }],
])('%s', (_, { userData = cloudConfig(), pin, server = '1.34.3' }, expected) => {
  const bootstrap = { userData, version: '1.34.3', tokenExpiresAt: 1 };
  const settings = { azure, clusterAPI: { version: pin } };
  expect(orConditionError(() => joinData(bootstrap, settings, server))).toMatchObject(expected);
});
