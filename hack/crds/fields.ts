// Field types that several kinds share. Patterns are text, since the API server runs them and not Node.
import * as z from 'zod';
import { withRules, type PrinterColumn } from '../../src/kube/objects/crd.ts';

const DNS_LABEL = '[a-z0-9](?:[a-z0-9-]*[a-z0-9])?';
const LABEL_NAME = '[A-Za-z0-9](?:[\\w.-]*[A-Za-z0-9])?';
const DECIMAL = '[+-]?(?:\\d+\\.?\\d*|\\.\\d+)';
export const QUANTITY = `${DECIMAL}(?:[KMGTPE]i|[numkMGTPE]|[eE]${DECIMAL})?`;
export const CONDITION_REASON = '[A-Za-z](?:[\\w,:]*\\w)?';

/** A string that is, as a whole, one of these patterns. */
export function matching(...patterns: string[]): z.ZodString {
  return z.string().regex(new RegExp(`^(?:${patterns.join('|')})$`));
}

export function text(description: string): z.ZodString {
  return z.string().describe(description);
}

export function flag(description: string): z.ZodBoolean {
  return z.boolean().describe(description);
}

export function nonEmpty(schema: z.ZodString): z.ZodString {
  return withRules(schema, { 'must not be empty': 'size(self) > 0' });
}

/** A list that server-side apply replaces as a whole. */
export function atomicList<T extends z.ZodType>(item: T): z.ZodArray<T> {
  return z.array(item).meta({ 'x-kubernetes-list-type': 'atomic' });
}

export function celList(values: string[]): string {
  return `[${values.map((value) => `'${value}'`).join(', ')}]`;
}

export const Int32 = z.int().meta({ format: 'int32' });
export const Int64 = z.int().meta({ format: 'int64' });
export const Timestamp = z.iso.datetime();
export const QualifiedName = matching(`(?:(?:${DNS_LABEL}\\.)*${DNS_LABEL}/)?${LABEL_NAME}`);
export const LabelValue = matching(LABEL_NAME, '').max(63);
export const Quantities = z.record(z.string(), z.union([z.int(), matching(QUANTITY)]));

export const Condition = z.object({
  type: QualifiedName.max(316).describe('What the condition is about.'),
  status: z.enum(['True', 'False', 'Unknown']).describe('Whether it holds.'),
  reason: matching(CONDITION_REASON).min(1).max(1024).describe('The cause, as one word for programs.'),
  message: text('The cause, for people.').max(32768),
  lastTransitionTime: Timestamp.describe('When the status last changed.'),
  observedGeneration: Int64.min(0).describe('The generation that was judged.').optional(),
});

export function conditionsByType(condition: z.ZodType): z.ZodType {
  return z
    .array(condition)
    .describe('What Karpenter has observed.')
    .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['type'] });
}

export function column(
  name: string,
  jsonPath: string,
  type: PrinterColumn['type'] = 'string',
): PrinterColumn {
  return { name, type, jsonPath };
}

export function conditionColumn(type: string): PrinterColumn {
  return column(type, `.status.conditions[?(@.type=="${type}")].status`);
}

export function labelColumn(name: string, label: string): PrinterColumn {
  return column(name, `.metadata.labels.${label.replaceAll('.', '\\.')}`);
}

export function wideOnly(...columns: PrinterColumn[]): PrinterColumn[] {
  return columns.map((shown) => ({ ...shown, priority: 1 }));
}

export const READY_AND_AGE = [conditionColumn('Ready'), column('Age', '.metadata.creationTimestamp', 'date')];
