// Reads the policies and overrides that `plan` is asked about.
import * as z from 'zod';
import { Autoprovisioners } from '../../api/autoprovisioner.ts';
import { Policies, PolicySpec } from '../../api/policy.ts';
import { OverrideSpec } from '../../api/settings.ts';
import { isRecord } from '../../kube/digest.ts';
import { messageOf } from '../../kube/errors.ts';
import { keyOf } from '../../kube/resources.ts';
import { someOf } from '../../kube/text.ts';
import { readYamlDocuments } from '../../kube/yaml.ts';

/** Specs by policy name, and by cluster. As with kubectl, the last for a name wins. */
export interface Proposal {
  policies: Map<string, PolicySpec>;
  overrides: Map<string, OverrideSpec>;
}

export interface ProposalFile {
  name: string;
  text: string;
}

const Name = z
  .string()
  .max(253)
  .regex(/^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$/, 'must be lower-case letters, digits, dashes and dots');
const Anything = z.unknown().optional();
const METADATA_FIELDS = [
  ...['labels', 'annotations', 'finalizers', 'ownerReferences', 'managedFields', 'generateName', 'selfLink'],
  ...[
    'uid',
    'resourceVersion',
    'generation',
    'creationTimestamp',
    'deletionTimestamp',
    'deletionGracePeriodSeconds',
  ],
];
const Metadata = z.object({
  ...Object.fromEntries(METADATA_FIELDS.map((field) => [field, Anything])),
  name: Name,
  namespace: Name.optional(),
});
const Envelope = z.object({ apiVersion: z.literal(Policies.apiVersion), kind: z.string(), status: Anything });

const PolicyDocument = Envelope.extend({
  metadata: Metadata,
  // On the API server a CEL rule checks this.
  spec: PolicySpec.refine(
    ({ selector }) =>
      (selector?.matchExpressions ?? []).every(
        ({ operator, values = [] }) => ['In', 'NotIn'].includes(operator) === values.length > 0,
      ),
    { path: ['selector'], error: 'In and NotIn need values; Exists and DoesNotExist take none' },
  ).default({}),
});
const OverrideDocument = Envelope.extend({
  metadata: Metadata.extend({
    namespace: z.string({ error: "give the hosted cluster's namespace" }).pipe(Name),
  }),
  spec: OverrideSpec.default({}),
});
const List = z.object({ kind: z.string().endsWith('List'), items: z.array(z.unknown()).default([]) });
const Heading = z.object(
  { kind: z.string(), metadata: z.object({ name: z.string() }) },
  { error: 'a document is not a Kubernetes object' },
);

export function readProposal(files: ProposalFile[]): Proposal {
  const proposal: Proposal = { policies: new Map(), overrides: new Map() };
  for (const { name, text } of files) {
    try {
      const documents = readYamlDocuments(text).map(withoutNulls);
      const objects = documents.flatMap((document) => List.safeParse(document).data?.items ?? [document]);
      for (const object of objects) add(proposal, object);
    } catch (error) {
      throw new Error(`${name}: ${messageOf(error)}`, { cause: error });
    }
  }
  if (proposal.policies.size + proposal.overrides.size === 0) {
    const names = someOf(files.map(({ name }) => name));
    throw new Error(`${names}: there is no ${Policies.kind} and no ${Autoprovisioners.kind}`);
  }
  return proposal;
}

function add({ policies, overrides }: Proposal, object: unknown): void {
  const heading = Heading.parse(object);
  try {
    if (heading.kind === Policies.kind) {
      const { metadata, spec } = parseExactly(PolicyDocument, object);
      policies.set(metadata.name, spec);
    } else if (heading.kind === Autoprovisioners.kind) {
      const { metadata, spec } = parseExactly(OverrideDocument, object);
      overrides.set(keyOf(metadata), spec);
    } else {
      throw new Error(`only an ${Policies.kind} or an ${Autoprovisioners.kind} can be planned`);
    }
  } catch (error) {
    throw new Error(`${heading.kind} ${heading.metadata.name}: ${messageOf(error)}`, { cause: error });
  }
}

/** A misspelt `selector` that was dropped would match the whole fleet. */
function parseExactly<T>(schema: z.ZodType<T>, object: unknown): T {
  const parsed = schema.parse(object);
  const unknown = droppedFields(object, parsed);
  if (unknown.length > 0) throw new Error(`unknown field ${someOf(unknown)}`);
  return parsed;
}

function droppedFields(given: unknown, kept: unknown, prefix = ''): string[] {
  if (typeof given !== 'object' || typeof kept !== 'object' || !given || !kept) return [];
  const keptFields = new Map(Object.entries(kept));
  return Object.entries(given).flatMap(([name, value]) =>
    keptFields.has(name)
      ? droppedFields(value, keptFields.get(name), `${prefix}${name}.`)
      : `${prefix}${name}`,
  );
}

/** The API server takes a field without a value as absent. */
function withoutNulls(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutNulls);
  if (!isRecord(value)) return value;
  const fields = Object.entries(value).filter(([, field]) => field !== null);
  return Object.fromEntries(fields.map(([name, field]) => [name, withoutNulls(field)]));
}
