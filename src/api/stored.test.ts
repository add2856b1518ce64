import { expect, test } from 'vitest';
import { Autoprovisioner } from './autoprovisioner.ts';
import { Policy } from './policy.ts';

const metadata = { name: 'a', uid: 'u', resourceVersion: '1', generation: 1 };
const reach = { namespaces: ['a'], selector: { matchLabels: { a: 'b' } }, priority: 1, enforce: true };

test.each([
  ['no spec', undefined, {}],
  ['a null spec', null, {}],
  [
    'a setting that cannot be read',
    { ...reach, suspend: true, featureGates: { Autoprovision: false }, whenDisabled: 'Later' },
    { ...reach, suspend: true, unreadable: expect.stringContaining('whenDisabled') },
  ],
  [
    'a reach that cannot be read',
    { ...reach, suspend: true, percent: 101 },
    { ...reach, unreadable: expect.stringContaining('percent') },
  ],
  ['a spec that is no object', 'text', { unreadable: expect.stringContaining('expected object') }],
])('what is kept of a policy with %s', (_what, spec, kept) => {
  expect(Policy.parse({ metadata, ...(spec !== undefined && { spec }) }).spec).toEqual(kept);
});

test('an Autoprovisioner keeps its suspend, and the fields of its status that can be read', () => {
  const gate = { enabled: true, source: 'flag' };
  const stored = { metadata, spec: { suspend: true, aws: 1 }, status: { phase: 'Hibernating', gate } };
  const { spec, status } = Autoprovisioner.parse(stored);
  expect(spec).toEqual({ suspend: true, unreadable: expect.stringContaining('aws') });
  expect(status).toEqual({ gate });
});
