// Networks that real clusters have: a VPC with its own DHCP domain, and a cloud behind HyperShift's egress policy.
import { expect, test } from 'vitest';
import { DEFAULT_VPC } from '../../src/sandbox/stand-ins/aws/instances.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const { cloud } = sandbox;
const demo = await Served.add(sandbox, { name: 'demo' });
sandbox.workloads.cloudBehindEgressPolicy.add(demo.tenant.controlPlaneNamespace);
const startOperator = () => sandbox.startOperator({ args: ['--leader-elect=false'] });
const operator = await startOperator();
await setPolicy(sandbox, 'all', ON);

test("Karpenter reaches a cloud that HyperShift's egress policy would block", async () => {
  await demo.ready();
});

test('without the right to read DHCP options, nodes with the default domain join, and the status names the right', async () => {
  cloud.fail('DescribeVpcs');
  await demo.addNodes(1);
  expect(await demo.shows('NodeNamesKnown', 'DhcpDomainUnknown')).toMatch(/ec2:DescribeVpcs as .* failed/);
  await demo.ready();
});

test('a node joins in a VPC with its own DHCP domain', async () => {
  await operator.kill();
  cloud.recover();
  cloud.dhcpDomains.set(DEFAULT_VPC, 'Corp.Example. second.example');
  await startOperator();
  await demo.addNodes(1);
  const names = async () => (await demo.claims()).map(({ nodeName }) => nodeName);
  await expect.poll(names).toContainEqual(expect.stringMatching(/^ip-[-\d]+\.corp\.example$/));
  const conditions = async () => (await demo.status()).conditions.map(({ type }) => type);
  await expect.poll(conditions).not.toContain('NodeNamesKnown');
});
