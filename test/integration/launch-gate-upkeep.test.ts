// The launch gate loses no node to a watch that is behind, or to a guest that refuses one of the operator's writes.
import { expect, test } from 'vitest';
import { ANNOTATIONS } from '../../src/api/names.ts';
import { deleteUnchangedClaims, isExpiryDeferred, NodeClaims } from '../../src/karpenter/claims.ts';
import { admissionPolicy, matching } from '../../src/kube/objects/admission.ts';
import { Crds } from '../../src/kube/objects/resources.ts';
import { nodePool } from '../../src/sandbox/stand-ins/demand.ts';
import { NodeClasses } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
const demo = await Served.add(sandbox, { name: 'demo' });
const { tenant, guest } = demo;
await sandbox.startOperator({ args: ['--leader-elect=false', '--rotation-settle=300ms'] });
await setPolicy(sandbox, 'all', ON);

test('a claim is not withdrawn on the strength of an outdated copy', async () => {
  await demo.ready();
  const pool = nodePool();
  await guest.create({
    ...pool,
    spec: { template: { spec: { ...pool.spec.template.spec, expireAfter: '1h' } } },
  });
  await demo.addNodes(1);
  const [node] = await demo.claims();
  await guest.patch(NodeClaims, node.metadata, { metadata: { labels: { changed: 'since' } } });

  await deleteUnchangedClaims(guest, [node]);
  expect(await demo.claims()).toMatchObject([{ deleting: false }]);
});

test('while the guest refuses an update of a CRD, tokens are rotated and nodes are kept', async () => {
  const crd = { name: 'nodepools.karpenter.sh' };
  const refusal = admissionPolicy('frozen', 'Deny', {
    matchConstraints: matching('apiextensions.k8s.io', Crds.plural, ['UPDATE']),
    validations: [
      { expression: "request.options.?fieldManager.orValue('') != 'autoprovision'", message: 'frozen' },
    ],
  });
  await tenant.guest.apply(refusal);
  // The operator undoes the edit until the refusal is in force.
  const editCrd = async () => {
    await guest.patch(Crds, crd, { metadata: { annotations: { [ANNOTATIONS.applied]: 'edited' } } });
    return (await demo.status()).conditions.find(({ type }) => type === 'GuestReady').message;
  };
  await expect.poll(editCrd, { interval: 1000 }).toContain('frozen');

  await tenant.rotateTokens();
  const userData = await tenant.userData('demo-autoprovision');
  await expect.poll(async () => (await demo.nodeClass()).spec.userData).toBe(userData);

  await guest.delete(NodeClasses, { name: 'default' });
  await demo.shows('LaunchesAllowed', 'NodeClassTerminating');
  await expect.poll(async () => (await demo.claims()).map(isExpiryDeferred)).toEqual([true]);
});
