import fc from 'fast-check';
import { expect, test } from 'vitest';
import { render, table } from './output.ts';
import { buildProgram } from './program.ts';

test.each(['text', 'json', 'yaml'] as const)(
  'no control character of a report reaches %s output',
  (format) => {
    const control = fc.constantFrom('\x1b[2J', '\x9b', '\r', '\x07', '\u202e');
    const text = fc.array(fc.oneof(fc.string(), control)).map((parts) => parts.join(''));
    const property = fc.property(text, (message) => {
      const output = render({ items: [{ message }] }, format, ({ items }) =>
        items.map((item) => item.message),
      );
      expect(output.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\p{Cf}]/u);
    });
    fc.assert(property, { seed: 1 });
  },
);

test('a table aligns its columns, and shows an absent value as a dash', () => {
  expect(
    table(
      ['A', 'B'],
      [
        ['long', 0],
        [undefined, 'x'],
      ],
    ),
  ).toEqual(['A     B', 'long  0', '-     x']);
});

test.each(buildProgram().commands.map((command) => [command.name(), command] as const))(
  '%s has an example, and a variable for each flag',
  (name, command) => {
    let help = '';
    command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
    expect(help).toContain(`Example:\n  autoprovision ${name}`);
    for (const option of command.options) expect(option.envVar).toMatch(/^AUTOPROVISION_[A-Z_]+$/);
  },
);
