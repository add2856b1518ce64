// Reads the policies and overrides that `plan` is asked about.
import * as z from 'zod';
import { Autoprovisioners } from '../api/autoprovisioner.ts';
import { Policies, PolicySpec } from '../api/policy.ts';
import { ObjectName, OverrideSpec } from '../api/settings.ts';
import { keyOf } from '../kube/objects/resources.ts';
import { readObjects, withoutNulls } from '../kube/objects/yaml.ts';
import { prefixErrors } from '../util/errors.ts';
import { someOf } from '../util/text.ts';

/** Policy specs by name, and override specs by cluster. If a name is repeated, the last wins, as with kubectl. */
export interface Proposal {
  policies: Map<string, PolicySpec>;
  overrides: Map<string, OverrideSpec>;
}

export interface ProposalFile {
  name: string;
  text: string;
}

const Anything = z.unknown().optional();
const Metadata = z.object({
  name: ObjectName,
  namespace: ObjectName.optional(),
  labels: Anything,
  annotations: Anything,
  finalizers: Anything,
  ownerReferences: Anything,
  managedFields: Anything,
  generateName: Anything,
  selfLink: Anything,
  uid: Anything,
  resourceVersion: Anything,
  generation: Anything,
  creationTimestamp: Anything,
  deletionTimestamp: Anything,
  deletionGracePeriodSeconds: Anything,
});
const Envelope = z.object({ apiVersion: z.literal(Policies.apiVersion), kind: z.string(), status: Anything });

const PolicyDocument = Envelope.extend({ metadata: Metadata, spec: PolicySpec.default({}) });
const OverrideDocument = Envelope.extend({
  metadata: Metadata.extend({
    namespace: z.string({ error: "give the hosted cluster's namespace" }).pipe(ObjectName),
  }),
  spec: OverrideSpec.default({}),
});
const Heading = z.object(
  { kind: z.string(), metadata: z.object({ name: z.string() }) },
  { error: 'a document is not a Kubernetes object' },
);

export function readProposal(files: ProposalFile[]): Proposal {
  const proposal: Proposal = { policies: new Map(), overrides: new Map() };
  for (const { name, text } of files) {
    prefixErrors(name, () => {
      for (const object of readObjects(text)) add(proposal, withoutNulls(object));
    });
  }
  if (proposal.policies.size + proposal.overrides.size === 0) {
    const names = someOf(files.map(({ name }) => name));
    throw new Error(`${names}: there is no ${Policies.kind} and no ${Autoprovisioners.kind}`);
  }
  return proposal;
}

function add({ policies, overrides }: Proposal, object: unknown): void {
  const heading = Heading.parse(object);
  prefixErrors(`${heading.kind} ${heading.metadata.name}`, () => {
    if (heading.kind === Policies.kind) {
      const { metadata, spec } = parseExactly(PolicyDocument, object);
      policies.set(metadata.name, spec);
    } else if (heading.kind === Autoprovisioners.kind) {
      const { metadata, spec } = parseExactly(OverrideDocument, object);
      overrides.set(keyOf(metadata), spec);
    } else {
      throw new Error(`only an ${Policies.kind} or an ${Autoprovisioners.kind} can be planned`);
    }
  });
}

/** Refuses unknown fields. If a misspelt `selector` were ignored, the policy would match every cluster. */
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
