import { ESLint } from 'eslint';
import { expect, test } from 'vitest';

const eslint = new ESLint();

async function refusalsOf(expression) {
  const [{ messages }] = await eslint.lintText(`export default ${expression};`, { filePath: 'example.js' });
  expect(messages.filter(({ fatal }) => fatal)).toEqual([]);
  return messages;
}

test.each([
  String.raw`/\{.*ignition.*\}/s`,
  String.raw`/^\{.*ignition.*\}/s`,
  String.raw`/\{.*x.*\}/`,
  String.raw`/\s+$/`,
  '/^(a+)+$/',
  '/^(a|ab|b)*$/',
  "new RegExp('^(a+)+$')",
])('lint refuses %s, which is not linear', async (expression) => {
  expect(await refusalsOf(expression)).not.toEqual([]);
});

test('lint accepts a linear expression', async () => {
  expect(await refusalsOf(String.raw`/^Bearer (\S+)$/`)).toEqual([]);
});
