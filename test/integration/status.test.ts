// What an admin reads in `status` and in the metrics, and a tenant in the guest's ConfigMap.
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { Autoprovisioner, Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { GUEST_STATUS } from '../../src/api/names.ts';
import { writeOurStatus } from '../../src/cluster/status/conditions.ts';
import { LEADER_LEASE, SOLE_LEASE } from '../../src/election/shards.ts';
import { NODE_POOL_LABEL, NodeClaims } from '../../src/karpenter/claims.ts';
import { NodePools } from '../../src/karpenter/node-pools.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { ConfigMaps, Events, Leases, manifest, pathOf } from '../../src/kube/objects/resources.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { providerIdOf } from '../../src/sandbox/stand-ins/aws/instances.ts';
import { BOOTSTRAPPER, submitCsr } from '../../src/sandbox/stand-ins/csr.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { idleLauncher } from '../../src/sandbox/stand-ins/workloads.ts';
import { timestamp } from '../../src/util/text.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, read, Served, setPolicy } from '../support/served.ts';

// No Karpenter runs here: the tests write the claims, and leave each machine at the stage that they are about.
const sandbox = await useSandbox({ launcher: idleLauncher, controllers: false });
const management = sandbox.management.client;
const demo = await Served.add(sandbox, { name: 'demo', controllers: false });
const { guest, tenant } = demo;
let operator = await sandbox.startOperator();
await setPolicy(sandbox, 'all', ON);
const bootstrapper = namedClient('kubelet', inlineEndpoint(await tenant.guest.accessAs(BOOTSTRAPPER)));

const tags = { [`kubernetes.io/cluster/${tenant.infraID}`]: 'owned', [NODE_POOL_LABEL]: 'default' };
const setStatus = (name, status) => guest.patch(NodeClaims, { name }, { status }, 'status');
const condition = (type, status, message = '') => ({
  ...{ type, status, message, reason: 'Because' },
  lastTransitionTime: timestamp(Date.now()),
});

async function claim(name, status) {
  const nodeClassRef = { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: 'default' };
  const metadata = { name, labels: { [NODE_POOL_LABEL]: 'default' } };
  await guest.create(manifest(NodeClaims, metadata, { spec: { nodeClassRef, requirements: [] } }));
  await setStatus(name, status);
}

async function launch(name, fields = {}) {
  const instance = sandbox.cloud.launch({ tags, ...fields });
  await claim(name, { providerID: providerIdOf(instance) });
  return instance;
}

const ask = async (nodeName) => (await submitCsr(bootstrapper, { kind: 'client', nodeName })).name;
const text = async (...args) => (await sandbox.cli(['status', ...args])).stdout;
const report = async () => JSON.parse(await text(tenant.key, '-o', 'json'));
const shown = async () => (await read(guest, ConfigMaps, GUEST_STATUS))?.data;
const shownList = async (key) => parse((await shown())?.[key] ?? '[]');
const configMapWrites = async () =>
  (await tenant.guest.writes({ userAgent: 'autoprovision', name: GUEST_STATUS.name })).length;

async function metric(name) {
  const line = (await operator.metrics())
    .split('\n')
    .find((each) => each.startsWith(`autoprovision_${name}`));
  return Number(line?.split(' ').at(-1));
}

async function refusalsOf(csr) {
  const events = await guest.list(Events, WholeObject, { fieldSelector: `involvedObject.name=${csr}` });
  return events.map(({ message }) => message).join('\n');
}

test('the cluster becomes ready, and its tenant sees a new NodePool', async () => {
  await demo.ready();
  await guest.create(nodePool());
  await expect.poll(() => shownList('nodePools')).toMatchObject([{ name: 'default', nodes: 0 }]);
});

describe("the guest's ConfigMap", () => {
  const edit = (patch) => () => guest.patch(ConfigMaps, GUEST_STATUS, patch);
  test.each([
    ['deleted', () => guest.delete(ConfigMaps, GUEST_STATUS)],
    ['edited', edit({ data: { phase: 'Mine', extra: 'mine' } })],
    ['stripped of its labels', edit({ metadata: { labels: null }, data: { phase: 'Mine' } })],
    ['made immutable', edit({ immutable: true, data: { phase: 'Mine' } })],
  ])('is restored when it is %s', async (_how, spoil) => {
    await expect.poll(shown).toMatchObject({ phase: 'Active' });
    await spoil();
    const restored = async () => {
      const { phase, extra } = (await shown()) ?? {};
      return { phase, extra };
    };
    await expect.poll(restored).toEqual({ phase: 'Active', extra: undefined });
  });
});

test('a class that may not launch is shown to the admin and to the tenant, with its message', async () => {
  const pool = nodePool({ name: 'typo', nodeClass: 'defualt' });
  await guest.create(pool);
  const gate = {
    name: 'defualt',
    launchesAllowed: false,
    reason: 'NodeClassMissing',
    message: 'there is no such class',
  };
  await expect
    .poll(() => shownList('nodeClasses'))
    .toMatchObject([gate, { name: 'default', launchesAllowed: true }]);
  await expect
    .poll(() => text(tenant.key))
    .toMatch(/defualt +no +NodeClassMissing .*\n {2}there is no such class/);
  await guest.delete(NodePools, pool.metadata);
  await demo.ready();
});

describe('a condition that somebody else adds', () => {
  const conditions = async () => (await demo.status()).conditions;
  const add = (added) => {
    const applied = manifest(Autoprovisioners, tenant.ref, { status: { conditions: [added] } });
    const path = `${pathOf(Autoprovisioners, tenant.ref, 'status')}?fieldManager=${added.type}`;
    return management.request('PATCH', path, applied, { 'content-type': 'application/apply-patch+yaml' });
  };
  const audited = condition('Audited', 'False', 'not yet');

  test('outlasts changes of the status, and is shown neither to the tenant nor in a metric', async () => {
    await add(audited);
    await demo.override({ suspend: true });
    await demo.inPhase('Paused', 'Suspended');
    await expect.poll(shown).toMatchObject({ phase: 'Paused' });
    expect(await conditions()).toContainEqual(audited);
    expect((await shown()).conditions + (await operator.metrics())).not.toContain('Audited');
    await demo.override({});
    await demo.ready();
    expect(await conditions()).toContainEqual(audited);
  });

  test('outlasts a write from a copy that does not have it yet', async () => {
    const stale = await management.get(Autoprovisioners, tenant.ref, Autoprovisioner);
    const late = condition('Late', 'True');
    await add(late);
    const status = { ...stale.status, conditions: [condition('Ready', 'False')] };
    await writeOurStatus(management, { accept: () => undefined }, stale, status);
    expect(await conditions()).toEqual(expect.arrayContaining([audited, late]));
    await demo.ready();
  });
});

test('a request under a name of its own is put down to the only machine that is joining', async () => {
  const { privateDnsName } = await launch('only');
  const csr = await ask('my-own-name');
  await expect
    .poll(() => refusalsOf(csr))
    .toContain(
      `It probably belongs to NodeClaim only. It asks for the node name my-own-name, and the cloud calls that claim's machine ${privateDnsName}.`,
    );
  await guest.delete(NodeClaims, { name: 'only' });
});

describe('machines that have not joined', () => {
  let machines;
  let expected;
  let renamedCsr;
  let otherName;

  beforeAll(async () => {
    await claim('a-unlaunched', { conditions: [condition('Launched', 'False', 'there is no capacity')] });
    machines = {
      silent: await launch('b-silent', { launchTime: new Date(Date.now() - 13 * 60_000) }),
      renamed: await launch('c-renamed'),
      certified: await launch('d-certified'),
    };
    // A guest can make an old machine, or somebody else's, look as if it were joining.
    await launch('e-old', { launchTime: new Date(Date.now() - 24 * 3600_000) });
    await launch('f-foreign', { tags: {}, launchTime: new Date(Date.now() - 25 * 60_000) });
    await claim('g-drifted', { nodeName: 'drifted', conditions: [condition('Drifted', 'True')] });
    await guest.create(pod('waiting'));
    otherName = `${machines.renamed.privateDnsName.split('.')[0]}.corp.example`;
    renamedCsr = await ask(otherName);
    await ask(machines.certified.privateDnsName);
    expected = [
      {
        claim: 'a-unlaunched',
        stage: 'Created',
        likelyCause: expect.stringContaining('there is no capacity'),
      },
      { claim: 'b-silent', stage: 'Launched', instanceID: machines.silent.id },
      { claim: 'c-renamed', stage: 'CertificateRequested', likelyCause: expect.stringContaining('DHCP') },
      { claim: 'd-certified', stage: 'CertificateApproved', nodePool: 'default' },
      { claim: 'e-old' },
      { claim: 'f-foreign' },
    ];
  });

  test("a request in another domain names the machine's claim, and both names", async () => {
    await expect
      .poll(() => refusalsOf(renamedCsr))
      .toContain(
        `NodeClaim c-renamed. It asks for the node name ${otherName}, and the cloud calls that claim's machine ${machines.renamed.privateDnsName}.`,
      );
  });

  test('status gives the stage and the likely cause of each, the NodePools and the counts', async () => {
    await expect.poll(report).toMatchObject({
      unjoinedMachines: expected.map((machine) => ({ ...machine, ageSeconds: expect.any(Number) })),
      nodePools: [{ name: 'default', nodeClass: 'default', nodes: 1, unjoined: 6, drifted: 1 }],
      pendingPods: 1,
      driftedNodes: 1,
    });
    const output = await text(tenant.key);
    expect(output).toMatch(
      new RegExp(`b-silent +\\d+[sm] +${machines.silent.id} +Launched\n  Likely cause: `),
    );
    expect(output).toContain('Pending pods: 1. Drifted nodes: 1.');
  });

  test('the tenant sees the same', async () => {
    await expect.poll(() => shownList('unjoinedMachines')).toMatchObject(expected);
    await expect
      .poll(() => shownList('nodePools'))
      .toMatchObject([{ name: 'default', nodes: 1, unjoined: 6 }]);
    // Pods are counted once a minute, and the first count may have come before the pod.
    await expect.poll(shown, { timeout: 90_000 }).toMatchObject({ pendingPods: '1', driftedNodes: '1' });
    expect(JSON.stringify(await shown())).not.toContain(tenant.controlPlaneNamespace);
  });

  test("the alert's series counts only the cluster's own recent launches, by the cloud's time", async () => {
    const minutes = async () => (await metric('cluster_oldest_unjoined_machine_seconds')) / 60;
    await expect.poll(minutes).toBeGreaterThanOrEqual(13);
    expect(await minutes()).toBeLessThan(25);
  });

  test('a registration is measured once, from the launch', async () => {
    const register = (name, nodeName) => setStatus(name, { nodeName });
    await register('b-silent', machines.silent.privateDnsName);
    await register('b-silent', null);
    await register('b-silent', machines.silent.privateDnsName);
    await register('e-old', 'old');
    await expect.poll(() => demo.status()).toMatchObject({ nodes: 3 });
    expect(await metric('node_registration_seconds_count')).toBe(1);
    expect(await metric('node_registration_seconds_sum')).toBeGreaterThanOrEqual(13 * 60 - 1);
  });

  test('a restarted operator still knows which machine has its certificate', async () => {
    await operator.stop();
    await guest.delete(ConfigMaps, GUEST_STATUS);
    operator = await sandbox.startOperator();
    await expect
      .poll(() => shownList('unjoinedMachines'))
      .toContainEqual(expect.objectContaining({ claim: 'd-certified', stage: 'CertificateApproved' }));
  });
});

test('200 launches cause few writes of the ConfigMap, which ends up right', async () => {
  const nodes = async () => (await shownList('nodePools'))[0].nodes;
  await expect.poll(nodes).toBe(3);
  const before = await configMapWrites();
  const startedAt = Date.now();
  for (let index = 0; index < 200; index += 1) await claim(`burst-${index}`, { nodeName: `node-${index}` });
  await expect.poll(nodes, { timeout: 60_000 }).toBe(203);
  const allowed = 20 + (Date.now() - startedAt) / 15_000;
  expect((await configMapWrites()) - before).toBeLessThan(allowed);
});

describe('whether an operator runs', () => {
  const running = { ready: true, operator: { state: 'running' } };
  const absent = { ready: false, reason: 'OperatorNotRunning', operator: { state: 'absent' } };

  test('a stopped operator is named in every report, and nothing says that nodes can join', async () => {
    await expect.poll(report).toMatchObject(running);
    await operator.stop();
    await expect.poll(report).toMatchObject(absent);
    for (const args of [[], [tenant.key], ['-o', 'json'], [tenant.key, '-o', 'json']]) {
      const output = await text(...args);
      expect(output).toContain('no operator is running');
      expect(output).not.toContain('can join');
    }
  });

  test("a Lease from an operator whose clock is an hour behind counts, by the API server's time", async () => {
    const ref = { namespace: OPERATOR_ACCOUNT.namespace, name: LEADER_LEASE };
    onTestFinished(() => management.delete(Leases, ref));
    await management.delete(Leases, ref);
    const renewTime = new Date(Date.now() - 3600_000).toISOString().replace('Z', '000Z');
    const spec = { holderIdentity: 'slow', leaseDurationSeconds: 600, renewTime };
    const path = `${pathOf(Leases, { namespace: ref.namespace })}?fieldManager=autoprovision`;
    await management.request('POST', path, manifest(Leases, ref, { spec }));
    await expect.poll(report).toMatchObject({ operator: { state: 'running' } });
  });

  test('an operator without leader election counts until it stops, or is killed', async () => {
    const lease = () => read(management, Leases, { namespace: OPERATOR_ACCOUNT.namespace, name: SOLE_LEASE });
    const start = async () => {
      operator = await sandbox.startOperator({ args: ['--leader-elect=false'] });
      await expect.poll(report).toMatchObject(running);
    };
    await start();
    await operator.stop();
    await expect.poll(lease).toBeUndefined();
    await start();
    await operator.kill();
    await expect
      .poll(report, { interval: 2000, timeout: 60_000 })
      .toMatchObject({ operator: absent.operator });
  });
});

test("release keeps others' conditions", async () => {
  expect((await sandbox.cli(['release', tenant.key])).code).toBe(0);
  const { conditions } = await demo.status();
  expect(conditions.map(({ type }) => type).sort()).toEqual(['Audited', 'Late', 'Ready']);
});
