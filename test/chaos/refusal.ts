// A guest's admin who has the guest refuse the operator's writes.
import { OPERATOR } from '../../src/api/names.ts';
import { admissionPolicy, cel } from '../../src/kube/objects/admission.ts';
import { messageOf } from '../../src/util/errors.ts';
import { pathOf, resourceOf, type Resource } from '../../src/kube/objects/resources.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import type { Subject } from './subject.ts';

export interface Refusal {
  /** Whether a write of the operator's has been refused. */
  wasMet: () => boolean;
  lift: () => Promise<void>;
}

/** A merge patch under the operator's field manager, which any admin of a guest can name. */
export function patchAsOperator({ guest }: Subject, path: string, patch: object): Promise<unknown> {
  const headers = { 'content-type': 'application/merge-patch+json' };
  return guest.request('PATCH', `${path}?fieldManager=${OPERATOR}`, patch, headers);
}

/** Resolves once updates of that kind are refused, which is tried on the object named `sample`. */
export async function refuseUpdates(
  subject: Subject,
  { resource, sample, message }: { resource: Resource; sample: string; message: string },
): Promise<Refusal> {
  const { cluster, proxy } = subject.site;
  const name = `refusal-${subject.nextSerial()}`;
  const rule = { apiGroups: ['*'], apiVersions: ['*'], resources: [resource.plural], operations: ['UPDATE'] };
  const objects = admissionPolicy(name, 'Deny', {
    matchConstraints: { resourceRules: [rule] },
    validations: [{ expression: `request.options.?fieldManager.orValue('') != ${cel(OPERATOR)}`, message }],
  });
  const before = proxy.answers.invalid;
  await cluster.apply(objects);
  await waitFor(`${name} to be in force`, () =>
    patchAsOperator(subject, pathOf(resource, { name: sample }), {}).then(
      () => false,
      (error: unknown) => messageOf(error).includes(`'${name}'`),
    ),
  );
  return {
    wasMet: () => proxy.answers.invalid > before,
    async lift() {
      for (const object of objects) await cluster.client.delete(resourceOf(object), object.metadata);
    },
  };
}
