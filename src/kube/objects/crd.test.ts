import { expect, test } from 'vitest';
import * as z from 'zod';
import { defineCrd, withRules } from './crd.ts';

function widget(spec, extra = {}) {
  return defineCrd({
    group: 'example.com',
    version: 'v1',
    kind: 'WidgetPolicy',
    scope: 'Cluster',
    description: 'A widget.',
    spec,
    status: z.object({}),
    columns: [],
    ...extra,
  });
}

function fieldSchema(field) {
  const { openAPIV3Schema } = widget(z.object({ field })).spec.versions[0].schema;
  return openAPIV3Schema.properties.spec.properties.field;
}

const rule = { 'x-kubernetes-validations': [{ rule: "self != ''", message: 'is empty' }] };

test.each([
  ['an integer', z.int(), { type: 'integer' }],
  ['bounds', z.int().positive().max(5), { type: 'integer', minimum: 0, exclusiveMinimum: true, maximum: 5 }],
  ['a literal', z.literal('a'), { type: 'string', enum: ['a'] }],
  ['a date', z.iso.datetime(), { type: 'string', format: 'date-time' }],
  ['a default', z.string().default('a'), { type: 'string', default: 'a' }],
  ['null', z.string().nullable(), { type: 'string', nullable: true }],
  ['a transform', z.string().transform(Number), { type: 'string' }],
  ['anything', z.unknown(), { 'x-kubernetes-preserve-unknown-fields': true }],
  ['a strict object', z.strictObject({}), { type: 'object' }],
  ['a loose object', z.looseObject({}), { type: 'object', 'x-kubernetes-preserve-unknown-fields': true }],
  [
    'a record',
    z.record(z.string().min(1), z.boolean()),
    { type: 'object', additionalProperties: { type: 'boolean' } },
  ],
  [
    'an integer or string',
    z
      .union([z.int(), z.string().regex(/%$/)])
      .describe('A share.')
      .optional(),
    {
      anyOf: [{ type: 'integer' }, { type: 'string' }],
      pattern: '%$',
      description: 'A share.',
      'x-kubernetes-int-or-string': true,
    },
  ],
  [
    'rules and a description',
    withRules(z.string(), { 'is empty': "self != ''" }).max(3).describe('A name.').optional(),
    { type: 'string', maxLength: 3, description: 'A name.', ...rule },
  ],
])('gives a structural schema for %s', (_name, field, expected) => {
  expect(fieldSchema(field)).toEqual(expected);
});

test('refuses a union that the API server cannot hold', () => {
  expect(() => fieldSchema(z.union([z.string().min(1), z.object({})]))).toThrow(/union only of an integer/);
});

test('derives the names, and always serves status', () => {
  const crd = widget(z.object({}), { specRequired: true, subresources: { scale: {} } });
  expect(crd.metadata.name).toBe('widgetpolicies.example.com');
  expect(crd.spec.names).toMatchObject({ listKind: 'WidgetPolicyList', singular: 'widgetpolicy' });
  expect(crd.spec.versions[0].subresources).toEqual({ status: {}, scale: {} });
  expect(crd.spec.versions[0].schema.openAPIV3Schema.required).toEqual(['spec']);
});
