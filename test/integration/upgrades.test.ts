import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { Policies } from '../../src/api/policy.ts';
import { admissionPolicy } from '../../src/kube/objects/admission.ts';
import {
  AdmissionPolicyBindings,
  ConfigMaps,
  Crds,
  manifest,
  Secrets,
} from '../../src/kube/objects/resources.ts';
import { HASH, NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { idleLauncher } from '../../src/sandbox/stand-ins/workloads.ts';
import { packagePath } from '../../src/util/package-files.ts';
import { useSandbox } from '../support/sandbox.ts';
import { examplesIn, ON, read, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ launcher: idleLauncher, controllers: false });
const management = sandbox.management.client;
const add = (name, labels = {}) => Served.add(sandbox, { name, labels, controllers: false });
const [first, second, pinned] = await Promise.all([
  add('first'),
  add('second'),
  add('pinned', { karpenter: 'pinned' }),
]);
const proxy = { HTTPS_PROXY: 'http://127.0.0.1:9', NO_PROXY: '127.0.0.1' };
await sandbox.startOperator({ args: ['--max-upgrading=1', '--rotation-settle=100ms'], env: proxy });

const image = (tag) => `images.example/karpenter:${tag}`;
const setKarpenter = (karpenter, aws = {}) =>
  setPolicy(sandbox, 'all', { ...ON, aws: { ...ON.aws, ...aws }, karpenter });
const versions = () =>
  Promise.all([first, second].map(async (served) => (await served.status()).karpenterVersion));
const adminFile = (name, data) =>
  management.apply(manifest(ConfigMaps, { namespace: 'autoprovision-system', name }, { data }));

function crdFiles(edit = (text) => text) {
  const folder = packagePath('assets/crds/karpenter-aws');
  return Object.fromEntries(
    readdirSync(folder).map((file) => [file, edit(readFileSync(`${folder}/${file}`, 'utf8'))]),
  );
}

async function expectAllOn(version) {
  await expect.poll(versions).toEqual([version, version]);
  await first.ready();
  await second.ready();
}

test('a failed upgrade reaches one cluster, halts the rest, and leaves the old pod running', async () => {
  await adminFile('karpenter-crds-1.14.1', crdFiles());
  const pin = examplesIn('rollout.md').find(({ metadata }) => metadata.name === 'pinned');
  await management.apply(pin);
  await management.patch(Policies, pin.metadata, { spec: { priority: 1 } });
  await setKarpenter({ image: image('1') });
  await expectAllOn('1');
  await pinned.ready();

  sandbox.workloads.brokenImages.add(image('bad'));
  await setKarpenter({ image: image('bad') });
  await expect.poll(async () => (await versions()).sort()).toEqual(['1', 'bad']);
  const [failed, spared] = (await versions())[0] === 'bad' ? [first, second] : [second, first];
  await failed.shows('Ready', 'KarpenterFailed');
  expect(await spared.shows('KarpenterUpToDate', 'UpgradeHalted')).toContain(failed.tenant.key);
  await spared.ready();
  expect(sandbox.workloads.isRunning(failed.tenant.controlPlaneNamespace)).toBe(true);
});

test('a repaired rollout finishes, and the pinned cluster is never written', async () => {
  const writesTo = async ({ tenant }) => [
    ...(await sandbox.management.writes({
      userAgent: 'autoprovision',
      namespace: tenant.controlPlaneNamespace,
    })),
    ...(await sandbox.management.writes({ userAgent: 'autoprovision', name: tenant.name })),
    ...(await tenant.guest.writes({ userAgent: 'autoprovision' })),
  ];
  const before = await writesTo(pinned);
  await setKarpenter({ image: image('2') });
  await expectAllOn('2');
  expect(await writesTo(pinned)).toEqual(before);
});

test('a cluster that cannot start takes no slot from the others', async () => {
  await first.override({ suspend: true });
  await first.inPhase('Paused', 'Suspended');
  const stray = sandbox.cloud.launch({
    tags: { [`kubernetes.io/cluster/${first.tenant.infraID}`]: 'owned', 'karpenter.sh/nodepool': 'x' },
  });
  await first.override({});
  await first.shows('Ready', 'StartHeld');
  await setKarpenter({ image: image('2.1') });
  await expect.poll(versions).toEqual(['2', '2.1']);
  sandbox.cloud.terminate(stray.id);
  await expectAllOn('2.1');
});

test('an upgrade waits for a rotation to finish', async () => {
  // Plays Karpenter, which is slow to hash the class again.
  const observe = async (hash) => {
    const { metadata } = await first.nodeClass();
    const ready = {
      type: 'Ready',
      status: 'True',
      reason: 'Ready',
      message: '',
      lastTransitionTime: '2026-01-01T00:00:00Z',
    };
    await first.guest.patch(NodeClassResource, metadata, { metadata: { annotations: { [HASH]: hash } } });
    await first.guest.patch(
      NodeClassResource,
      metadata,
      { status: { conditions: [{ ...ready, observedGeneration: metadata.generation }] } },
      'status',
    );
  };
  await observe('1');
  await first.tenant.rotateTokens();
  await expect
    .poll(async () => (await first.nodeClass()).metadata.annotations['autoprovision.dev/rotation'])
    .toContain('pending');

  await setKarpenter({ image: image('3') });
  await expect.poll(() => first.shows('KarpenterUpToDate', 'UpgradeQueued')).toContain('rotation');
  await expect.poll(versions).toEqual(['2.1', '3']);
  await observe('2');
  await expectAllOn('3');
});

