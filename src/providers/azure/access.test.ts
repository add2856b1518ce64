import { expect, test } from 'vitest';
import { hostedCluster } from '../../../test/support/hosted-cluster.ts';
import { GUEST_USERNAME } from '../../karpenter/rbac.ts';
import { accessPolicies } from './access.ts';

const ID = '11111111-1111-4111-8111-111111111111';
const groups = `/subscriptions/${ID}/resourceGroups`;
const networks = `${groups}/shared/providers/Microsoft.Network/virtualNetworks`;
const identity = `${groups}/shared/providers/Microsoft.ManagedIdentity/userAssignedIdentities/node`;
const azure = {
  tenantID: ID,
  subscriptionID: ID,
  clientID: ID,
  location: 'westeurope',
  nodeResourceGroup: '${infraID}-nodes',
  subnetID: `${networks}/\${infraID}/subnets/nodes`,
  nodeIdentities: [identity],
  sshPublicKey: 'ssh-ed25519 AAAAC3Nza',
};
const policiesOf = (infraID) =>
  accessPolicies(
    hostedCluster({ platform: 'cluster-api', ignitionRequirement: undefined, infraID }),
    { azure },
    { trusted: [{ subject: GUEST_USERNAME, audience: 'api://AzureADTokenExchange' }] },
  );

test("no role reaches beyond the cluster's group, network and identities", () => {
  const { roleAssignments } = policiesOf('demo').permissionPolicy;
  expect(roleAssignments.map(({ role, scope }) => [role, scope])).toEqual([
    ['Virtual Machine Contributor', `${groups}/demo-nodes`],
    ['Network Contributor', `${groups}/demo-nodes`],
    ['Network Contributor', `${networks}/demo/subnets/nodes`],
    ['Reader', `${networks}/demo`],
    ['Managed Identity Operator', `${groups}/demo-nodes`],
    ['Managed Identity Operator', identity],
  ]);
});

test.each([
  [65, 'azure.subnetID is'],
  [85, 'azure.nodeResourceGroup is'],
])('an infraID of %i characters makes a name too long for Azure', (length, cause) => {
  expect(() => policiesOf('a'.repeat(length))).toThrow(cause);
});
