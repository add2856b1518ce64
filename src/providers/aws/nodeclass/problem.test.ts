import { expect, test } from 'vitest';
import { STAMP_HEADER } from '../../../bootstrap/stamp.ts';
import { toProblem } from './problem.ts';

const shown = (message) => toProblem(new Error(message)).message;

test.each([
  ['bad Bearer abc.def" here', 'bad Bearer ..." here'],
  ['bad {"a":{},\n"ignition":{"b":{}}} here', 'bad ... here'],
  ['bad {"ignition":{"config":"cut sho', 'bad ...'],
  [`bad ${STAMP_HEADER}: 1\n\nscript`, 'bad ...'],
  ['ignition is not {this} or {that}', 'ignition is not {this} or {that}'],
  ['{this} is not ignition', '...'],
])('%j is shown as %j', (message, expected) => {
  expect(shown(message)).toBe(expected);
});

test('a refusal full of braces takes no time', () => {
  const before = process.cpuUsage();
  shown(`${'{'.repeat(2000)}${'ignition'.repeat(250)}`);
  expect(process.cpuUsage(before).user).toBeLessThan(100_000);
});
