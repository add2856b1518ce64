// The kinds of karpenter.sh. Providers differ only in the node labels that they reserve.
import * as z from 'zod';
import { defineCrd, withRules } from '../../src/kube/objects/crd.ts';
import type { Manifest } from '../../src/kube/objects/resources.ts';
import {
  atomicList,
  column,
  Condition,
  CONDITION_REASON,
  conditionColumn,
  conditionsByType,
  Int32,
  Int64,
  labelColumn,
  LabelValue,
  matching,
  Quantities,
  READY_AND_AGE,
  text,
  Timestamp,
  wideOnly,
} from './fields.ts';
import {
  combine,
  DurationOrNever,
  KARPENTER_LABELS,
  labelKeyRules,
  machineSpec,
  needsValues,
  NodeClassRef,
  requirement,
  requirementList,
  type LabelRules,
} from './karpenter-machine.ts';

const common = {
  group: 'karpenter.sh',
  version: 'v1',
  scope: 'Cluster' as const,
  categories: ['karpenter'],
  specRequired: true,
};

const WEIGHT_COLUMN = column('Weight', '.spec.weight', 'integer');

const Budget = z.object({
  nodes: matching('\\d+', '\\d\\d?%', '100%')
    .describe('How many nodes may be disrupted at once, as a number or a percentage.')
    .meta({ default: '10%' }),
  reasons: z
    .array(z.enum(['Underutilized', 'Empty', 'Drifted']))
    .max(50)
    .describe('The disruptions that it limits. Without it, all.')
    .meta({ 'x-kubernetes-list-type': 'set' })
    .optional(),
  schedule: text('When the budget starts to apply, in cron syntax and UTC. Without it, always.')
    // eslint-disable-next-line regexp/no-super-linear-backtracking, regexp/no-super-linear-move, no-restricted-syntax -- Only the API server runs it, in linear time.
    .regex(/^@(?:hourly|midnight|daily|weekly|monthly|yearly|annually)|(?:.+\s){4}.+$/)
    .optional(),
  duration: matching('(?:\\d+h|(?:\\d+h)?\\d+m)(?:0s)?')
    .describe('How long it applies after each start, in hours and minutes.')
    .optional(),
});

const Disruption = z.object({
  consolidateAfter: DurationOrNever.describe('How long a node must be quiet before it is consolidated.'),
  consolidationPolicy: z
    .enum(['WhenEmpty', 'WhenEmptyOrUnderutilized', 'Balanced'])
    .describe('Which nodes may be consolidated.')
    .default('WhenEmptyOrUnderutilized'),
  budgets: withRules(atomicList(Budget).max(50), {
    'a budget needs both schedule and duration, or neither':
      'self.all(b, has(b.schedule) ? has(b.duration) : !has(b.duration))',
  })
    .describe('Limits on voluntary disruption. The strictest one in force applies.')
    .default([{ nodes: '10%' }]),
});

function nodeTemplate(labels: LabelRules): z.ZodType {
  const keyRules = labelKeyRules(labels, 'key').map(
    ([message, rule]) => [message, `self.all(key, ${rule})`] as const,
  );
  const metadata = z.object({
    labels: withRules(z.record(z.string(), LabelValue), Object.fromEntries(keyRules))
      .describe('Labels for each node.')
      .meta({ maxProperties: 100, 'x-kubernetes-map-type': 'atomic' }),
    annotations: z
      .record(z.string(), z.string())
      .describe('Annotations for each node.')
      .meta({ 'x-kubernetes-map-type': 'granular' }),
  });
  const nodeClassRef = withRules(NodeClassRef, {
    'the group and kind of the node class cannot change':
      '[self.group, self.kind] == [oldSelf.group, oldSelf.kind]',
  });
  return z.object({
    metadata: metadata.partial().describe('What each node is marked with.').optional(),
    spec: machineSpec(labels).extend({ nodeClassRef }).describe('What each machine must be.'),
  });
}

