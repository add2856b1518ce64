// Holds node classes to `aws.allow`: at once in admission, and then by what their selectors resolve to.
import type { Settings } from '../../../api/settings.ts';
import type { KubeClient } from '../../../kube/client/client.ts';
import { cel } from '../../../kube/objects/admission.ts';
import { GIB, quantityOf } from '../../../kube/objects/quantity.ts';
import { violationOf } from '../allow.ts';
import { volumeSizes } from './disks.ts';
import { NodeClass, NodeClassResource } from './node-class.ts';

const NO_ROLE = 'spec.role is not allowed, since aws.allow.instanceProfiles is set: use spec.instanceProfile';
const NEEDS_SIZE = 'each disk needs a volumeSize, since aws.allow.maxVolumeSize is set';

/** The first rule that machines from this class would break. */
export function classViolation(nodeClass: NodeClass, { aws }: Settings): string | undefined {
  const { spec, subnets, securityGroupIDs } = nodeClass;
  const { allow } = aws ?? {};
  if (!allow) return undefined;
  if (allow.instanceProfiles && spec.role) return NO_ROLE;
  const sizes = volumeSizes(spec);
  if (allow.maxVolumeSize && sizes.includes(undefined)) return NEEDS_SIZE;
  const equipment = {
    subnetIDs: subnets.map(({ id }) => id),
    securityGroupIDs,
    instanceProfile: spec.instanceProfile,
    hasPublicIP: spec.associatePublicIPAddress === true,
    // Karpenter rounds each size up to whole GiB.
    volumeSizes: sizes.map((size) => Math.ceil(quantityOf(size) / GIB) * GIB),
  };
  return violationOf(equipment, allow);
}

export async function refusedClasses(guest: KubeClient, settings: Settings): Promise<Map<string, string>> {
  const classes = await guest.list(NodeClassResource, NodeClass.optional().catch(undefined));
  const refused = new Map<string, string>();
  for (const nodeClass of classes) {
    const violation = nodeClass && classViolation(nodeClass, settings);
    if (violation) refused.set(nodeClass.metadata.name, violation);
  }
  return refused;
}

/** Validations for admission. Each looks only at a field that changes, so that a class can still be mended or deleted. */
export function allowValidations({ aws }: Settings): { expression: string; message: string }[] {
  const { subnetIDs, securityGroupIDs, instanceProfiles, publicIPs, maxVolumeSize } = aws?.allow ?? {};
  const rule = (
    field: string,
    isAllowed: string,
    message: string,
  ): { expression: string; message: string } => ({
    expression: `!has(object.spec.${field}) || (oldObject != null && object.spec.?${field} == oldObject.spec.?${field}) || ${isAllowed}`,
    message,
  });
  const among = (field: string, setting: string, ids: string[]): ReturnType<typeof rule> =>
    rule(
      field,
      `object.spec.${field}.all(term, !has(term.id) || term.id in ${cel(ids)})`,
      `spec.${field} may select only ${ids.join(', ')}, by aws.allow.${setting}`,
    );
  const rules = [
    subnetIDs && among('subnetSelectorTerms', 'subnetIDs', subnetIDs),
    securityGroupIDs && among('securityGroupSelectorTerms', 'securityGroupIDs', securityGroupIDs),
    instanceProfiles && rule('role', 'false', NO_ROLE),
    instanceProfiles &&
      rule(
        'instanceProfile',
        `object.spec.instanceProfile in ${cel(instanceProfiles)}`,
        `spec.instanceProfile must be one of ${instanceProfiles.join(', ')}, by aws.allow.instanceProfiles`,
      ),
    publicIPs === false &&
      rule(
        'associatePublicIPAddress',
        '!object.spec.associatePublicIPAddress',
        'a public address is not allowed by aws.allow.publicIPs',
      ),
    maxVolumeSize &&
      rule(
        'blockDeviceMappings',
        `object.spec.blockDeviceMappings.all(disk, disk.?ebs.?volumeSize.hasValue() &&
          !quantity(disk.ebs.volumeSize).isGreaterThan(quantity(${cel(maxVolumeSize)})))`,
        `each disk needs a volumeSize of at most ${maxVolumeSize}, by aws.allow.maxVolumeSize`,
      ),
  ];
  return rules.filter((each) => typeof each === 'object');
}
