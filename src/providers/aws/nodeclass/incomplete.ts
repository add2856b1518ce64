// A tenant's client can remove our fields along with its own: Helm does when a field leaves the manifest, and a
// server-side apply does with the last entry of a map. We put them back at once. If Karpenter hashed the class in
// between, its nodes would show as drifted for that moment, and Karpenter replaces such nodes without a second look.
import { ANNOTATIONS, OPERATOR } from '../../../api/names.ts';
import { GUEST_USERNAME } from '../../../karpenter/rbac.ts';
import { admissionPolicy, cel, matching } from '../../../kube/objects/admission.ts';
import type { Manifest } from '../../../kube/objects/resources.ts';
import { MAPS, MAX_PODS, PROFILE, valueOf } from './fields.ts';
import { HASH, type Injected, type NodeClass } from './node-class.ts';

const ALWAYS_REQUIRED = ['userData', 'blockDeviceMappings', MAX_PODS];

/** The text of the annotation that the policy below reads. CEL cannot parse JSON. */
export function requiredFields({ supplied }: Injected): string {
  // The policy checks the profile by itself, since a role will do in its place.
  const offered = Object.keys(supplied?.offered ?? {}).filter(
    (field) => field !== PROFILE && field !== MAX_PODS,
  );
  return [...ALWAYS_REQUIRED, ...offered.sort()].join('\n');
}

/** Whether the class lacks a field that the policy below requires. */
export function isIncomplete({ spec, requiredFields: text }: NodeClass): boolean {
  const isMissing = (field: string): boolean => valueOf(spec, field) === undefined;
  const hasOneIdentity = (spec.role === undefined) !== (spec.instanceProfile === undefined);
  return text !== undefined && (!hasOneIdentity || text.split('\n').some(isMissing));
}

/** Refuses Karpenter a new hash on a class that lacks one of our fields. Karpenter tries again by itself. */
export function incompleteClassPolicy(): Manifest[] {
  const annotation = (object: string, name: string): string =>
    `${object}.metadata.?annotations[?${cel(name)}].orValue('')`;
  const hasField = [
    'field in dyn(object.spec)',
    ...['kubelet', ...MAPS].map((map) => {
      const entries = `dyn(object.spec).?${map.replace('.', '.?')}.orValue({})`;
      return `(field.startsWith('${map}.') && field.substring(${map.length + 1}) in ${entries})`;
    }),
  ].join(' || ');
  const required = annotation('object', ANNOTATIONS.requiredFields);
  return admissionPolicy('autoprovision-incomplete-node-classes', 'Deny', {
    // An error in this policy must not keep Karpenter from its work.
    failurePolicy: 'Ignore',
    matchConstraints: matching('karpenter.k8s.aws', 'ec2nodeclasses', ['UPDATE']),
    matchConditions: [
      { name: 'by-karpenter', expression: `request.userInfo.username == ${cel(GUEST_USERNAME)}` },
      { name: 'new-hash', expression: `${annotation('object', HASH)} != ${annotation('oldObject', HASH)}` },
      { name: 'injected', expression: `${required} != ''` },
    ],
    validations: [
      {
        expression: `(has(object.spec.role) != has(object.spec.instanceProfile)) &&
          ${required}.split('\\n').all(field, ${hasField})`,
        message: `this class is hashed once ${OPERATOR} has completed it`,
      },
      {
        // Karpenter's write is not bound to the version that it read, so it can arrive after our repair.
        expression: `!${annotation('object', ANNOTATIONS.rotation)}.contains('"heldAt":"' + string(object.metadata.generation) + '"')`,
        message: `${OPERATOR} has just restored this class, whose hash stays as it is`,
      },
    ],
  });
}
