import { ANNOTATIONS, MANAGED_BY_LABEL, OPERATOR } from '../../../api/names.ts';
import type { Settings } from '../../../api/settings.ts';
import type { HostedCluster } from '../../../contracts/cluster.ts';
import { admissionPolicy, cel, matching } from '../../../kube/objects/admission.ts';
import { LAST_APPLIED } from '../../../kube/objects/metadata.ts';
import type { Manifest } from '../../../kube/objects/resources.ts';
import { allowValidations } from './allowed.ts';
import { rootDeviceName } from './defaults.ts';
import { RAID_UNSUPPORTED, SMALLEST_ROOT_GIB, smallRootAdvice } from './disks.ts';
import { incompleteClassPolicy } from './incomplete.ts';
import { OWNED_FIELDS, PLACEHOLDER_IMAGES } from './node-class.ts';
import { spotPolicy } from './spot.ts';
import { clusterTags } from './tags.ts';

const placeholder = cel(PLACEHOLDER_IMAGES.map(({ id }) => id));
const HAS_PLACEHOLDER = `object.spec.amiSelectorTerms.map(term, term.?id.orValue('')) == ${placeholder}`;
/** What each of our fields is like once a client has removed it, and the CRD's default has been applied. */
const IS_REMOVED = {
  userData: '!has(object.spec.userData)',
  amiFamily: "object.spec.amiFamily == 'Custom'",
  amiSelectorTerms: HAS_PLACEHOLDER,
};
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
      // Helm leaves neither an annotation nor an Apply entry when it works client side, but it sets its own label.
      expression: `${cel(LAST_APPLIED)} in object.metadata.?annotations.orValue({}) ||
      object.metadata.?labels[?${cel(MANAGED_BY_LABEL)}].orValue('') == 'Helm' ||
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

/**
 * Stops others from changing the fields that we set, which would replace nodes and start an edit war. Removing one is
 * allowed, since some clients do that when it leaves their manifest. We put it back: see incomplete.ts.
 */
export function classPolicies(cluster: HostedCluster, settings: Settings): Manifest[] {
  const enforcedTags = clusterTags(cluster)
    .filter(({ enforced }) => enforced)
    .map(({ key }) => key);
  const refusals = [
    ...OWNED_FIELDS.map((field) => ({
      expression: `variables.isNew || ${unchanged(field)} || ${IS_REMOVED[field]}`,
      message: `spec.${field} is set by autoprovision: remove ${OWNED} from your manifest, and apply it again`,
    })),
    {
      // Without our annotations we could not tell our own values from the tenant's, nor finish a rotation.
      expression: `variables.isNew || ${unchanged('userData')} || ${cel(ANNOTATIONS.injected)} in object.metadata.?annotations.orValue({})`,
      message:
        'replacing the whole class would drop what autoprovision has put in it: use kubectl apply, or Helm without --force',
    },
    {
      // A class that has it already can still be edited, and gets an Event.
      expression: `!has(object.spec.instanceStorePolicy) || (oldObject != null && ${unchanged('instanceStorePolicy')})`,
      message: RAID_UNSUPPORTED,
    },
    {
      // A role may be added beside the profile that we filled in; we then take the profile out.
      expression: `!has(object.spec.role) || !has(object.spec.instanceProfile) || (oldObject != null && ${unchanged('instanceProfile')})`,
      message: 'set spec.role or spec.instanceProfile, not both',
    },
    ...allowValidations(settings),
    ...enforcedTags.map((key) => ({
      expression: `variables.isNew || ${unchanged(`tags[?${cel(key)}]`)} || !object.spec.?tags[?${cel(key)}].hasValue()`,
      message: `tag ${cel(key)} is set by the hosted cluster: remove it from spec.tags in your manifest`,
    })),
  ];
  const setsNothing = Object.values(IS_REMOVED).join(' && ');
  const warning = {
    expression: `!variables.isNew || (${setsNothing}) || (oldObject != null && ${OWNED_FIELDS.map(unchanged).join(' && ')})`,
    message: `autoprovision overwrites ${OWNED}: remove them from your manifest, or the next apply is refused`,
  };
  const rootDevice = rootDeviceName(cluster, settings);
  const smallRoot = {
    expression: `(oldObject != null && ${unchanged('blockDeviceMappings')}) ||
      !object.spec.?blockDeviceMappings.orValue([]).exists(disk, disk.?deviceName.orValue('') == ${cel(rootDevice)} &&
        disk.?ebs.?volumeSize.hasValue() && quantity(disk.ebs.volumeSize).isLessThan(quantity('${SMALLEST_ROOT_GIB}Gi')))`,
    message: smallRootAdvice(rootDevice),
  };
  return [
    ...admissionPolicy('autoprovision-node-classes', 'Deny', { ...common, validations: refusals }),
    ...admissionPolicy('autoprovision-new-node-classes', 'Warn', {
      ...common,
      validations: [warning, smallRoot],
    }),
    ...incompleteClassPolicy(),
    ...spotPolicy(settings),
  ];
}
