import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { readYamlDocuments } from './yaml.ts';

test.each([
  ['nothing', '', []],
  ['only comments', '# a\n---\n# b\n', []],
  ['empty documents', '---\n---\na: 1\n---\n\n---\nb: 2\n...\n---\n', [{ a: 1 }, { b: 2 }]],
  ['a BOM and CRLF', '\uFEFF# c\r\na: |\r\n  x\r\n---\r\nb: y\r\n', [{ a: 'x\n' }, { b: 'y' }]],
  ['lone carriage returns', '# c\ra: 1\r', [{ a: 1 }]],
  ['JSON', '{\n\t"a": [1]\n}', [{ a: [1] }]],
  ['a list, as one document', '- 1\n- 2\n', [[1, 2]]],
  ['merge keys', 'a: &a {x: 1}\nb: {<<: *a, y: 2}', [{ a: { x: 1 }, b: { x: 1, y: 2 } }]],
])('reads %s', (_, text, documents) => {
  expect(readYamlDocuments(text)).toEqual(documents);
});

test.each([
  ['a repeated key', 'a: 1\n---\nb: 1\nb: 2\n', /^line 4: Map keys must be unique$/],
  ['a tab', 'a:\r\n\tb: 1\r\n', /^line 2: Tabs .*$/],
  ['a flood of aliases', `- &a 1\n${'- *a\n'.repeat(1001)}`, /^line 1002: .* at most 1000 aliases$/],
  ['an unknown alias', 'a: 1\n---\nb: *c\n', /^line 2: Unresolved alias.*$/],
])('refuses %s in one line that says where', (_, text, message) => {
  expect(() => readYamlDocuments(text)).toThrow(message);
});

test('no error or warning quotes the text', () => {
  const warnings = vi.spyOn(process, 'emitWarning');
  const marks = fc.constantFrom(
    ...'*&!|>%@`"\'{}[],:?#-\\\t\n ',
    ': ',
    '!!',
    '{{ ',
    ' }}',
    '\\U',
    '---\n',
    '%TAG ',
  );
  const noise = fc.array(marks, { maxLength: 4 }).map((parts) => parts.join(''));
  const property = fc.property(fc.constantFrom('', 'token: '), noise, noise, (key, before, after) => {
    try {
      readYamlDocuments(`${key}${before}hunter2${after}`);
    } catch (error) {
      expect(error.message).toMatch(/^line \d+: (?!.*hunter).*$/);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
  expect(warnings).not.toHaveBeenCalled();
});
