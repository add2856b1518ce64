// What one tenant stores in its own cluster must not stop the operator for the others.
import { expect, onTestFinished, test } from 'vitest';
import { Identified, LAST_APPLIED, WholeObject } from '../../src/kube/objects/metadata.ts';
import * as kinds from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, Served, setPolicy } from '../support/served.ts';

const DEEP_JSON = `${'{"a":'.repeat(5000)}1${'}'.repeat(5000)}`;

const sandbox = await useSandbox({ controllers: false });
const hostile = await Served.add(sandbox, { name: 'hostile' });
const neighbour = await Served.add(sandbox, { name: 'neighbour' });
const start = () => sandbox.startOperator({ args: ['--rotation-settle=300ms'] });
let operator = await start();

/** Has the guest refuse every update of one class. */
async function refuseUpdates(name, message) {
  const rule = {
    apiGroups: ['karpenter.k8s.aws'],
    apiVersions: ['*'],
    resources: [NodeClassResource.plural],
    resourceNames: [name],
    operations: ['UPDATE'],
  };
  const spec = {
    matchConstraints: { resourceRules: [rule] },
    validations: [{ expression: 'false', message }],
  };
  const binding = { spec: { policyName: name, validationActions: ['Deny'] } };
  await hostile.guest.apply(kinds.manifest(kinds.AdmissionPolicies, { name }, { spec }));
  await hostile.guest.apply(kinds.manifest(kinds.AdmissionPolicyBindings, { name }, binding));
  await expect
    .poll(() => hostile.guest.patch(NodeClassResource, { name }, {}).catch((error) => error.code))
    .toBe(422);
}

async function neighbourIsServed() {
  const before = (await neighbour.nodeClass()).spec.userData;
  await neighbour.tenant.rotateTokens();
  await expect.poll(async () => (await neighbour.nodeClass()).spec.userData).not.toBe(before);
  await neighbour.ready();
  expect(await operator.metrics()).toContain('autoprovision_uncaught_errors_total 0');
}

test('both clusters are served', async () => {
  await setPolicy(sandbox, 'all', ON);
  await Promise.all([hostile.ready(), neighbour.ready()]);
});

const SPEC = { amiFamily: 'AL2023' };

// The operator takes amiFamily out of kubectl's record of the manifest, so its own request holds the nesting.
test.each([
  ['annotation', JSON.stringify({ metadata: { annotations: { deep: DEEP_JSON } }, spec: SPEC })],
  ['manifest', `{"spec":${JSON.stringify(SPEC)},"deep":${DEEP_JSON}}`],
])(
  'a refused class whose %s is nested 5,000 deep is a problem of that class alone',
  async (name, applied) => {
    await operator.stop();
    const annotations = { [LAST_APPLIED]: applied, deep: DEEP_JSON };
    await hostile.guest.create(kinds.manifest(NodeClassResource, { name, annotations }, { spec: SPEC }));
    await refuseUpdates(name, 'classes are frozen');

    operator = await start();
    await expect
      .poll(() => hostile.shows('NodeClassesReady', 'RequestFailed'))
      .toMatch(new RegExp(`^EC2NodeClass ${name}: .*classes are frozen`));
    await neighbourIsServed();
    await hostile.guest.delete(NodeClassResource, { name });
  },
);

test('an object that is itself nested too deeply is unreadable, and its list is not', async () => {
  const deepFields = JSON.parse(`${'{"f:a":'.repeat(500)}{}${'}'.repeat(500)}`);
  const entry = { manager: 'deep', operation: 'Update', apiVersion: 'v1', fieldsType: 'FieldsV1' };
  const [plain, deep] = ['plain', 'deep'].map((name) => ({ namespace: 'default', name }));
  for (const ref of [plain, deep]) await hostile.guest.create(kinds.manifest(kinds.ConfigMaps, ref, {}));
  const watched = { resource: kinds.ConfigMaps, namespace: 'default', schema: WholeObject };
  const following = await new Cache(hostile.guest, watched).current();
  onTestFinished(() => following.stop());

  const patch = { metadata: { managedFields: [{ ...entry, fieldsV1: deepFields }] } };
  await expect(hostile.guest.patch(kinds.ConfigMaps, deep, patch)).rejects.toThrow('nested more than');
  await expect(hostile.guest.get(kinds.ConfigMaps, deep, WholeObject)).rejects.toThrow('nested more than');
  await expect(hostile.guest.get(kinds.ConfigMaps, deep, Identified)).resolves.toBeDefined();

  const listed = await new Cache(hostile.guest, watched).current();
  onTestFinished(() => listed.stop());
  for (const cache of [following, listed]) {
    await expect.poll(() => cache.unreadable.get('default/deep')).toContain('nested more than');
    expect(cache.get(plain)).toBeDefined();
    expect(cache.error).toBeUndefined();
  }
});
