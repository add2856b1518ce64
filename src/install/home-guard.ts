import { ANNOTATIONS, GROUP, HOME_LABEL, OPERATOR } from '../api/names.ts';
import { Policies } from '../api/policy.ts';
import { admissionPolicy, cel } from '../kube/objects/admission.ts';
import type { Manifest } from '../kube/objects/resources.ts';
import { isOperator } from './confinement.ts';

/**
 * A cluster's home namespace gets its tokens, and its record picks the image that runs there. Its name
 * is predictable, so whoever may create namespaces must not be able to pass one off as ours.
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
