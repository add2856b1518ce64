// Karpenter's own kinds, with no provider's labels. MachineClass and MachineAllocation are Unbounded's to install.
import * as z from 'zod';
import { defineCrd, withRules } from '../../src/kube/objects/crd.ts';
import type { Manifest } from '../../src/kube/objects/resources.ts';
import { column, Condition, conditionsByType, Int32, Int64, Quantities, text } from './fields.ts';
import { coreCrds } from './karpenter-core.ts';

const TemplateRef = z.object({ name: text('A PodTemplate in the same namespace.').min(1) });
const Strategy = text('How the room is kept.');

function capacityBufferCrd(): Manifest {
  const spec = z.object({
    provisioningStrategy: Strategy.default('buffer.x-k8s.io/active-capacity'),
    podTemplateRef: TemplateRef.describe('The pod to keep room for.'),
    scalableRef: z
      .object({
        apiGroup: text('Its API group.').optional(),
        kind: text('Its kind.').min(1),
        name: text('Its name.').min(1),
      })
      .describe('The workload whose pods to keep room for.'),
    replicas: Int32.min(0).describe('For how many pods.'),
    percentage: Int32.min(0).describe("For what share of the workload's replicas."),
    limits: Quantities.describe('The most that the room may add up to.'),
  });
  const status = z.object({
    conditions: conditionsByType(Condition),
    podTemplateRef: TemplateRef.describe('The pod that room is kept for.'),
    podTemplateGeneration: Int64.describe('The generation of that template.'),
    provisioningStrategy: Strategy,
    replicas: Int32.describe('For how many pods room is kept.'),
  });
  return defineCrd({
    group: 'autoscaling.x-k8s.io',
    version: 'v1beta1',
    kind: 'CapacityBuffer',
    scope: 'Namespaced',
    shortNames: ['cb'],
    categories: ['autoscaling'],
    description: 'Keeps spare room on nodes, for pods that do not exist yet.',
    specRequired: true,
    spec: withRules(spec.partial(), {
      'podTemplateRef needs replicas or limits':
        'has(self.replicas) || has(self.limits) || !has(self.podTemplateRef)',
      'set podTemplateRef or scalableRef, not both': '!has(self.podTemplateRef) || !has(self.scalableRef)',
    }),
    status: status.partial(),
    columns: [
      column('Strategy', '.spec.provisioningStrategy'),
      column('PodTemplate', '.status.podTemplateRef.name'),
      column('Replicas', '.status.replicas', 'integer'),
      ...['Type', 'Status', 'Reason'].map((field) =>
        column(`Conditions${field}`, `.status.conditions[*].${field.toLowerCase()}`),
      ),
      column('Age', '.metadata.creationTimestamp', 'date'),
    ],
  });
}

export function unboundedCrds(): Manifest[] {
  return [...coreCrds({ domains: {}, labels: [] }), capacityBufferCrd()];
}
