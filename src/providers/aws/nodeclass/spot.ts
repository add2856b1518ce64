import type { Settings } from '../../../api/settings.ts';
import { CAPACITY_TYPE } from '../../../karpenter/requirements.ts';
import { admissionPolicy, cel, matching } from '../../../kube/objects/admission.ts';
import type { Manifest } from '../../../kube/objects/resources.ts';

const LABEL = cel(CAPACITY_TYPE);

const EXCLUDES_SPOT = `object.spec.template.?metadata.?labels[?${LABEL}].orValue('spot') != 'spot' ||
  object.spec.template.spec.requirements.exists(r, r.key == ${LABEL} &&
    r.operator == ('spot' in r.?values.orValue([]) ? 'NotIn' : 'In'))`;

/** Warns whoever writes a NodePool that allows Spot, unless Karpenter is told of interruptions. */
export function spotPolicy({ aws, karpenter }: Settings): Manifest[] {
  const variable = karpenter?.env?.find(({ name }) => name === 'INTERRUPTION_QUEUE');
  const hasQueue = Boolean(aws?.interruptionQueue ?? variable?.value);
  const message =
    'this NodePool allows Spot, which Karpenter prefers, and the cluster has no interruption queue, so EC2 ends such ' +
    'nodes without a drain: require karpenter.sh/capacity-type In [on-demand], or ask your admin for aws.interruptionQueue';
  return admissionPolicy('autoprovision-spot-node-pools', 'Warn', {
    failurePolicy: 'Ignore',
    matchConstraints: matching('karpenter.sh', 'nodepools', ['CREATE', 'UPDATE']),
    matchConditions: [{ name: 'new-spec', expression: 'oldObject == null || object.spec != oldObject.spec' }],
    validations: [
      {
        expression:
          hasQueue || aws?.allow?.capacityTypes?.includes('spot') === false ? 'true' : EXCLUDES_SPOT,
        message,
      },
    ],
  });
}
