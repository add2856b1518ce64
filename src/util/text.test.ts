import { expect, test } from 'vitest';
import { oneLine } from './text.ts';

test.each([
  ['line breaks', 'a\r\nb\u2028c\n', 'a b c'],
  ["a terminal's commands", '\x1b[2Ja\u202Eb', '[2Ja b'],
  ['a cut through an emoji', 'abcdef😀😀😀', 'abcdef ...'],
])('oneLine leaves nothing of %s', (_what, text, expected) => {
  expect(oneLine(text, 10)).toBe(expected);
});
