import * as z from 'zod';
import { Crds, manifest, resource, type Manifest } from './resources.ts';

export interface PrinterColumn {
  name: string;
  type: 'string' | 'integer' | 'number' | 'boolean' | 'date';
  jsonPath: string;
  /** Above 0, the column shows only with `-o wide`. */
  priority?: number;
}

export interface CrdDefinition {
  group: string;
  version: string;
  kind: string;
  plural?: string;
  scope: 'Cluster' | 'Namespaced';
  shortNames?: string[];
  categories?: string[];
  description: string;
  spec: z.ZodType;
  status: z.ZodType;
  specRequired?: boolean;
  columns: PrinterColumn[];
  /** Besides `status`, which every kind has. */
  subresources?: Record<string, object>;
}

type JsonSchema = z.core.JSONSchema.BaseSchema;

/**
 * A CRD with one version, whose schema is the input side of the zod schemas. `x-kubernetes-*` keys in
 * `.meta()` pass through. Refinements and the patterns of record keys do not: state those with `withRules`.
 */
export function defineCrd(definition: CrdDefinition): Manifest {
  const { group, version, kind, scope, shortNames, categories } = definition;
  const { plural } = resource(`${group}/${version}`, kind, definition.plural);
  const openAPIV3Schema = {
    type: 'object',
    description: definition.description,
    properties: {
      apiVersion: { type: 'string' },
      kind: { type: 'string' },
      metadata: { type: 'object' },
      spec: structuralSchema(definition.spec),
      status: structuralSchema(definition.status),
    },
    ...(definition.specRequired && { required: ['spec'] }),
  };
  const names = {
    kind,
    listKind: `${kind}List`,
    plural,
    singular: kind.toLowerCase(),
    ...(shortNames && { shortNames }),
    ...(categories && { categories }),
  };
  const served = {
    name: version,
    served: true,
    storage: true,
    // The server drops what is empty, and a second server-side apply would then conflict with the first.
    ...(definition.columns.length > 0 && { additionalPrinterColumns: definition.columns }),
    subresources: { status: {}, ...definition.subresources },
    schema: { openAPIV3Schema },
  };
  const spec = { group, names, scope, versions: [served] };
  return manifest(Crds, { name: `${plural}.${group}` }, { spec });
}

/** Adds CEL validation rules. Each key is an error message, and its value is the rule that must be true. */
export function withRules<T extends z.ZodType>(schema: T, rules: Record<string, string>): T {
  const validations = Object.entries(rules).map(([message, rule]) => ({ rule, message }));
  return schema.meta({ 'x-kubernetes-validations': validations });
}

function structuralSchema(schema: z.ZodType): JsonSchema {
  return z.toJSONSchema(schema, {
    io: 'input',
    target: 'openapi-3.0',
    cycles: 'throw',
    override: ({ jsonSchema }) => makeStructural(jsonSchema),
  });
}

function makeStructural(node: JsonSchema): void {
  delete node.propertyNames;
  // The API server prunes unknown fields anyway, and rejects `additionalProperties` beside `properties`.
  if (node.properties && node.additionalProperties !== undefined) {
    if (node.additionalProperties !== false) node['x-kubernetes-preserve-unknown-fields'] = true;
    delete node.additionalProperties;
  }
  if (node.properties && Object.keys(node.properties).length === 0) delete node.properties;
  // Zod adds these from JavaScript's own limits. The API server has its own for integers and dates.
  if (node.minimum === Number.MIN_SAFE_INTEGER) delete node.minimum;
  if (node.maximum === Number.MAX_SAFE_INTEGER) delete node.maximum;
  if (node.format === 'date-time') delete node.pattern;

  if (node.anyOf) makeIntOrString(node, node.anyOf);
  else if (node.type === undefined) node['x-kubernetes-preserve-unknown-fields'] = true;
}

/** Integer-or-string is the only union that a structural schema allows. */
function makeIntOrString(node: JsonSchema, choices: JsonSchema[]): void {
  if (choices.map((choice) => choice.type).join() !== 'integer,string') {
    throw new Error('a CRD field can be a union only of an integer and a string, in that order');
  }
  for (const { type, ...limits } of choices) Object.assign(node, limits);
  node.anyOf = [{ type: 'integer' }, { type: 'string' }];
  node['x-kubernetes-int-or-string'] = true;
}
