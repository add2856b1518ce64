import { expect, test } from 'vitest';
import { readObjects } from './yaml.ts';

test('takes Lists apart, also an empty one', () => {
  const text = 'kind: List\nitems: [{kind: A}, {kind: B}]\n---\nkind: AList\nitems: null\n---\nkind: C';
  expect(readObjects(text)).toEqual([{ kind: 'A' }, { kind: 'B' }, { kind: 'C' }]);
});
