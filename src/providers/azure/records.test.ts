import { expect, test } from 'vitest';
import { systemClock } from '../../util/clock.ts';
import { AzureCloud } from './cloud.ts';
import { checkResourceGroup, SecurityGroup, toMachines, VirtualMachine } from './records.ts';

const ours = { 'karpenter.azure.com_cluster': 'demo-1', 'Karpenter.sh_NodePool': 'default' };
const theirs = { ...ours, 'karpenter.azure.com_cluster': 'other-2' };
const vm = (tags, more = {}) => VirtualMachine.parse({ id: '/GROUP/aks-a', name: 'aks-a', tags, ...more });
const nsg = (tags?, name = 'aks-agentpool-12345678-nsg') => SecurityGroup.parse({ name, tags });

test.each([
  [
    'a group named after its cluster',
    'demo-1-nodes',
    [vm(ours), vm(null)],
    [nsg(), nsg({}, 'other')],
    undefined,
  ],
  ['a group tagged for its cluster', 'nodes', [], [nsg(ours)], undefined],
  ['a group that names no cluster', 'nodes', [], [nsg()], 'ResourceGroupShared'],
  ["another cluster's tag, whatever the name", 'demo-1-nodes', [], [nsg(theirs)], 'ResourceGroupShared'],
  ["another Karpenter's VM", 'demo-1-nodes', [vm(theirs)], [nsg(ours)], 'ResourceGroupShared'],
  ['no security group', 'demo-1-nodes', [], [nsg({}, 'aks-agentpool-1-nsg')], 'SecurityGroupMissing'],
  ["two of them, one another cluster's", 'demo-1-nodes', [], [nsg(), nsg(theirs)], 'ResourceGroupShared'],
  ['two of them', 'demo-1-nodes', [], [nsg(), nsg()], 'SecurityGroupMissing'],
])('%s', (_, name, vms, securityGroups, reason) => {
  const obstacle = checkResourceGroup({ name, vms, securityGroups }, 'demo-1');
  expect(obstacle?.problem.reason).toBe(reason);
  expect(obstacle?.mustStop ?? false).toBe(reason === 'ResourceGroupShared');
});

test('a machine has the addresses of its own interfaces, and is owned only with both tags', () => {
  const nic = (id, privateIPAddress) => ({
    virtualMachine: id && { id },
    ipConfigurations: [{ privateIPAddress }],
  });
  const interfaces = [
    nic('/group/aks-a', '10.0.0.1'),
    nic('/group/aks-b', '10.0.0.2'),
    nic(undefined, '10.0.0.3'),
  ];
  const vms = [
    vm(ours),
    vm(theirs, { provisioningState: 'Failed' }),
    vm({ 'karpenter.azure.com_cluster': 'demo-1' }),
  ];
  expect(toMachines(vms, interfaces, 'demo-1')).toMatchObject([
    { id: 'aks-a', owned: true, state: 'live', nodeNames: ['aks-a'], addresses: ['10.0.0.1'] },
    { owned: false, state: 'live' },
    { owned: false },
  ]);
});

test('only a provider id in the node resource group names a machine', () => {
  const cloud = new AzureCloud({ subscriptionID: 's', nodeResourceGroup: 'Nodes' }, 'demo-1', {
    clock: systemClock,
  });
  const id = (path, name) =>
    `azure:///subscriptions/${path}/providers/Microsoft.Compute/virtualMachines/${name}`;
  expect(cloud.machineID(id('s/resourceGroups/NODES', 'aks-default-abcde'))).toBe('aks-default-abcde');
  expect(cloud.machineID(id('s/resourceGroups/other', 'aks-default-abcde'))).toBeUndefined();
  expect(cloud.machineID(id('t/resourceGroups/nodes', 'aks-default-abcde'))).toBeUndefined();
  expect(cloud.machineID(id('s/resourceGroups/nodes', 'aks-a/extensions/b'))).toBeUndefined();
});
