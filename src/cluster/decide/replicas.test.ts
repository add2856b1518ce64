import { expect, test } from 'vitest';
import { ConditionError } from '../../contracts/condition-error.ts';
import { decideReplicas } from './replicas.ts';

const unchecked = new ConditionError('CloudCallFailed', '');
const harmful = { mustStop: true };
const harmless = { mustStop: false };
const usual = { configured: 2, isStopped: true, areClassesInjected: true };

test.each([
  ['run', {}, 2],
  ['run', { configured: undefined }, undefined],
  ['run', { areClassesInjected: false }, undefined],
  ['run', { areClassesInjected: false, isStopped: false }, 2],
  ['run', { preflight: harmless }, undefined],
  ['run', { preflight: unchecked, isStopped: false }, 2],
  ['run', { preflight: harmful, isStopped: false }, 0],
  ['drain', { preflight: harmless, areClassesInjected: false }, 2],
  ['drain', { preflight: unchecked }, undefined],
  ['delete', { endsMachines: true }, 2],
  ['delete', { endsMachines: true, preflight: harmful }, 0],
  ['delete', { endsMachines: false }, 0],
  ['hold', { preflight: harmful }, undefined],
  ['pause', {}, 0],
  ['remove', {}, 0],
])('%s with %j: %s', (action, facts, replicas) => {
  expect(decideReplicas({ action, ...usual, ...facts })).toBe(replicas);
});
