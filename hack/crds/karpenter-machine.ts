// What a NodePool, a NodeClaim and a NodeOverlay all say about a machine.
import * as z from 'zod';
import { withRules } from '../../src/kube/objects/crd.ts';
import { atomicList, celList, matching, nonEmpty, QualifiedName, text, Timestamp } from './fields.ts';

/** The node labels that users may not choose. */
export interface LabelRules {
  /** Domains that are reserved with their subdomains, each with the names in it that stay usable. */
  domains: Record<string, string[]>;
  /** Single reserved labels. */
  labels: string[];
}

export const KARPENTER_LABELS: LabelRules = {
  domains: { 'karpenter.sh': ['capacity-type', 'nodepool'] },
  labels: ['kubernetes.io/hostname'],
};

export function combine(first: LabelRules, second: LabelRules): LabelRules {
  return { domains: { ...first.domains, ...second.domains }, labels: [...first.labels, ...second.labels] };
}

/** CEL rules by message, about the label key in `variable`. */
export function labelKeyRules({ domains, labels }: LabelRules, variable: string): [string, string][] {
  const domainRules = Object.entries(domains).map(([domain, names]): [string, string] => {
    const inDomain = `${variable}.matches(r'^[^/]*${domain.replaceAll('.', '\\.')}(/|$)')`;
    const usable = celList(names.map((name) => `${domain}/${name}`));
    return [
      `only well-known labels may use the domain ${domain}`,
      `!${inDomain} || ${variable} in ${usable}`,
    ];
  });
  const reserved = `these labels are reserved: ${labels.join(', ')}`;
  return [...domainRules, [reserved, `!(${variable} in ${celList(labels)})`]];
}

const COMPARISONS = ['Gt', 'Gte', 'Lt', 'Lte'];

export function requirement(labels: LabelRules): z.ZodObject {
  const keyRules = Object.fromEntries(labelKeyRules(labels, 'self'));
  return z.object({
    key: withRules(QualifiedName.max(316), keyRules).describe('A node label.'),
    operator: z
      .enum(['In', 'NotIn', 'Exists', 'DoesNotExist', ...COMPARISONS])
      .describe('How the label relates to the values.'),
    values: atomicList(z.string()).describe('What the label is compared with.').optional(),
  });
}

export function needsValues(operator: string): Record<string, string> {
  return {
    [`operator ${operator} needs at least one value`]: `self.all(r, r.operator != '${operator}' || (has(r.values) && size(r.values) > 0))`,
  };
}

export function requirementList(item: z.ZodType, moreRules: Record<string, string>): z.ZodType {
  return withRules(atomicList(item).max(100), {
    ...needsValues('In'),
    [`operators ${COMPARISONS.join(', ')} need one value, a whole number from 0 up`]: `self.all(r, !(r.operator in ${celList(COMPARISONS)}) || (has(r.values) && size(r.values) == 1 && int(r.values[0]) >= 0))`,
    ...moreRules,
  });
}

const DURATION = '(?:\\d+[hms])+';
export const DurationOrNever = matching(DURATION, 'Never');

const Taints = atomicList(
  z.object({
    key: QualifiedName.min(1).describe('The name of the taint.'),
    value: QualifiedName.describe('Its value.').optional(),
    effect: z
      .enum(['NoSchedule', 'PreferNoSchedule', 'NoExecute'])
      .describe('What it does to pods that do not tolerate it.'),
    timeAdded: Timestamp.describe('When it was added.').optional(),
  }),
);

export const NodeClassRef = z
  .object({
    group: nonEmpty(matching('[^/]*')).describe('Its API group, without a version.'),
    kind: nonEmpty(text('Its kind.')),
    name: nonEmpty(text('Its name.')),
  })
  .describe("The node class that holds the cloud's own settings.");

export function machineSpec(labels: LabelRules): z.ZodObject {
  const minValues = z.int().min(1).max(50).describe('Keep at least this many values to choose from.');
  return z.object({
    nodeClassRef: NodeClassRef,
    requirements: requirementList(requirement(labels).extend({ minValues: minValues.optional() }), {
      'minValues must not exceed the number of values':
        "self.all(r, r.operator != 'In' || !has(r.minValues) || r.minValues <= size(r.values))",
    }).describe('Limits the choice of machine, by its labels.'),
    taints: Taints.describe('Taints that the node keeps.').optional(),
    startupTaints: Taints.describe('Taints that something on the node removes as it starts.').optional(),
    expireAfter: DurationOrNever.describe('The age at which the node is removed.').default('720h'),
    terminationGracePeriod: matching(DURATION)
      .describe('How long a drain may take before it is forced. Without it, there is no limit.')
      .optional(),
  });
}
