import { GUEST_USERNAME } from '../../karpenter/rbac.ts';
import { admissionPolicy, cel, matching } from '../../kube/objects/admission.ts';
import type { Manifest } from '../../kube/objects/resources.ts';
import { CONSUMER, GROUP, MachineAllocations, NAME_PREFIX } from './allocation.ts';

function isKarpenters(object: string): string {
  const consumer = (field: string): string => `${object}.?spec.?consumerRef.?${field}.orValue('')`;
  const conditions = [
    `${consumer('apiGroup')} == ${cel(CONSUMER.apiGroup)}`,
    `${consumer('kind')} == ${cel(CONSUMER.kind)}`,
    `${object}.metadata.name == ${cel(NAME_PREFIX)} + ${consumer('uid')}`,
  ];
  return `(${object} == null || (${conditions.join(' && ')}))`;
}

/** RBAC cannot tell Karpenter's allocations from others', and a finalizer is what keeps a host from leaking. */
export function allocationPolicy(): Manifest[] {
  return admissionPolicy('autoprovision-machine-allocations', 'Deny', {
    matchConstraints: matching(GROUP, MachineAllocations.plural, ['CREATE', 'UPDATE', 'DELETE']),
    matchConditions: [
      { name: 'karpenter', expression: `request.userInfo.username == ${cel(GUEST_USERNAME)}` },
    ],
    validations: [
      {
        // Both are checked, so that Karpenter can neither take over another's allocation nor give its own away.
        expression: `${isKarpenters('oldObject')} && ${isKarpenters('object')}`,
        message: `Karpenter may write only the allocation of a NodeClaim, named ${NAME_PREFIX}<its uid>`,
        reason: 'Forbidden',
      },
      {
        expression: `request.operation != 'UPDATE' ||
          object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])`,
        message: "Karpenter may not change an allocation's finalizers",
        reason: 'Forbidden',
      },
    ],
  });
}
