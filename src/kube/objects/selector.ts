import * as z from 'zod';
import { withRules } from './crd.ts';

const VALUES_RULE = 'In and NotIn need values; Exists and DoesNotExist take none';

const Requirement = withRules(
  z
    .object({
      key: z.string().min(1).max(317),
      operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist']),
      values: z.array(z.string().max(63)).max(1000).optional(),
    })
    .refine(
      ({ operator, values = [] }) => ['In', 'NotIn'].includes(operator) === values.length > 0,
      VALUES_RULE,
    ),
  { [VALUES_RULE]: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)" },
);

export const LabelSelector = z.object({
  matchLabels: z.record(z.string(), z.string()).optional(),
  matchExpressions: z.array(Requirement).max(100).optional(),
});
export type LabelSelector = z.infer<typeof LabelSelector>;

export function selects(selector: LabelSelector, labels: Record<string, string>): boolean {
  const { matchLabels = {}, matchExpressions = [] } = selector;
  return (
    Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
    matchExpressions.every((requirement) => meets(requirement, labels))
  );
}

function meets(requirement: z.infer<typeof Requirement>, labels: Record<string, string>): boolean {
  const { key, operator, values = [] } = requirement;
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  const listed = value !== undefined && values.includes(value);
  switch (operator) {
    case 'In':
      return listed;
    case 'NotIn':
      return !listed;
    case 'Exists':
      return value !== undefined;
    case 'DoesNotExist':
      return value === undefined;
  }
}
