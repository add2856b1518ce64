// The requirements of NodePools and NodeClaims, which say what kind of machine Karpenter may launch. Pure.
import * as z from 'zod';
import type { InstanceTypes } from '../contracts/capacity.ts';
import type { LaunchRules } from '../contracts/provider.ts';
import { shortList } from '../util/schemas.ts';

export const ARCHITECTURE = 'kubernetes.io/arch';
export const INSTANCE_TYPE = 'node.kubernetes.io/instance-type';
export const CAPACITY_TYPE = 'karpenter.sh/capacity-type';

export const Requirements = shortList(
  z.looseObject({ key: z.string(), operator: z.string(), values: z.array(z.string()).optional() }),
);
export type Requirements = z.infer<typeof Requirements>;

/** Those of `choices` that the requirements leave for a label. It understands only `In` and `NotIn`. */
export function valuesLeft(requirements: Requirements, label: string, choices: string[]): string[] {
  let left = choices;
  for (const { key, operator, values } of requirements) {
    if (key !== label || !['In', 'NotIn'].includes(operator)) continue;
    const listed = new Set(values);
    left = left.filter((choice) => listed.has(choice) === (operator === 'In'));
  }
  return left;
}

/** Replaces all requirements on the label with one. */
export function withValues(requirements: Requirements, label: string, values: string[]): Requirements {
  return [...requirements.filter(({ key }) => key !== label), { key: label, operator: 'In', values }];
}

/** Why no machine that the rules allow meets the requirements. Without the region's `types`, only named ones count. */
export function whyNotAllowed(
  requirements: Requirements,
  rules: LaunchRules,
  types?: InstanceTypes,
): string | undefined {
  const { capacityTypes, allowsType } = rules;
  if (capacityTypes && valuesLeft(requirements, CAPACITY_TYPE, capacityTypes).length === 0)
    return `it asks for no capacity type that is allowed (${capacityTypes.join(', ')})`;
  const named = requirements.find(({ key, operator }) => key === INSTANCE_TYPE && operator === 'In')?.values;
  const known = types ? [...types.keys()] : named;
  if (!allowsType || !known) return undefined;
  let allowed = known.filter(allowsType);
  for (const label of [INSTANCE_TYPE, ...Object.keys(rules.labelsOf(''))]) {
    const valueOf = (type: string): string => rules.labelsOf(type)[label] ?? type;
    const left = new Set(valuesLeft(requirements, label, allowed.map(valueOf)));
    allowed = allowed.filter((type) => left.has(valueOf(type)));
  }
  return allowed.length > 0
    ? undefined
    : `it asks for no instance type that is allowed (${rules.allowedTypes})`;
}
