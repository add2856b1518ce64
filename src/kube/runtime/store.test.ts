import { expect, test } from 'vitest';
import * as z from 'zod';
import { LimitExceeded } from '../../util/errors.ts';
import { Store } from './store.ts';

function fill(options, names) {
  const store = new Store({ schema: z.string(), ...options });
  for (const name of names) {
    store.set(name, name);
    store.enforceLimits();
  }
  return store;
}

const isExpendable = (name) => name.startsWith('junk');

test.each([{ limit: 2 }, { byteLimit: 8 }])('fails past %j, unless it may leave objects out', (limits) => {
  expect(fill(limits, ['a', 'b']).overflow).toBeUndefined();
  expect(() => fill(limits, ['a', 'b', 'c'])).toThrow(LimitExceeded);
});

test('an old object that matters outlasts any amount of junk', () => {
  const junk = Array.from({ length: 100 }, (_, index) => `junk-${index}`);
  const store = fill({ limit: 10, isExpendable }, ['ours', ...junk]);
  expect([...store.objects.keys()]).toContain('ours');
  expect([store.objects.size, store.overflow]).toEqual([10, 'there are more than 10']);
});

test('the limit holds even where every object matters', () => {
  const ours = Array.from({ length: 100 }, (_, index) => `ours-${index}`);
  expect(fill({ limit: 10, isExpendable }, ours).objects.size).toBe(10);
});

test('a deleted object gives its bytes back', () => {
  const store = fill({ byteLimit: 8 }, ['a', 'b']);
  store.set('a', undefined);
  store.set('c', 'c');
  store.enforceLimits();
  expect([...store.objects.keys()]).toEqual(['b', 'c']);
});

test('an object on which the schema throws is unreadable, and no other', () => {
  const store = fill({ schema: z.string().transform((text) => JSON.parse(text)) }, ['{', '[]']);
  expect([[...store.unreadable.keys()], [...store.objects.keys()]]).toEqual([['{'], ['[]']]);
});
