import type * as z from 'zod';
import { defineCrd, type PrinterColumn } from '../kube/objects/crd.ts';
import type { Manifest } from '../kube/objects/resources.ts';
import { Autoprovisioners, AutoprovisionerStatus } from './autoprovisioner.ts';
import { GROUP, VERSION } from './names.ts';
import { Policies, PolicySpec, PolicyStatus } from './policy.ts';
import { OverrideSpec } from './settings.ts';

function column(name: string, jsonPath: string, type: PrinterColumn['type'] = 'string'): PrinterColumn {
  return { name, jsonPath, type };
}

function wide(narrow: PrinterColumn): PrinterColumn {
  return { ...narrow, priority: 1 };
}

/** A server-side apply that takes the last field out of a spec leaves null, not an empty object. */
function emptiable(spec: z.ZodType): z.ZodType {
  return spec.meta({ nullable: true });
}

const age = column('Age', '.metadata.creationTimestamp', 'date');
const condition = (type: string, field: string): string =>
  `.status.conditions[?(@.type=="${type}")].${field}`;

export function ourCrds(): Manifest[] {
  const shared = { group: GROUP, version: VERSION, categories: ['autoprovision'] };
  return [
    defineCrd({
      ...shared,
      kind: Policies.kind,
      scope: 'Cluster',
      description: 'Sets the Autoprovision gate and its settings for the hosted clusters that it matches.',
      spec: emptiable(PolicySpec),
      status: PolicyStatus,
      columns: [
        column('Priority', '.spec.priority', 'integer'),
        column('Enforce', '.spec.enforce', 'boolean'),
        column('Suspend', '.spec.suspend', 'boolean'),
        column('Valid', condition('Valid', 'status')),
        column('Matched', '.status.matched', 'integer'),
        column('Ready', '.status.ready', 'integer'),
        age,
      ],
    }),
    defineCrd({
      ...shared,
      kind: Autoprovisioners.kind,
      scope: 'Namespaced',
      description: 'The override and the status of the hosted cluster with the same namespace and name.',
      spec: emptiable(OverrideSpec),
      status: AutoprovisionerStatus,
      columns: [
        column('Phase', '.status.phase'),
        column('Ready', condition('Ready', 'status')),
        column('Reason', condition('Ready', 'reason')),
        column('Gate', '.status.gate.enabled', 'boolean'),
        column('Source', '.status.gate.source'),
        column('Nodes', '.status.nodes', 'integer'),
        age,
        wide(column('vCPUs', '.status.vCPUs', 'integer')),
        wide(column('Karpenter', '.status.karpenterVersion')),
        wide(column('Node version', '.status.nodeVersion')),
      ],
    }),
  ];
}
