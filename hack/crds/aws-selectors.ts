// How an EC2NodeClass finds things in EC2. A list of terms selects whatever any one term does.
import * as z from 'zod';
import { withRules } from '../../src/kube/objects/crd.ts';
import { matching, text } from './fields.ts';

const Tags = withRules(z.record(z.string(), z.string()), {
  'a tag needs a key and a value': "!self.exists(key, key == '' || self[key] == '')",
})
  .describe('Selects what has all of these tags. The value * stands for any.')
  .meta({ maxProperties: 20 });

export const ReservationId = matching('cr-[a-z0-9]+').describe('The ID of the reservation.');
export const AccountId = matching('\\d{12}').describe('The account that owns it.');
export const MatchCriteria = z
  .enum(['open', 'targeted'])
  .describe('Whether instances must name it to use it.');

function containsId(prefix: string): z.ZodString {
  return text('Selects by ID.').regex(new RegExp(`${prefix}-[a-z0-9]`));
}

function terms(shape: z.ZodRawShape): z.ZodArray {
  return z.array(z.object(shape).partial()).max(30);
}

function hasAny(fields: string[]): string {
  return fields.map((field) => `has(term.${field})`).join(' || ');
}

function needsOneOf(...fields: string[]): Record<string, string> {
  return { [`each term needs one of ${fields.join(', ')}`]: `self.all(term, ${hasAny(fields)})` };
}

/** Karpenter holds every image term to this, but the other lists only to one term that obeys it. */
function standsAlone(quantifier: 'all' | 'exists', field: string, others: string[]): Record<string, string> {
  return {
    [`${field} cannot share a term with ${others.join(', ')}`]: `self.${quantifier}(term, !has(term.${field}) || !(${hasAny(others)}))`,
  };
}

const NOT_EMPTY = { 'needs at least one term': 'size(self) > 0' };

const Alias = withRules(text('An EKS image, as family@version.').max(30), {
  'must be al2, al2023 or bottlerocket with @version, or windows2019, windows2022 or windows2025 with @latest':
    "self.matches('^((al2|al2023|bottlerocket)@.+|windows20(19|22|25)@latest(@.*)?)$')",
});

export const ImageTerms = withRules(
  terms({
    id: containsId('ami'),
    name: text('Selects by name, where * stands for any text.'),
    owner: text('Limits the term to the images of this account.'),
    tags: Tags,
    ssmParameter: text('An SSM parameter that holds an image ID.'),
    alias: Alias,
  }).min(1),
  {
    ...needsOneOf('id', 'name', 'tags', 'ssmParameter', 'alias'),
    ...standsAlone('all', 'id', ['name', 'owner', 'tags', 'alias']),
    ...standsAlone('all', 'alias', ['name', 'owner', 'tags']),
    'a term with an alias must be the only term': 'size(self) == 1 || self.all(term, !has(term.alias))',
  },
);

export const SubnetTerms = withRules(terms({ id: containsId('subnet'), tags: Tags }), {
  ...NOT_EMPTY,
  ...needsOneOf('id', 'tags'),
  ...standsAlone('exists', 'id', ['tags']),
});

export const SecurityGroupTerms = withRules(
  terms({ id: containsId('sg'), name: text('Selects by name.'), tags: Tags }),
  {
    ...NOT_EMPTY,
    ...needsOneOf('id', 'name', 'tags'),
    ...standsAlone('exists', 'id', ['name', 'tags']),
    ...standsAlone('exists', 'name', ['id', 'tags']),
  },
);

export const ReservationTerms = withRules(
  terms({ id: ReservationId, ownerID: AccountId, instanceMatchCriteria: MatchCriteria, tags: Tags }),
  {
    ...needsOneOf('id', 'tags', 'instanceMatchCriteria'),
    ...standsAlone('exists', 'id', ['ownerID', 'tags', 'instanceMatchCriteria']),
  },
);

export const PlacementGroup = withRules(
  z
    .object({
      id: matching('pg-[a-z0-9]+').describe('Selects by ID.'),
      name: text('Selects by name.').min(1),
    })
    .partial(),
  { 'set exactly one of id and name': 'has(self.id) != has(self.name)' },
);