function nodePoolCrd(labels: LabelRules): Manifest {
  const spec = z.object({
    template: nodeTemplate(combine(labels, { domains: {}, labels: ['karpenter.sh/nodepool'] })).describe(
      'The pattern for the NodeClaims of this pool.',
    ),
    disruption: Disruption.describe('When nodes may be replaced or removed.').prefault({
      consolidateAfter: '0s',
    }),
    limits: Quantities.describe('The most that the nodes of this pool may add up to.').optional(),
    weight: Int32.min(1).max(100).describe('Pools with a higher weight are tried first.').optional(),
    replicas: Int64.min(0).describe('A fixed number of nodes, whatever pods there are.').optional(),
  });
  const status = z.object({
    conditions: conditionsByType(Condition),
    nodes: Int64.describe('How many nodes the pool has.').default(0),
    resources: Quantities.describe('What its nodes add up to.'),
    nodeClassObservedGeneration: Int64.describe('The generation of the node class that was last seen.'),
  });
  return defineCrd({
    ...common,
    kind: 'NodePool',
    description: 'Says which nodes Karpenter may launch, and when it may remove them.',
    spec: withRules(spec, {
      'replicas cannot be added to or removed from an existing pool':
        'has(oldSelf.replicas) ? has(self.replicas) : !has(self.replicas)',
      'a pool with replicas can limit only nodes':
        "!(has(self.replicas) && has(self.limits)) || self.limits.all(name, name == 'nodes')",
      'a pool with replicas cannot have a weight': '!(has(self.replicas) && has(self.weight))',
    }),
    status: status.partial(),
    subresources: { scale: { specReplicasPath: '.spec.replicas', statusReplicasPath: '.status.nodes' } },
    columns: [
      column('NodeClass', '.spec.template.spec.nodeClassRef.name'),
      column('Nodes', '.status.nodes'),
      ...READY_AND_AGE,
      ...wideOnly(
        WEIGHT_COLUMN,
        column('CPU', '.status.resources.cpu'),
        column('Memory', '.status.resources.memory'),
      ),
    ],
  });
}

function nodeClaimCrd(labels: LabelRules): Manifest {
  const requests = Quantities.describe('The least that the machine must offer.');
  const spec = machineSpec(labels).extend({
    resources: z.object({ requests }).partial().describe('What the waiting pods need.').optional(),
  });
  const condition = Condition.extend({
    reason: matching(CONDITION_REASON, '').max(1024).describe('The cause, as one word, if there is one.'),
  }).partial({ reason: true, message: true });
  const status = z.object({
    conditions: conditionsByType(condition),
    providerID: text("The cloud's name for the machine."),
    imageID: text('The image that it was launched from.'),
    nodeName: text('Its Node, once that has registered.'),
    capacity: Quantities.describe('All that the machine has.'),
    allocatable: Quantities.describe('What is left of that for pods.'),
    lastPodEventTime: Timestamp.describe('When a pod last came or went.'),
  });
  return defineCrd({
    ...common,
    kind: 'NodeClaim',
    description: 'One machine that Karpenter has asked the cloud for.',
    spec: withRules(spec, { 'the spec of a NodeClaim cannot change': 'oldSelf == self' }),
    status: status.partial(),
    columns: [
      labelColumn('Type', 'node.kubernetes.io/instance-type'),
      labelColumn('Capacity', 'karpenter.sh/capacity-type'),
      labelColumn('Zone', 'topology.kubernetes.io/zone'),
      column('Node', '.status.nodeName'),
      ...READY_AND_AGE,
      ...wideOnly(
        column('ImageID', '.status.imageID'),
        column('ID', '.status.providerID'),
        labelColumn('NodePool', 'karpenter.sh/nodepool'),
        column('NodeClass', '.spec.nodeClassRef.name'),
        conditionColumn('Drifted'),
      ),
    ],
  });
}

function nodeOverlayCrd(): Manifest {
  const amount = '\\d*\\.?\\d+';
  const spec = z.object({
    requirements: requirementList(requirement(KARPENTER_LABELS), needsValues('NotIn')).describe(
      'The instance types that it applies to.',
    ),
    price: matching('\\d+(?:\\.\\d+)?').describe('Replaces the price.').optional(),
    priceAdjustment: matching(`[+-]${amount}`, `\\+${amount}%`, '-\\d\\d?(?:\\.\\d+)?%', '-100%')
      .describe('Changes the price, by a signed amount or percentage.')
      .optional(),
    capacity: withRules(Quantities, {
      'only extended resources can be added':
        "['cpu', 'memory', 'ephemeral-storage', 'pods'].all(name, !(name in self))",
    })
      .describe('Extended resources that these machines have.')
      .optional(),
    weight: Int32.min(1).max(10000).describe('Where overlays disagree, the higher weight wins.').optional(),
  });
  return defineCrd({
    ...common,
    version: 'v1alpha1',
    kind: 'NodeOverlay',
    shortNames: ['overlays'],
    description: 'Corrects what Karpenter assumes about the price or capacity of instance types.',
    spec: withRules(spec, {
      'set price or priceAdjustment, not both': '!(has(self.price) && has(self.priceAdjustment))',
    }),
    status: z.object({ conditions: conditionsByType(Condition).optional() }),
    columns: [...READY_AND_AGE, ...wideOnly(WEIGHT_COLUMN)],
  });
}

export function coreCrds(providerLabels: LabelRules): Manifest[] {
  const labels = combine(KARPENTER_LABELS, providerLabels);
  return [nodePoolCrd(labels), nodeClaimCrd(labels), nodeOverlayCrd()];
}
