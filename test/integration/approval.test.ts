import { expect, onTestFinished, test } from 'vitest';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { Csrs, Events, manifest, Nodes, pathOf } from '../../src/kube/objects/resources.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { providerIdOf } from '../../src/sandbox/stand-ins/aws/instances.ts';
import { BOOTSTRAPPER, submitCsr } from '../../src/sandbox/stand-ins/csr.ts';
import { idleLauncher } from '../../src/sandbox/stand-ins/workloads.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, read, Served, setPolicy } from '../support/served.ts';
import { signalledOperator } from '../support/signalled-operator.ts';

// No Karpenter runs here: each test writes its claims itself, in the order that it is about.
const sandbox = await useSandbox({ launcher: idleLauncher, controllers: false });
const demo = await Served.add(sandbox, { name: 'demo', controllers: false });
const { guest, tenant } = demo;
const REPORT_AGAIN_MS = 20 * 60_000;
const operator = await sandbox.startOperator(signalledOperator(REPORT_AGAIN_MS));
await setPolicy(sandbox, 'all', ON);
const bootstrapper = namedClient('kubelet', inlineEndpoint(await tenant.guest.accessAs(BOOTSTRAPPER)));

const ourTags = { [`kubernetes.io/cluster/${tenant.infraID}`]: 'owned', 'karpenter.sh/nodepool': 'default' };
const launch = (fields = {}) => sandbox.cloud.launch({ tags: ourTags, ...fields });

async function claim(instance, status = {}) {
  const spec = {
    nodeClassRef: { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: 'default' },
    requirements: [],
  };
  await guest.create(manifest(NodeClaims, { name: instance.id }, { spec }));
  await setClaimStatus(instance, { providerID: providerIdOf(instance), ...status });
  return instance;
}

const setClaimStatus = ({ id }, status) => guest.patch(NodeClaims, { name: id }, { status }, 'status');

function registered(fields) {
  const instance = launch(fields);
  return claim(instance, { nodeName: instance.privateDnsName });
}

async function askFirst({ privateDnsName }, options = {}, client = bootstrapper) {
  return (await submitCsr(client, { kind: 'client', nodeName: privateDnsName, ...options })).name;
}

async function askAsNode({ privateDnsName }, options) {
  const access = await tenant.guest.accessAsUser(`system:node:${privateDnsName}`, ['system:nodes']);
  const client = namedClient('kubelet', inlineEndpoint(access));
  const { name } = await submitCsr(client, { nodeName: privateDnsName, ...options });
  client.close();
  return name;
}

const askServing = (instance, options = {}) =>
  askAsNode(instance, {
    kind: 'serving',
    dnsNames: [instance.privateDnsName],
    ipAddresses: [instance.privateIp],
    ...options,
  });

const conditionsOf = async (name) =>
  ((await read(guest, Csrs, { name })).status.conditions ?? []).map(({ type }) => type);
const expectApproved = (name) => expect.poll(() => conditionsOf(name)).toEqual(['Approved']);

async function expectPending(name, reason) {
  const fieldSelector = `involvedObject.name=${name}`;
  const reasons = async () =>
    (await guest.list(Events, WholeObject, { fieldSelector })).map((event) => event.reason);
  await expect.poll(reasons).toContain(reason);
  expect(await conditionsOf(name)).toEqual([]);
}

test('the cluster becomes ready', async () => {
  await demo.ready();
  expect(await demo.replicas()).toBe(1);
});

test('a burst of requests takes a few EC2 calls, whatever a claim without a machine says', async () => {
  const calls = sandbox.cloud.callCount('DescribeInstances');
  await claim(launch(), { providerID: null });
  await claim(launch(), { providerID: 'aws:///us-east-1a/i-*' });
  await claim(launch(), { providerID: 'aws:///us-east-1a/i-0123456789abcdef0' });
  const instances = await Promise.all(Array.from({ length: 40 }, () => claim(launch())));
  const names = await Promise.all(instances.map((instance) => askFirst(instance)));
  for (const name of names) await expectApproved(name);
  expect(sandbox.cloud.callCount('DescribeInstances') - calls).toBeLessThan(20);
});

