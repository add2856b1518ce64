// Input that is well-formed, but would crash Karpenter or have no effect.
import { expect, test } from 'vitest';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { Events } from '../../src/kube/objects/resources.ts';
import { ControlPlanes } from '../../src/platforms/hypershift/objects.ts';
import { run, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { ensureTools } from '../../src/sandbox/servers/tools.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const management = sandbox.management.client;
const demo = await Served.add(sandbox, { name: 'demo' });
const startOperator = () => sandbox.startOperator({ args: ['--leader-elect=false', '--rotation-settle=1s'] });
const operator = await startOperator();
await setPolicy(sandbox, 'all', ON);

const conditionTypes = async () => (await demo.status()).conditions.map(({ type }) => type);
const EKS = { env: [{ name: 'EKS_CONTROL_PLANE', value: 'true' }] };
let nodes;

test.each([
  ['a variable', EKS, 'InvalidPolicy', 'EKS_CONTROL_PLANE must not be true'],
  [
    'a feature gate',
    { featureGates: { CapacityBuffer: true } },
    'InvalidSettings',
    'CapacityBuffer would crash',
  ],
])(
  '%s that would crash Karpenter is refused, and never reaches it',
  async (_what, karpenter, reason, cause) => {
    await demo.ready();
    nodes ??= await demo.addNodes(1);
    const { spec } = await demo.deployment();
    await setPolicy(sandbox, 'all', { ...ON, karpenter });
    expect(await demo.shows('Ready', reason)).toContain(cause);
    expect((await demo.deployment()).spec).toEqual(spec);
    await setPolicy(sandbox, 'all', ON);
  },
);

test('an ignored setting is not shown as in force', async () => {
  await demo.override({ aws: { subnetIDs: ['subnet-1'] } });
  expect(await demo.shows('NothingIgnored', 'SettingIgnored')).toContain('aws.subnetIDs is ignored');
  await demo.ready();
  const { stdout } = await sandbox.cli(['gates', demo.tenant.key]);
  expect(stdout).toMatch(/IGNORED SETTING.*\naws\.subnetIDs +override +HyperShift supplies/);
  expect(stdout).not.toContain('subnet-1');
  await demo.override({});
  await expect.poll(conditionTypes).not.toContain('NothingIgnored');
});

test('a misspelt annotation on an Autoprovisioner is pointed out', async () => {
  const annotate = (value) =>
    management.patch(Autoprovisioners, demo.tenant.ref, {
      metadata: { annotations: { 'autoprovision.dev/acknowlege': value } },
    });
  await annotate('yes');
  expect(await demo.shows('NothingIgnored', 'UnknownAnnotation')).toContain('autoprovision.dev/acknowlege');
  await annotate(null);
  await expect.poll(conditionTypes).not.toContain('NothingIgnored');
});

test('a misspelt annotation on a node class is pointed out', async () => {
  const { kubectl } = await ensureTools();
  const warningsFor = async (annotation, ...flags) => {
    let output = '';
    const args = ['--kubeconfig', demo.tenant.guest.kubeconfig, 'annotate', 'ec2nodeclass', 'default'];
    await run(kubectl, [...args, annotation, ...flags], {
      env: { HOME: scratchFolder('kubectl') },
      onOutput: (text) => (output += text),
    });
    return output.match(/^Warning: .*/gm) ?? [];
  };
  const typo = 'autoprovision.dev/verison';
  await expect
    .poll(() => warningsFor(`${typo}=4.21.0`, '--dry-run=server'))
    .toEqual([expect.stringContaining(`annotation ${typo} is ignored`)]);
  expect(await warningsFor(`${ANNOTATIONS.version}=4.21.0`, '--dry-run=server')).toEqual([]);

  await warningsFor(`${typo}=4.21.0`);
  const events = () => demo.guest.list(Events, WholeObject, { fieldSelector: 'reason=NodeClassWarning' });
  await expect.poll(events).toMatchObject([{ message: expect.stringContaining(typo) }]);
});

test('a cluster whose stored settings are now refused keeps its nodes, and still gets fresh tokens', async () => {
  await demo.ready();
  await operator.stop();
  // This is what an older operator, which took any variable, has left behind.
  const { metadata } = await demo.controlPlane();
  const record = JSON.parse(metadata.annotations[ANNOTATIONS.record]);
  record.settings.karpenter = EKS;
  const annotations = { [ANNOTATIONS.record]: JSON.stringify(record) };
  await management.patch(ControlPlanes, metadata, { metadata: { annotations } });
  await setPolicy(sandbox, 'all', { ...ON, whenDisabled: 'Drain', karpenter: EKS });

  await startOperator();
  await demo.shows('Ready', 'InvalidPolicy');
  const userData = async () => (await demo.nodeClass()).spec.userData;
  const old = await userData();
  await demo.tenant.rotateTokens();
  await expect.poll(userData).not.toBe(old);

  await setPolicy(sandbox, 'all', ON);
  await demo.ready();
  expect(demo.instances()).toEqual(nodes);
});
