import { expect, test } from 'vitest';
import { parseFeatureGates } from './flag.ts';
import { Registry } from './registry.ts';

const registry = Registry.load();

test.each([
  [[], undefined],
  [['', ',,'], undefined],
  [['AllBeta=true'], undefined],
  [[' AutoProvision = true ,'], true],
  [['AllAlpha=true'], true],
  [['AllAlpha=true', 'AllAlpha=false'], false],
  [['Autoprovision=false', 'AllAlpha=true'], false],
  [['Autoprovision=true,Autoprovision=false'], false],
  [['Autoprovision=false', 'autoprovision=true'], true],
  ...['1', 't', 'T', 'TRUE', 'True'].map((value) => [[`Autoprovision=${value}`], true]),
  ...['0', 'f', 'F', 'FALSE', 'False'].map((value) => [[`Autoprovision=${value}`], false]),
])('%j sets the gate to %s', (flags, value) => {
  expect(parseFeatureGates(flags, registry)).toStrictEqual(
    value === undefined ? {} : { Autoprovision: value },
  );
});

test.each([
  ['Autoprovision', 'feature gate "Autoprovision" has no value: write NAME=true or NAME=false'],
  ['Autoprovision=true, ', 'feature gate " " has no value: write NAME=true or NAME=false'],
  ['Karpenter=true', 'unknown feature gate "Karpenter"'],
  ['__proto__=true', 'unknown feature gate "__proto__"'],
  ['=true', 'unknown feature gate ""'],
  ...['yes', 'on', 'tRue', '', 'true=true'].map((value) => [
    `Autoprovision=${value},Autoprovision=true`,
    `feature gate Autoprovision must be true or false, not "${value}"`,
  ]),
])('%j is refused, with the known gates', (flag, cause) => {
  expect(() => parseFeatureGates([flag], registry)).toThrow(
    new Error(`${cause}; known gates: Autoprovision, AllAlpha, AllBeta`),
  );
});
