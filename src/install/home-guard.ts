import { ANNOTATIONS, GROUP, HOME_LABEL, OPERATOR } from '../api/names.ts';
import { Policies } from '../api/policy.ts';
import { admissionPolicy, cel } from '../kube/objects/admission.ts';
import type { Manifest } from '../kube/objects/resources.ts';
import { isOperator } from './confinement.ts';

/**
 * The namespace that we create for a cluster's Karpenter receives its tokens, and its record annotation picks the
 * image that runs there. The name is predictable, so whoever may create namespaces must not be able to fake one.
 */
export function homeGuard(namespace: string): Manifest[] {
  const same = (path: string): string => `object.metadata.?${path} == oldObject.metadata.?${path}`;
  const ours = [ANNOTATIONS.record, ANNOTATIONS.cluster, ANNOTATIONS.deletedAt].map(
    (key) => `annotations[?${cel(key)}]`,
  );
  const allowed = [
    `(oldObject != null && ${[`labels[?${cel(HOME_LABEL)}]`, ...ours].map(same).join(' && ')})`,
    isOperator(namespace),
    `authorizer.group(${cel(GROUP)}).resource(${cel(Policies.plural)}).check('update').allowed()`,
  ];
  return admissionPolicy(`${OPERATOR}-home-namespaces`, 'Deny', {
    matchConstraints: {
      objectSelector: { matchExpressions: [{ key: HOME_LABEL, operator: 'Exists' }] },
      resourceRules: [
        { apiGroups: [''], apiVersions: ['v1'], resources: ['namespaces'], operations: ['CREATE', 'UPDATE'] },
      ],
    },
    validations: [
      {
        expression: allowed.join(' || '),
        message: `only who may write AutoprovisionPolicies may set or change ${GROUP} labels and annotations of a namespace`,
        reason: 'Forbidden',
      },
    ],
  });
}
