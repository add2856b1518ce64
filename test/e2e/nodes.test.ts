// Container nodes: the real Ignition, containerd and kubelet, launched by the real Karpenter.
import { X509Certificate } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { join } from 'node:path';
import { AssignPrivateIpAddressesCommand, DescribeInstancesCommand, EC2Client } from '@aws-sdk/client-ec2';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import * as z from 'zod';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { Csrs, Events, manifest, Nodes } from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { ADDRESS_FILES } from '../../src/sandbox/nodes/address.ts';
import { RealKarpenter } from '../../src/sandbox/real/karpenter.ts';
import { ROLE_ARN_TEMPLATE, Sandbox } from '../../src/sandbox/sandbox.ts';
import { scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { DEFAULT_REGION, identityOf, newInstance } from '../../src/sandbox/stand-ins/aws/instances.ts';
import { NodeClaims, NodeClasses } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { holds } from './karpenter/guest.ts';
import { Policies, Rig } from './karpenter/rig.ts';

// Outside the subnet that moto gives out, so no other instance can have it.
const NEW_ADDRESS = '10.0.200.7';

const rig = new Rig();
const hostAtStart = hostSettings();
/** Each Node as it was created, and when that was seen. */
const births = new Map();
const launches = new Map();
let guest;
let nodeWatch;
let first;

beforeAll(async () => {
  rig.sandbox = await Sandbox.start({ nodes: 'kubelet' });
  rig.sandbox.cloud.on('launch', ({ privateDnsName }) => launches.set(privateDnsName, Date.now()));
  rig.real = await RealKarpenter.plugInto(rig.sandbox);
  await rig.startOperator();
  const spec = { featureGates: { Autoprovision: true }, aws: { roleARN: ROLE_ARN_TEMPLATE } };
  await rig.sandbox.management.apply([manifest(Policies, { name: 'all' }, { spec })]);
  guest = await rig.addCluster('demo');
  nodeWatch = new Cache(guest.client, {
    resource: Nodes,
    schema: WholeObject,
    onChange: (node, previous) =>
      node && !previous && births.set(node.metadata.name, { node, at: Date.now() }),
  });
  await guest.addPool('default');
  first = await addNode();
}, 30 * 60_000);

afterEach(({ task }) => {
  if (task.result?.state === 'fail') console.error(rig.diagnosis());
});

afterAll(async () => {
  const seconds = [...births].map(([name, { at }]) => ((at - launches.get(name)) / 1000).toFixed(1));
  process.stdout.write(`Launch to registered, in seconds: ${seconds.join(', ')}\n`);
  nodeWatch?.stop();
  await rig.close();
});

async function addNode(pool = 'default') {
  const [claim] = await guest.addNodes(pool, 1);
  const { id } = await guest.instanceOf(claim);
  return { id, claim, name: claim.status.nodeName, machine: rig.sandbox.nodes.get(id) };
}

/** What a Node or a NodeClaim does not offer to pods, in millicores or bytes. */
function keptBack({ status }, resource: string) {
  const units = resource === 'cpu' ? { m: 1, '': 1000 } : { '': 1, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30 };
  const amount = (text: string) => parseInt(text) * units[text.replace(/^\d+/, '')];
  return amount(status.capacity[resource]) - amount(status.allocatable[resource]);
}

function askKubelet({ name }, path: string) {
  return guest.cluster.kubectl(['get', '--raw', `/api/v1/nodes/${name}/proxy/${path}`]);
}

function healthOf(node) {
  return askKubelet(node, 'healthz').catch((error) => error.message);
}

async function requestsOf({ name }) {
  const all = await guest.client.list(Csrs, z.any());
  return all.filter(({ spec }) => spec.username === `system:node:${name}`);
}

/** What a kubelet or a bridge would change, if it could. */
function hostSettings() {
  const sysctls = ['vm/overcommit_memory', 'vm/panic_on_oom', 'kernel/panic', 'kernel/panic_on_oops'];
  const files = [...sysctls.map((name) => `/proc/sys/${name}`), '/proc/net/route', '/proc/self/mountinfo'];
  return { links: networkInterfaces(), files: files.map((path) => readFileSync(path, 'utf8')) };
}

function namespaceOf(pid, kind: string) {
  try {
    return readlinkSync(`/proc/${pid}/ns/${kind}`);
  } catch {
    return undefined;
  }
}

function processesIn(network: string) {
  return readdirSync('/proc').filter((pid) => /^\d+$/.test(pid) && namespaceOf(pid, 'net') === network);
}

/** The files of a disk that name an address, as text or inside a certificate. */
function filesHolding(address: string, disk: string) {
  const whole = new RegExp(`(?<![\\d.])${address.replaceAll('.', '\\.')}(?!\\d)`);
  const holdsIt = (path: string) => {
    const text = readFileSync(path, 'latin1');
    const pems = text.match(/-----BEGIN CERTIFICATE-----[^]+?-----END CERTIFICATE-----/g) ?? [];
    return whole.test(text) || pems.some((pem) => new X509Certificate(pem).checkIP(address));
  };
  return readdirSync(disk, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .filter(holdsIt)
    .map((path) => path.slice(disk.length));
}

async function recordAddress(id: string, address: string) {
  const credentials = { accessKeyId: 'test', secretAccessKey: 'test' };
  const ec2 = new EC2Client({
    endpoint: rig.real.moto.url,
    region: DEFAULT_REGION,
    credentials,
    defaultsMode: 'standard',
  });
  const { Reservations } = await ec2.send(new DescribeInstancesCommand({ InstanceIds: [id] }));
  const [{ NetworkInterfaceId }] = Reservations[0].Instances[0].NetworkInterfaces;
  await ec2.send(new AssignPrivateIpAddressesCommand({ NetworkInterfaceId, PrivateIpAddresses: [address] }));
  ec2.destroy();
}

test('a pending pod gets a real kubelet, which registers tainted, turns Ready and is initialized', async () => {
  const unregistered = expect.objectContaining({ key: 'karpenter.sh/unregistered', effect: 'NoExecute' });
  expect(births.get(first.name).node.spec.taints).toContainEqual(unregistered);

  const node = await guest.get(Nodes, first.name);
  expect(holds(node, 'Ready')).toBe(true);
  expect(node.spec.taints ?? []).not.toContainEqual(unregistered);
  expect(node.metadata.labels['karpenter.sh/initialized']).toBe('true');
  expect(node.status.capacity.cpu).toBe('4');
  expect(node.status.nodeInfo).toMatchObject({
    kubeletVersion: expect.stringMatching(/^v1\.34\./),
    containerRuntimeVersion: expect.stringMatching(/^containerd:/),
  });
  await expect.poll(() => healthOf(first)).toBe('ok');
});

test("a node has namespaces of its own, and cannot write to the host's sysctls, cgroups or programs", () => {
  const named = (name: string) =>
    processesIn(namespaceOf(first.machine.pid, 'net')).find(
      (pid) => readFileSync(`/proc/${pid}/comm`, 'utf8').trim() === name,
    );
  for (const pid of [named('kubelet'), named('containerd')]) {
    for (const kind of ['user', 'net', 'mnt', 'pid']) {
      expect(namespaceOf(pid, kind)).toMatch(kind);
      expect(namespaceOf(pid, kind)).not.toBe(namespaceOf('self', kind));
    }
    const writable = readFileSync(`/proc/${pid}/mountinfo`, 'utf8')
      .split('\n')
      .map((line) => line.split(' '))
      .filter((fields) => fields[5]?.startsWith('rw'))
      .map((fields) => fields[4]);
    expect(writable).toContain('/');
    // A sticky /dev would break the node for every user but root.
    expect(statSync(`/proc/${pid}/root/dev`).mode & 0o1777).toBe(0o755);
    expect(writable.filter((path) => /^\/(proc|sys\/|usr|opt|bin|sbin|lib)/.test(path))).toEqual([]);
  }
  expect(hostSettings()).toEqual(hostAtStart);
});

test("a class's kubelet settings reach its kubelet, and Karpenter plans with no more than that offers", async () => {
  const kubelet = { maxPods: 42, systemReserved: { cpu: '250m' }, imageGCHighThresholdPercent: 91 };
  const spec = JSON.stringify(manifest(NodeClasses, { name: 'tuned' }, { spec: { kubelet } }));
  await guest.cluster.kubectl(['create', '--filename=-'], spec);
  await guest.addPool('tuned');
  const tuned = await addNode('tuned');
  await expect.poll(() => healthOf(tuned)).toBe('ok');

  expect(JSON.parse(await askKubelet(tuned, 'configz')).kubeletconfig).toMatchObject(kubelet);
  expect(JSON.parse(await askKubelet(first, 'configz')).kubeletconfig.maxPods).toBe(250);

  // A container node has this machine's capacity, and not that of its instance type. So what is kept back is compared.
  for (const [{ claim, name }, millicores] of [
    [first, 500],
    [tuned, 250],
  ]) {
    const node = await guest.get(Nodes, name);
    expect(keptBack(node, 'cpu')).toBe(millicores);
    expect(keptBack(node, 'memory')).toBeGreaterThan(2 ** 30);
    for (const resource of ['cpu', 'memory'])
      expect(keptBack(claim, resource), resource).toBeGreaterThanOrEqual(keptBack(node, resource));
  }
});

test("on a new address a node stays itself, and serves again once the cloud's record agrees", async () => {
  const { machine } = first;
  const oldAddress = machine.address;
  const before = await guest.get(Nodes, first.name);
  const { clientCertificate } = machine;
  const earlier = (await requestsOf(first)).map(({ metadata }) => metadata.name);
  expect(filesHolding(oldAddress, machine.disk)).toEqual(
    expect.arrayContaining([...Object.values(ADDRESS_FILES), expect.stringContaining('kubelet-server')]),
  );

  await machine.restart(NEW_ADDRESS);
  const fresh = async () =>
    (await requestsOf(first)).filter(({ metadata }) => !earlier.includes(metadata.name));
  await expect.poll(fresh).toHaveLength(1);
  const [{ metadata }] = await fresh();
  const verdicts = () =>
    guest.client.list(Events, z.any(), { fieldSelector: `involvedObject.uid=${metadata.uid}` });
  await expect.poll(verdicts).toMatchObject([{ message: expect.stringContaining('Left pending') }]);
  expect((await fresh())[0].status).toEqual({});
  expect(await healthOf(first)).toContain(`certificate is valid for ${oldAddress}, not ${NEW_ADDRESS}`);

  await recordAddress(first.id, NEW_ADDRESS);
  await expect.poll(() => healthOf(first)).toBe('ok');
  expect((await fresh()).map((request) => holds(request, 'Approved'))).toEqual([true]);
  expect(new X509Certificate(machine.servingCertificate.cert).checkIP(NEW_ADDRESS)).toBe(NEW_ADDRESS);
  await expect.poll(() => filesHolding(oldAddress, machine.disk)).toEqual([]);

  const after = await guest.get(Nodes, first.name);
  expect(machine.clientCertificate).toEqual(clientCertificate);
  expect(after.metadata.uid).toBe(before.metadata.uid);
  expect(after.status.nodeInfo.machineID).toMatch(/^[0-9a-f]{32}$/);
  expect(after.status.nodeInfo.machineID).toBe(before.status.nodeInfo.machineID);
  expect(guest.claims('default').map(({ metadata }) => metadata.uid)).toEqual([first.claim.metadata.uid]);
});

test('after two token rotations a new node joins, and one with the first token waits', async () => {
  const userData = await guest.shimUserData();
  await guest.rotationDone(await guest.rotateToken());
  await guest.rotationDone(await guest.rotateToken());

  const stale = rig.sandbox.nodes.boot('stale', identityOf(newInstance(0, { userData })));
  const late = await addNode();
  await expect.poll(() => healthOf(late)).toBe('ok');

  await expect.poll(() => stale.logs().match(/Network Authentication Required/g)?.length).toBeGreaterThan(1);
  expect(stale.stage).toBe('ignition');
  expect(stale.logs()).not.toContain(/Bearer ([^"]+)/.exec(userData)[1]);
  rig.sandbox.nodes.halt('stale');
});

test.each([
  ['endpoint', false],
  ['endpoint and CA', true],
])("the operator and Karpenter follow a guest's new %s, and no node drifts", async (_, newAuthority) => {
  const { operator, sandbox } = rig;
  const instances = await guest.instanceIDs();
  const oldKarpenter = guest.karpenters().at(-1).program;
  const { server, ca } = guest.cluster.access;

  await sandbox.moveGuest(guest.tenant, { newAuthority });
  expect(guest.cluster.server).not.toBe(server);
  expect(guest.cluster.access.ca !== ca).toBe(newAuthority);
  await expect.poll(() => oldKarpenter.running).toBe(false);

  // Only an operator and a Karpenter that have both followed can make a node join.
  const added = await addNode();
  await expect.poll(() => healthOf(added)).toBe('ok');
  await expect.poll(() => healthOf(first)).toBe('ok');
  await guest.checkDrift();
  expect(guest.drifted).toEqual(new Map());
  expect(await guest.instanceIDs()).toEqual([...instances, added.id].sort());
  expect(operator.running).toBe(true);
});

test('a terminated node leaves no process and no disk', async () => {
  const [claim] = guest.claims('tuned');
  const machine = rig.sandbox.nodes.get((await guest.instanceOf(claim)).id);
  const network = namespaceOf(machine.pid, 'net');
  expect(processesIn(network).length).toBeGreaterThan(2);

  await guest.cluster.kubectl(['delete', 'pods', '--selector=pool=tuned']);
  await guest.client.delete(NodeClaims, claim.metadata);
  await expect.poll(() => existsSync(machine.disk)).toBe(false);
  expect(processesIn(network)).toEqual([]);
});

test('userdata that Ignition refuses powers the node off, with the reason in its log', async () => {
  const node = rig.sandbox.nodes.boot('refused', identityOf(newInstance(1, { userData: 'not a config' })));
  await expect.poll(() => node.stage).toBe('power-off');
  expect(node.logs()).toMatch(/ignition: CRITICAL[^]*error: Ignition failed in its fetch stage/);
  rig.sandbox.nodes.halt('refused');
});

test("a node refuses an address outside the nodes' network", async () => {
  await expect(first.machine.restart('127.0.0.1')).rejects.toThrow("127.0.0.1 is not a node's address");
});

test('the entrypoint refuses to run outside its namespaces', async () => {
  const { code, stderr } = await rig.sandbox.cli(['sandbox', '--inside=node']);
  expect(stderr).toContain('only in the namespaces that the sandbox makes');
  expect(code).toBe(1);
});

test('without unshare, the command says what container nodes need', async () => {
  const env = { ...process.env, PATH: scratchFolder('empty'), TMPDIR: scratchFolder('tmp') };
  const { code, stderr } = await rig.sandbox.cli(['sandbox', '--nodes=kubelet'], { env });
  expect(stderr).toMatch(/^error: container nodes need util-linux's unshare and nsenter, and a kernel/);
  expect(code).toBe(1);
});
