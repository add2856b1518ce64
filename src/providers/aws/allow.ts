// The rules of `aws.allow`, for NodeClaims, node classes and machines alike. Pure.
import type { AwsAllow, Settings } from '../../api/settings.ts';
import type { LaunchRules } from '../../contracts/provider.ts';
import { bytesQuantity, quantityOf } from '../../kube/objects/quantity.ts';
import { digest } from '../../util/digest.ts';

/** What a machine has, or what a node class would give it. */
export interface Equipment {
  instanceType?: string | undefined;
  capacityType?: 'spot' | 'on-demand' | undefined;
  subnetIDs: string[];
  securityGroupIDs: string[];
  /** A name. Undefined if there is none. */
  instanceProfile: string | undefined;
  hasPublicIP: boolean;
  /** In bytes. */
  volumeSizes: number[];
}

export function launchRules({ aws }: Settings): LaunchRules | undefined {
  const { allow } = aws ?? {};
  if (!allow || Object.keys(allow).length === 0) return undefined;
  const { instanceTypes, capacityTypes } = allow;
  return {
    revision: digest(allow, 8),
    allowsType: instanceTypes && ((name) => instanceTypes.some((pattern) => matches(pattern, name))),
    allowedTypes: instanceTypes?.join(', ') ?? 'any',
    capacityTypes: capacityTypes?.flatMap((type) => (type === 'on-demand' ? [type, 'reserved'] : [type])),
    labelsOf: (type) => ({
      'karpenter.k8s.aws/instance-category': /^[a-z]*/.exec(type)?.[0] ?? '',
      'karpenter.k8s.aws/instance-family': type.split('.')[0] ?? '',
      'karpenter.k8s.aws/instance-size': type.split('.')[1] ?? '',
    }),
  };
}

/** The first rule that the equipment breaks. */
export function violationOf(equipment: Equipment, allow: AwsAllow = {}): string | undefined {
  const { instanceType, capacityType, instanceProfile, hasPublicIP, volumeSizes } = equipment;
  const broken = (what: string, rule: keyof AwsAllow): string =>
    `${what} is not allowed by aws.allow.${rule}`;
  if (instanceType && allow.instanceTypes?.some((pattern) => matches(pattern, instanceType)) === false)
    return broken(`instance type ${instanceType}`, 'instanceTypes');
  if (capacityType && allow.capacityTypes?.includes(capacityType) === false)
    return broken(`capacity type ${capacityType}`, 'capacityTypes');
  for (const rule of ['subnetIDs', 'securityGroupIDs'] as const) {
    const other = equipment[rule].find((id) => allow[rule]?.includes(id) === false);
    if (other) return broken(other, rule);
  }
  if (instanceProfile && allow.instanceProfiles?.includes(instanceProfile) === false)
    return broken(`instance profile ${instanceProfile}`, 'instanceProfiles');
  if (hasPublicIP && allow.publicIPs === false) return broken('a public address', 'publicIPs');
  const tooLarge = volumeSizes.find((size) => size > quantityOf(allow.maxVolumeSize));
  return tooLarge === undefined ? undefined : broken(`a disk of ${bytesQuantity(tooLarge)}`, 'maxVolumeSize');
}

/** In a pattern, * stands for any text. A regular expression with many of them could take very long. */
function matches(pattern: string, name: string): boolean {
  const [first = '', ...others] = pattern.split('*');
  const last = others.pop();
  if (last === undefined) return name === first;
  if (!name.startsWith(first)) return false;
  let position = first.length;
  for (const part of others) {
    const found = name.indexOf(part, position);
    if (found < 0) return false;
    position = found + part.length;
  }
  return name.slice(position).endsWith(last);
}