test('a request that precedes its claim is approved once the claim has launched', async () => {
  const instance = launch();
  const name = await askFirst(instance);
  await expectPending(name, 'NoMachine');
  await claim(instance);
  await expectApproved(name);
});

test('a machine that EC2 shows late is approved once it shows', async () => {
  const instance = await claim(launch({ visibleAt: Date.now() + 1500 }));
  await expectApproved(await askFirst(instance, { keyType: 'rsa' }));
});

test('a serving request is approved before its claim has a node name', async () => {
  await expectApproved(await askServing(await claim(launch())));
});

test('renewals are approved for an old node, with every address that EC2 records', async () => {
  const instance = await registered({
    launchTime: new Date(Date.now() - 90 * 24 * 3600_000),
    secondaryIps: ['10.0.9.9'],
    ipv6Addresses: ['2001:db8::a'],
    publicIp: '203.0.113.7',
    publicDnsName: 'ec2-203-0-113-7.compute-1.amazonaws.com',
  });
  await expectApproved(await askAsNode(instance, { kind: 'client' }));
  const dnsNames = [instance.privateDnsName, instance.publicDnsName];
  const ipAddresses = [instance.privateIp, '10.0.9.9', '2001:db8:0:0:0:0:0:a', '203.0.113.7'];
  await expectApproved(await askServing(instance, { dnsNames, ipAddresses }));
});

test('a new address stays pending until EC2 shows it', async () => {
  const instance = await registered();
  const name = await askServing(instance, { ipAddresses: ['10.0.77.7'] });
  await expectPending(name, 'NameNotInRecord');
  instance.secondaryIps.push('10.0.77.7');
  await expectApproved(name);
});

test("a serving request for another node's name, or the API server's, stays pending", async () => {
  const [instance, other] = [await registered(), await registered()];
  await expectPending(await askServing(instance, { dnsNames: [other.privateDnsName] }), 'NameNotInRecord');
  await expectPending(
    await askServing(instance, { dnsNames: ['kubernetes.default.svc'] }),
    'NameNotInRecord',
  );
});

test('a first request for an existing Node stays pending, though its claim has no node name', async () => {
  const instance = launch();
  await guest.create(manifest(Nodes, { name: instance.privateDnsName }));
  await expectPending(await askFirst(await claim(instance)), 'AlreadyRegistered');
});

test.each([
  [
    'ForeignMachine',
    { tags: { 'kubernetes.io/cluster/other': 'owned', 'karpenter.sh/nodepool': 'default' } },
  ],
  ['MachineNotRunning', { state: 'stopped' }],
  ['OutsideWindow', { launchTime: new Date(Date.now() - 3600_000) }],
])('a first request stays pending with %s', async (reason, fields) => {
  await expectPending(await askFirst(await claim(launch(fields))), reason);
});

test('a request from anyone else, or of another shape, stays pending', async () => {
  const instance = await claim(launch());
  await expectPending(await askFirst(instance, {}, guest), 'WrongRequester');
  await expectPending(await askFirst(instance, { dnsNames: [instance.privateDnsName] }), 'WrongShape');
});

test('a second identity for a registered claim stays pending', async () => {
  const instance = await claim(launch());
  await expectApproved(await askFirst(instance));
  await setClaimStatus(instance, { nodeName: instance.privateDnsName });
  await expectApproved(await askServing(instance));
  await expectPending(await askFirst(instance), 'AlreadyRegistered');
});

test('a refusal that stands gets its Event again once the API server has dropped it', async () => {
  const name = await askFirst(await claim(launch({ state: 'stopped' })));
  await expectPending(name, 'MachineNotRunning');
  await guest.request('DELETE', pathOf(Events, { namespace: 'default' }));
  // The operator may not yet have noted that its first Event was stored.
  const signalling = setInterval(() => process.kill(operator.pid, 'SIGUSR2'), 500);
  onTestFinished(() => clearInterval(signalling));
  await expectPending(name, 'MachineNotRunning');
});
