// Holds a rotation at a chosen step, by having the guest refuse the operator's writes to marked objects.
import { expect } from 'vitest';
import { ANNOTATIONS, OPERATOR } from '../../../src/api/names.ts';
import { admissionPolicy } from '../../../src/kube/objects/admission.ts';
import { pathOf } from '../../../src/kube/objects/resources.ts';
import { NodeClaims, NodeClasses } from '../../../src/sandbox/stand-ins/karpenter/api.ts';
import { eventually } from './guest.ts';

const BRAKE = 'example.com/brake';
const MESSAGE = 'held by the test';

function mark(guest, resource, objects, value: 'now' | 'midway' | null) {
  const patch = { metadata: { labels: { [BRAKE]: value } } };
  return Promise.all(objects.map(({ metadata }) => guest.client.patch(resource, metadata, patch)));
}

export async function fitBrakes(guest) {
  const brake = `oldObject.metadata.?labels[?'${BRAKE}'].orValue('')`;
  const annotations = 'oldObject.metadata.?annotations.orValue({})';
  const isMidway = `'${ANNOTATIONS.shieldedHash}' in ${annotations} || ${annotations}[?'${ANNOTATIONS.rotation}'].orValue('').contains('pending')`;
  const rule = {
    apiGroups: ['*'],
    apiVersions: ['*'],
    resources: [NodeClaims.plural, NodeClasses.plural],
    operations: ['UPDATE'],
  };
  await guest.cluster.apply(
    admissionPolicy('brakes', 'Deny', {
      matchConstraints: { resourceRules: [rule] },
      matchConditions: [
        { name: 'operator', expression: `request.options.?fieldManager.orValue('') == '${OPERATOR}'` },
      ],
      validations: [
        { expression: `!(${brake} == 'now' || (${brake} == 'midway' && (${isMidway})))`, message: MESSAGE },
      ],
    }),
  );

  const nodeClass = guest.nodeClass();
  await mark(guest, NodeClasses, [nodeClass], 'now');
  const path = `${pathOf(NodeClasses, nodeClass.metadata)}?dryRun=All&fieldManager=${OPERATOR}`;
  const attempt = () =>
    guest.client.request('PATCH', path, {}, { 'content-type': 'application/merge-patch+json' });
  await eventually(() => expect(attempt()).rejects.toThrow(MESSAGE));
  await mark(guest, NodeClasses, [nodeClass], null);
}

/** Where a rotation can be held: the objects that the operator may not write, and the state that it then reaches. */
export const STEPS = {
  'with half of the claims shielded': {
    brake: 'now',
    on: 'claims',
    shielded: 0.5,
    swapped: false,
    pending: false,
  },
  'before the swap': { brake: 'now', on: 'class', shielded: 1, swapped: false, pending: false },
  'after the swap': { brake: 'midway', on: 'class', shielded: 1, swapped: true, pending: true },
  'with half of the claims stamped': {
    brake: 'midway',
    on: 'claims',
    shielded: 0.5,
    swapped: true,
    pending: false,
  },
};

/** Rotates the token, and resolves once the class of that name is held at the step. */
export async function holdRotation(guest, step: keyof typeof STEPS, name = 'default') {
  const { brake, on, shielded, swapped, pending } = STEPS[step];
  const claims = guest.claims(name);
  const [resource, objects] =
    on === 'class' ? [NodeClasses, [guest.nodeClass(name)]] : [NodeClaims, claims.slice(claims.length / 2)];
  await mark(guest, resource, objects, brake);
  const userData = await guest.rotateToken();
  const state = () => ({
    shielded: guest.shielded(name).length / claims.length,
    swapped: guest.nodeClass(name).spec.userData === userData,
    pending: 'pending' in guest.rotation(name),
  });
  await expect.poll(state).toEqual({ shielded, swapped, pending });
  await guest.classObserved(name);
  return { userData, release: () => mark(guest, resource, objects, null) };
}
