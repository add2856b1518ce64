import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import * as z from 'zod';
import { Autoprovisioner, Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { ourCrds } from '../../src/api/crds.ts';
import { ANNOTATIONS, FINALIZER, GUEST_ACCOUNT, KARPENTER } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { REASONS } from '../../src/api/reasons.ts';
import { listClaims, NODE_POOL_LABEL } from '../../src/karpenter/claims.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { Crds, Deployments, manifest, ServiceAccounts } from '../../src/kube/objects/resources.ts';
import { ControlPlanes, NodePools } from '../../src/platforms/hypershift/objects.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { ROLE_ARN_TEMPLATE } from '../../src/sandbox/sandbox.ts';
import { freePort, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import { submitCsr } from '../../src/sandbox/stand-ins/csr.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { useSandbox } from '../support/sandbox.ts';

const sandbox = await useSandbox({ controllers: false });
const { management, cloud } = sandbox;
const [demo, other, operator] = await Promise.all([
  sandbox.addHostedCluster({ name: 'demo', labels: { tier: 'canary' } }),
  sandbox.addHostedCluster({ name: 'other', guest: false }),
  sandbox.startOperator({ args: ['--feature-gates=Autoprovision=false', '--leader-elect=false'] }),
]);
const controlPlane = { namespace: demo.controlPlaneNamespace, name: demo.name };
const karpenter = { namespace: demo.controlPlaneNamespace, name: KARPENTER };
const on = { featureGates: { Autoprovision: true } };
const off = { featureGates: { Autoprovision: false } };

function canary(changes = {}) {
  const spec = { selector: { matchLabels: { tier: 'canary' } }, ...on, aws: { roleARN: ROLE_ARN_TEMPLATE } };
  return manifest(Policies, { name: 'canary' }, { spec: { ...spec, ...changes } });
}

async function text(args: string[], options = {}) {
  const { code, stdout, stderr } = await sandbox.cli(args, options);
  expect(code, stderr).toBe(0);
  return stdout;
}

const json = async (args: string[], options = {}) => JSON.parse(await text([...args, '-o', 'json'], options));
const plan = (object: object) => json(['plan', '-f', '-'], { stdin: stringify(object) });
const statusOfDemo = async () =>
  (await management.client.get(Autoprovisioners, demo.ref, Autoprovisioner))?.status;
const hold = async () => (await management.client.get(ControlPlanes, controlPlane, WholeObject))?.metadata;
const machineStates = () => [...cloud.instances.values()].map(({ state }) => state);
const karpenterAccount = () => demo.guest.client.get(ServiceAccounts, GUEST_ACCOUNT, z.unknown());

function activeWith(nodes: number) {
  return waitFor(`an active cluster with ${nodes} nodes`, async () => {
    const status = await statusOfDemo();
    expect(status, JSON.stringify(status?.conditions?.[0])).toMatchObject({ phase: 'Active', nodes });
    return true;
  });
}

async function nodesOf(nodeClass: string) {
  const claims = await listClaims(demo.guest.client);
  return claims.filter(({ className }) => className === nodeClass).map(({ nodeName }) => nodeName);
}

/** The commands and the operator share a user agent, so the operator has to be down or at rest. */
async function writeCount() {
  const writes = await Promise.all(
    [management, demo.guest].map((each) => each.writes({ userAgent: 'autoprovision' })),
  );
  return writes.flat().length;
}

async function leaveFinalizer(record: string | null) {
  const finalizers = [...((await hold())?.finalizers ?? []), FINALIZER];
  const metadata = { finalizers, annotations: { [ANNOTATIONS.record]: record } };
  await management.client.patch(ControlPlanes, controlPlane, { metadata });
}

async function expectReleased() {
  const metadata = await hold();
  expect(metadata?.finalizers).not.toContain(FINALIZER);
  expect(metadata?.annotations[ANNOTATIONS.record]).toBeUndefined();
  expect(await management.client.get(Deployments, karpenter, z.unknown())).toBeUndefined();
  const pools = await management.client.list(NodePools, WholeObject);
  const shims = pools.filter(
    ({ metadata }) => metadata.annotations[ANNOTATIONS.shim] && !metadata.deletionTimestamp,
  );
  expect(shims).toEqual([]);
  expect(machineStates()).toEqual(['running', 'running']);
}

beforeAll(async () => {
  await management.apply([canary()]);
  await activeWith(0);
  const annotations = { [ANNOTATIONS.version]: demo.settings.version };
  await demo.guest.apply([
    manifest(NodeClassResource, { name: 'pinned', annotations }, { spec: {} }),
    nodePool(),
    nodePool({ name: 'pinned', nodeClass: 'pinned' }),
    pod('web', { nodeSelector: { [NODE_POOL_LABEL]: 'default' } }),
  ]);
  await activeWith(1);
  // The second machine asks for an address that the cloud's record does not show.
  cloud.once('launch', (instance) => (instance.privateIp = '10.9.9.9'));
  await demo.guest.apply([pod('db', { nodeSelector: { [NODE_POOL_LABEL]: 'pinned' } })]);
  await activeWith(2);
});

describe('status', () => {
  test('lists the fleet in aligned columns, without colour on a pipe', async () => {
    const [heading = '', first = '', second = ''] = (await text(['status'])).split('\n');
    expect(first).toMatch(/^clusters\/demo +Active +yes +on +policy\/canary +2 +8 /);
    expect(second).toMatch(/^clusters\/other +Disabled +no +off +flag .* GateDisabled$/);
    expect(second.indexOf('GateDisabled')).toBe(heading.indexOf('REASON'));
  });

  test('shows how far each machine got, and requests that have no claim', async () => {
    const stray = await submitCsr(demo.guest.client, { kind: 'client', nodeName: 'stray' });
    await expect
      .poll(() => json(['status', demo.key]))
      .toMatchObject({
        problems: [],
        machines: [
          { launched: true, clientCSR: 'approved', registered: true, servingCSR: 'approved' },
          {
            registered: true,
            servingCSR: 'refused',
            problem: 'NameNotInRecord',
          },
        ],
        requests: expect.arrayContaining([
          expect.objectContaining({ name: stray.name, reason: 'WrongRequester' }),
        ]),
      });
  });

  test('says what blocks a cluster and what to do, also without its guest', async () => {
    const output = await text(['status', other.key]);
    expect(output).toContain(`the Autoprovision gate is off, by flag\n  What to do: ${REASONS.GateDisabled}`);
    expect(output).toContain("The guest's machines cannot be listed");
  });

  test('--watch prints again when something changes', async () => {
    const watch = sandbox.spawn(['status', '--watch']);
    await expect.poll(() => watch.logs()).toContain('clusters/other');
    await management.client.patch(Autoprovisioners, other.ref, { spec: off });
    await expect.poll(() => watch.logs()).toMatch(/clusters\/other .* override /);
    await watch.stop();
  });
});

test("gates gives each source's answer, the operator's flag among them", async () => {
  const report = parse(await text(['gates', demo.key], { env: { AUTOPROVISION_OUTPUT: 'yaml' } }));
  expect(report.answers).toEqual([
    { source: 'default', enabled: false, won: false },
    { source: 'feature-set', enabled: null, won: false },
    { source: 'flag', enabled: false, won: false },
    { source: 'unleash', enabled: null, won: false },
    { source: 'policy/canary', enabled: true, won: true },
    { source: 'override', enabled: null, won: false },
  ]);
});

test("iam trusts the cluster's own issuer, for the role that its policy names", async () => {
  const { role, trustPolicy, permissionPolicy } = JSON.parse(await text(['iam', demo.key]));
  const issuer = demo.guest.issuer.url.replace('https://', '');
  expect(role).toBe(demo.roleARN);
  expect(trustPolicy.Statement[0].Condition.StringEquals).toEqual({
    [`${issuer}:aud`]: 'openshift',
    [`${issuer}:sub`]: 'system:serviceaccount:kube-system:karpenter',
  });
  expect(JSON.stringify(permissionPolicy)).toContain(`kubernetes.io/cluster/${demo.infraID}`);
});

describe('a mistake gives one line and a non-zero exit', async () => {
  const nobodyListens = { ...management.access, server: `https://127.0.0.1:${await freePort()}` };
  const invalid = { stdin: stringify(canary({ featureGates: { Autoprovison: true } })) };
  test.concurrent.each([
    [['status', '--wach'], /unknown option '--wach'/, {}],
    [['status', 'cluster/demo'], /no hosted cluster cluster\/demo; there is: clusters\/demo$/, {}],
    [['iam', 'demo'], /such as clusters\/demo/, {}],
    [['release'], /either one cluster/, { env: { AUTOPROVISION_ALL: 'false' } }],
    [['gates', demo.key, '--kubeconfig', 'missing'], /cannot read the kubeconfig missing/, {}],
    [['release', '--all'], /ECONNREFUSED/, { env: { KUBECONFIG: management.kubeconfigFor(nobodyListens) } }],
    [['status'], /does not have autoprovision's CRDs/, { env: { KUBECONFIG: demo.guest.kubeconfig } }],
    [['plan', '-f', '-'], /AutoprovisionPolicy canary: unknown feature gate "Autoprovison"/, invalid],
    [['plan', '-f', '-'], /larger than 4 MiB/, { stdin: '#'.repeat(5 * 1024 * 1024) }],
  ])('%j: %s', async (args, cause, options) => {
    const { code, stdout, stderr } = await sandbox.cli(args, options);
    expect({ code, stdout }).toEqual({ code: 1, stdout: '' });
    expect(stderr).toMatch(/^error: .*\n$/);
    expect(stderr.trim()).toMatch(cause);
  });
});

describe('with the operator down', () => {
  let writes = 0;
  beforeAll(async () => {
    await operator.stop();
    writes = await writeCount();
  });

  test('plan finds no change in what kubectl exports', async () => {
    const stdin = await management.kubectl([
      'get',
      'autoprovisionpolicies,autoprovisioners',
      '-A',
      '-o',
      'yaml',
    ]);
    expect(await json(['plan', '-f', '-'], { stdin })).toEqual({
      clusters: [],
      unchanged: 2,
      warnings: [],
      rolloutOrder: [],
    });
  });

  test('plan names the nodes that a policy and an override, from two files, would drain', async () => {
    const file = join(scratchFolder('plan'), 'override.json');
    writeFileSync(file, `\ufeff${JSON.stringify(manifest(Autoprovisioners, demo.ref, { spec: off }))}`);
    const stdin = stringify(canary({ whenDisabled: 'Drain' }));
    const output = await text(['plan', '-f', file, '-f', '-'], { stdin });
    expect(output).toContain(
      'clusters/demo: Active -> Draining\n  gate: on (policy/canary) -> off (override)',
    );
    expect(output).toContain('whenDisabled: (unset) -> Drain (policy/canary)');
    const nodes = [...(await nodesOf('default')), ...(await nodesOf('pinned'))].sort();
    expect(output).toContain(`2 nodes would be drained:\n    ${nodes.join('\n    ')}\n`);
  });

  test('plan leaves a pinned class out of the nodes that a new release replaces', async () => {
    const { clusters } = await plan(canary({ nodes: { release: 'images.example/release:next' } }));
    expect(clusters).toMatchObject([
      { nodes: { effect: 'replaced', count: 1, names: await nodesOf('default') } },
    ]);
  });

  test('release --dry-run tells the nodes, and that the gate is on', async () => {
    expect(await text(['release', '--dry-run', demo.key])).toBe(
      'clusters/demo: would be released, leaving 2 nodes unmanaged\n' +
        '  The gate is on, by policy/canary: a running operator will install again.\n',
    );
  });

  test('none of that wrote anything', async () => {
    expect(writes).toBeGreaterThan(0);
    expect(await writeCount()).toBe(writes);
  });

  test('release removes all that was added, withdraws Ready and ends no machine', async () => {
    expect((await json(['release', '--all'])).clusters).toMatchObject([
      { cluster: demo.key, result: 'released', unmanagedNodes: 2 },
    ]);
    await expectReleased();
    expect(await karpenterAccount()).toBeUndefined();
    expect(await statusOfDemo()).toMatchObject({ phase: 'Disabled', conditions: [{ status: 'False' }] });
    expect(await text(['release', demo.key])).toBe('clusters/demo: not installed\n');
  });

  test.each([
    ['unreadable', '{"format'],
    ['missing', null],
  ])('release leaves no finalizer where the record is %s', async (_state, record) => {
    await leaveFinalizer(record);
    expect((await json(['release', '--all'])).clusters).toMatchObject([{ result: 'released' }]);
    await expectReleased();
  });
});

describe('with the operator up', () => {
  beforeAll(async () => {
    // A new shim has a new token, which reaches the classes by a rotation.
    await sandbox.startOperator({ args: ['--leader-elect=false', '--rotation-settle=100ms'] });
    await activeWith(2);
  });

  test('release with the gate on is followed by a new installation, on the same machines', async () => {
    const deployment = async () =>
      (await management.client.get(Deployments, karpenter, WholeObject))?.metadata.uid;
    const before = await deployment();
    expect(await text(['release', demo.key])).toContain('a running operator will install again');
    await expect.poll(async () => (await deployment()) ?? before).not.toBe(before);
    await expect.poll(async () => (await hold())?.finalizers).toContain(FINALIZER);
    await activeWith(2);
    expect(machineStates()).toEqual(['running', 'running']);
  });

  test('without its guest, plan gives a count, and release lets go and says what stays', async () => {
    await demo.guest.stop();
    const { clusters } = await plan(canary({ nodes: { config: [{ name: 'chrony' }] } }));
    expect(clusters[0].nodes).toEqual({ effect: 'replaced', count: 2, guestError: expect.any(String) });

    await management.apply([canary(off)]);
    await expect.poll(async () => (await statusOfDemo())?.gate?.enabled).toBe(false);
    const output = await text(['release', demo.key]);
    expect(output).toMatch(
      /released, leaving 2 nodes unmanaged\n {2}The guest cannot be reached .* stay\.\n$/,
    );
    await expectReleased();
  });
});

test("release takes a finalizer off after the operator's CRDs are gone", async () => {
  for (const { metadata } of ourCrds()) await management.client.delete(Crds, metadata);
  const discovery = () => ignoring([404], management.client.request('GET', `/apis/${Policies.apiVersion}`));
  await expect.poll(discovery).toBeUndefined();
  await leaveFinalizer(null);
  expect(await text(['release', '--all'])).toContain('clusters/demo: released');
  await expectReleased();
});
