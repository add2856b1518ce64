import fc from 'fast-check';
import jsonMergePatch from 'json-merge-patch';
import { expect, test } from 'vitest';
import { mergePatch } from './merge-patch.ts';

test.each([
  [{ a: 1, b: { c: [1] } }, { a: 1, b: { c: [1] }, d: undefined }, {}],
  [{ a: { b: 1, c: 2 } }, { a: { b: 1, c: undefined } }, { a: { c: null } }],
  [{ a: [1, 2] }, { a: [1], b: {} }, { a: [1], b: {} }],
  [{ a: [{ valueOf: 1 }], constructor: 1 }, { a: [{ valueOf: 1 }] }, { constructor: null }],
  [JSON.parse('{"__proto__":{}}'), {}, JSON.parse('{"__proto__":null}')],
])('from %j to %j is %j', (from, to, patch) => {
  expect(JSON.stringify(mergePatch(from, to))).toBe(JSON.stringify(patch));
});

test('applied to the one, it gives the other', () => {
  const { object } = fc.letrec((tie) => ({
    object: fc.dictionary(fc.constantFrom('a', 'b', 'c'), tie('value'), { noNullPrototype: true }),
    value: fc.oneof({ maxDepth: 3 }, fc.nat(2), fc.array(fc.nat(1), { maxLength: 2 }), tie('object')),
  }));
  const property = fc.property(object, object, (from, to) => {
    expect(jsonMergePatch.apply(structuredClone(from), mergePatch(from, to))).toEqual(to);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});
