import { expect, test } from 'vitest';
import { Autoprovisioner, Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { Policies } from '../../src/api/policy.ts';
import { ConfigMaps, manifest } from '../../src/kube/objects/resources.ts';
import { useSandbox } from '../support/sandbox.ts';
import { deletePolicy, examplesIn, ON, operatorWrites, read, Served, setPolicy } from '../support/served.ts';

// The gate is decided before a guest is needed, so these clusters have none.
const sandbox = await useSandbox({ controllers: false });
const management = sandbox.management.client;
const add = (name, options = {}) => Served.add(sandbox, { name, guest: false, workers: false, ...options });
const demo = await add('demo');
const vault = await add('vault', { namespace: 'regulated' });
const canaries = await Promise.all(
  Array.from({ length: 12 }, (_, index) => add(`canary-${index}`, { labels: { tier: 'canary' } })),
);
let operator = await sandbox.startOperator();

const examples = Object.fromEntries(examplesIn('rollout.md').map((object) => [object.metadata.name, object]));
const gate = (value) => ({ featureGates: { Autoprovision: value } });
const expectGate = (served, enabled, source) =>
  expect.poll(async () => (await served.status())?.gate).toEqual({ enabled, source });
const policyStatus = async (name) => (await read(management, Policies, { name })).status;

async function namesFrom(source) {
  const all = await management.list(Autoprovisioners, Autoprovisioner);
  return all.filter(({ status }) => status?.gate?.source === source).map(({ metadata }) => metadata.name);
}

async function matchedBy(name, generation) {
  await expect.poll(async () => (await policyStatus(name))?.observedGeneration).toBe(generation);
  const { matched } = await policyStatus(name);
  await expect.poll(() => namesFrom(`policy/${name}`)).toHaveLength(matched);
  return namesFrom(`policy/${name}`);
}

test('raising a percentage only adds clusters, and writes to no others', async () => {
  await expect.poll(() => namesFrom('default')).toHaveLength(14);
  await management.apply(examples.canary);
  const quarter = await matchedBy('canary', 1);
  const before = await operatorWrites(sandbox);

  await management.patch(Policies, { name: 'canary' }, { spec: { percent: 70 } });
  const most = await matchedBy('canary', 2);
  expect(most).toEqual(expect.arrayContaining(quarter));
  expect(
    [0, quarter.length, most.length, canaries.length].every(
      (size, index, sizes) => !index || size > sizes[index - 1],
    ),
  ).toBe(true);

  const statusWrites = (writes) => writes.filter((write) => write.includes('autoprovisioners/status')).length;
  expect(statusWrites(await operatorWrites(sandbox)) - statusWrites(before)).toBe(
    most.length - quarter.length,
  );
});

test('each source beats the ones before it, without a restart', async () => {
  await setPolicy(sandbox, 'b-low', gate(true));
  await expectGate(demo, true, 'policy/b-low');
  await setPolicy(sandbox, 'a-tie', gate(false));
  await expectGate(demo, false, 'policy/a-tie');
  await setPolicy(sandbox, 'z-high', { ...gate(false), priority: 1 });
  await expectGate(demo, false, 'policy/z-high');
  await management.apply(examples.demo);
  await expectGate(demo, true, 'override');

  await vault.override(gate(true));
  await expectGate(vault, true, 'override');
  await management.apply(examples.regulated);
  await expectGate(vault, false, 'policy/regulated');
  await expectGate(demo, true, 'override');

  await demo.override({});
  await vault.override({});
  for (const name of ['b-low', 'a-tie', 'z-high', 'regulated']) await deletePolicy(sandbox, name);
  await expectGate(demo, false, 'default');
});

test.each([
  ['a bad ARN', { aws: { roleARN: 'arn:aws:iam::1:role/x' } }, 'roleARN'],
  [
    'an ARN with a line break',
    { aws: { roleARN: 'arn:aws:iam::111122223333:role/x\ncredential_process = x' } },
    'roleARN',
  ],
  ['an unknown variable', { aws: { roleARN: 'arn:aws:iam::111122223333:role/${region}' } }, 'roleARN'],
  ['a percentage above 100', { percent: 101 }, 'percent'],
  [
    'a selector without values',
    { selector: { matchExpressions: [{ key: 'a', operator: 'In' }] } },
    'need values',
  ],
])('the API server refuses a policy with %s', async (_what, spec, cause) => {
  await expect(setPolicy(sandbox, 'bad', spec)).rejects.toThrow(cause);
});

test('an override cannot set an image', async () => {
  await expect(demo.override({ karpenter: { image: 'images.example/mine' } })).rejects.toThrow('karpenter');
});

test.each([
  ['an unknown gate', { featureGates: { Autoprovison: false } }, 'Autoprovison'],
  ['an unknown provider', { ...gate(false), provider: 'gcp' }, 'gcp'],
  ['a missing ConfigMap', { ...gate(false), karpenter: { crdsFrom: 'absent' } }, 'absent does not exist'],
  [
    'a ConfigMap with other CRDs',
    { ...gate(false), karpenter: { crdsFrom: 'strange' } },
    'things.example.com',
  ],
  [
    "another cluster's name",
    { ...gate(false), karpenter: { env: [{ name: 'CLUSTER_NAME', value: 'x' }] } },
    'CLUSTER_NAME',
  ],
])('a policy with %s says so, and its clusters keep their gate', async (_what, spec, cause) => {
  const crd = {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: 'things.example.com' },
    spec: { versions: [] },
  };
  await management.apply(
    manifest(
      ConfigMaps,
      { namespace: 'autoprovision-system', name: 'strange' },
      { data: { a: JSON.stringify(crd) } },
    ),
  );
  await setPolicy(sandbox, 'all', ON);
  await demo.shows('GateEnabled', 'AsExpected');

  await management.patch(
    Policies,
    { name: 'all' },
    { spec: { ...spec, featureGates: { Autoprovision: null, ...spec.featureGates } } },
  );
  expect(await demo.shows('GateEnabled', 'InvalidPolicy')).toContain(cause);
  await expectGate(demo, true, 'policy/all');
  await expect
    .poll(() => policyStatus('all'))
    .toMatchObject({
      conditions: [{ type: 'Valid', status: 'False', message: expect.stringContaining(cause) }],
    });
  await deletePolicy(sandbox, 'all');
  await expectGate(demo, false, 'default');
});

test('an Autoprovisioner that automation made first is used, and its spec is never written', async () => {
  const ref = { namespace: 'clusters', name: 'later' };
  await management.create(manifest(Autoprovisioners, ref, { spec: gate(true) }));
  await expect
    .poll(async () => (await read(management, Autoprovisioners, ref)).status?.conditions[0].reason)
    .toBe('ClusterNotFound');
  await expectGate(await add('later'), true, 'override');
  expect((await read(management, Autoprovisioners, ref)).metadata.generation).toBe(1);
});

test.each([
  [['--feature-set=TechPreviewNoUpgrade'], true, 'feature-set'],
  [['--feature-set=TechPreviewNoUpgrade', '--feature-gates=AllAlpha=false'], false, 'flag'],
  [['--feature-gates=autoprovision=true,AllAlpha=false'], true, 'flag'],
])('%j gives %s', async (args, enabled, source) => {
  await operator.stop();
  operator = await sandbox.startOperator({ args });
  await expectGate(demo, enabled, source);
});
