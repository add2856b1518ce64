import { ANNOTATIONS, MANAGED_BY_LABEL, OPERATOR } from '../../../api/names.ts';
import type { HostedCluster } from '../../../contracts/cluster.ts';
import { admissionPolicy, cel, matching } from '../../../kube/objects/admission.ts';
import type { Manifest } from '../../../kube/objects/resources.ts';
import { LAST_APPLIED, OWNED_FIELDS, PLACEHOLDER_IMAGES } from './node-class.ts';
import { clusterTags } from './tags.ts';

const placeholder = cel(PLACEHOLDER_IMAGES.map(({ id }) => id));
const OWNED = 'spec.userData, spec.amiFamily and spec.amiSelectorTerms';

/** What both policies share. */
const common = {
  matchConstraints: matching('karpenter.k8s.aws', 'ec2nodeclasses', ['CREATE', 'UPDATE']),
  // The operator is recognised by its field manager, because the guest's admins may use the very same certificate.
  matchConditions: [
    { name: 'not-the-operator', expression: `request.options.?fieldManager.orValue('') != ${cel(OPERATOR)}` },
  ],
  variables: [
    {
      name: 'declared',
      expression: `${cel(LAST_APPLIED)} in object.metadata.?annotations.orValue({}) ||
      object.metadata.?managedFields.orValue([]).exists(entry, entry.operation == 'Apply')`,
    },
    {
      // The first manifest applied over our own `default` class counts as a new class.
      name: 'isNew',
      expression: `oldObject == null || !(${cel(ANNOTATIONS.injected)} in oldObject.metadata.?annotations.orValue({})) ||
      (variables.declared && oldObject.metadata.?labels[?${cel(MANAGED_BY_LABEL)}].orValue('') == ${cel(OPERATOR)})`,
    },
  ],
};

function unchanged(path: string): string {
  return `object.spec.?${path} == oldObject.spec.?${path}`;
}

/** Stops others from changing the fields that we set, which would replace nodes and start an edit war. */
export function classPolicies(cluster: HostedCluster): Manifest[] {
  const enforcedTags = clusterTags(cluster)
    .filter(({ enforced }) => enforced)
    .map(({ key }) => key);
  const refusals = [
    ...OWNED_FIELDS.map((field) => ({
      expression: `variables.isNew || ${unchanged(field)}`,
      message: `spec.${field} is set by autoprovision: remove ${OWNED} from your manifest, and apply it again`,
    })),
    {
      // A role may be added beside the profile that we filled in; we then take the profile out.
      expression: `!has(object.spec.role) || !has(object.spec.instanceProfile) || (oldObject != null && ${unchanged('instanceProfile')})`,
      message: 'set spec.role or spec.instanceProfile, not both',
    },
    ...enforcedTags.map((key) => ({
      expression: `variables.isNew || ${unchanged(`tags[?${cel(key)}]`)}`,
      message: `tag ${cel(key)} is set by the hosted cluster: remove it from spec.tags in your manifest`,
    })),
  ];
  const setsNothing = `!has(object.spec.userData) && object.spec.amiFamily == 'Custom' &&
    object.spec.amiSelectorTerms.map(term, term.?id.orValue('')) == ${placeholder}`;
  const warning = {
    expression: `!variables.isNew || (${setsNothing}) || (oldObject != null && ${OWNED_FIELDS.map(unchanged).join(' && ')})`,
    message: `autoprovision overwrites ${OWNED}: remove them from your manifest, or the next apply is refused`,
  };
  return [
    ...admissionPolicy('autoprovision-node-classes', 'Deny', { ...common, validations: refusals }),
    ...admissionPolicy('autoprovision-new-node-classes', 'Warn', { ...common, validations: [warning] }),
  ];
}