test('CRDs that would orphan stored objects are reported, and hold Karpenter back', async () => {
  await adminFile(
    'next',
    crdFiles((text) => text.replace('"name": "v1"', '"name": "v2"')),
  );
  await setKarpenter({ image: image('4'), crdsFrom: 'next' });
  for (const served of [first, second])
    expect(await served.shows('KarpenterUpToDate', 'CrdUpgradeBlocked')).toContain('storedVersions');
  await expectAllOn('3');
});

test('a new set of CRDs is installed with its image', async () => {
  await adminFile(
    'next',
    crdFiles((text) => text.replace('"karpenter"', '"karpenter", "next"')),
  );
  await expectAllOn('4');
  expect((await read(first.guest, Crds, { name: 'nodepools.karpenter.sh' })).spec.names.categories).toContain(
    'next',
  );
});

test('a guest that refuses the new CRDs takes no slot, and keeps a Karpenter that works', async () => {
  const rule = {
    apiGroups: ['apiextensions.k8s.io'],
    apiVersions: ['*'],
    resources: ['*'],
    operations: ['UPDATE'],
  };
  const refusal = admissionPolicy('no-new-crds', 'Deny', {
    matchConstraints: { resourceRules: [rule] },
    validations: [{ expression: 'false', message: 'CRDs are frozen' }],
  });
  await first.tenant.guest.apply(refusal);
  const touch = () =>
    first.guest.patch(Crds, { name: 'nodepools.karpenter.sh' }, { metadata: { labels: { a: 'b' } } });
  await expect.poll(() => touch().catch(({ message }) => message)).toContain('CRDs are frozen');

  await adminFile(
    'next',
    crdFiles((text) => text.replace('"karpenter"', '"karpenter", "later"')),
  );
  await setKarpenter({ image: image('5'), crdsFrom: 'next' });
  expect(await first.shows('KarpenterUpToDate', 'RequestFailed')).toContain('CRDs are frozen');
  await expect.poll(versions).toEqual(['4', '5']);
  await first.ready();

  await first.guest.delete(AdmissionPolicyBindings, { name: 'no-new-crds' });
  await expectAllOn('5');
  await setKarpenter({ image: image('4'), crdsFrom: 'next' });
  await expectAllOn('4');
});

test('a default class that Karpenter cannot launch from is not Ready', async () => {
  const { metadata, status } = await first.nodeClass();
  const setReady = (condition) =>
    first.guest.patch(
      NodeClassResource,
      metadata,
      { status: { conditions: [{ ...status.conditions[0], ...condition }] } },
      'status',
    );
  await setReady({ status: 'False', message: 'SubnetsReady=False', observedGeneration: metadata.generation });
  expect(await first.shows('Ready', 'NodeClassNotReady')).toContain('SubnetsReady=False');
  await setReady({ observedGeneration: metadata.generation });
  await first.ready();
});

test("a policy's other settings reach the pod, and its text stays text", async () => {
  const bundle = sandbox.management.authority.cert;
  await adminFile('corporate', { 'ca-bundle.crt': bundle });
  const env = [{ name: 'NOTE', value: '$(KUBECONFIG)' }];
  const karpenter = {
    image: image('4'),
    crdsFrom: 'next',
    replicas: 2,
    logLevel: 'debug',
    env,
    trustedCA: 'corporate',
    featureGates: { NodeRepair: true },
    resources: { limits: { memory: '128Mi' } },
  };
  await setKarpenter(karpenter, { interruptionQueue: '${infraID}-spot', isolatedVPC: true });
  await expect.poll(() => first.replicas()).toBe(2);

  const [container] = (await first.deployment()).spec.template.spec.containers;
  expect(container.resources).toEqual({ requests: { cpu: '50m' }, limits: { memory: '128Mi' } });
  expect(Object.fromEntries(container.env.map(({ name, value }) => [name, value]))).toMatchObject({
    NOTE: '$$(KUBECONFIG)',
    LOG_LEVEL: 'debug',
    FEATURE_GATES: 'NodeRepair=true',
    INTERRUPTION_QUEUE: `${first.tenant.infraID}-spot`,
    ISOLATED_VPC: 'true',
    SSL_CERT_FILE: '/etc/karpenter/ca-bundle.crt',
    HTTPS_PROXY: proxy.HTTPS_PROXY,
    NO_PROXY: '127.0.0.1,kube-apiserver',
  });
  const secret = await read(management, Secrets, first.karpenterRef);
  expect(Buffer.from(secret.data['ca-bundle.crt'], 'base64').toString()).toBe(bundle);
});
