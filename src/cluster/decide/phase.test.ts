import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decideAction, expectedPhase } from './phase.ts';

function decided({
  on = false,
  source = 'override',
  drain = false,
  claims = 'yes',
  suspendedBy,
  invalid,
  ...cluster
}) {
  const resolution = {
    gate: { enabled: on, source },
    settings: { whenDisabled: drain ? 'Drain' : 'Retain' },
    answers: [{ source, enabled: on }],
    drainSources: [],
    hibernationOrders: [],
    origins: {},
    suspendedBy,
    invalid,
  };
  const decision = decideAction({
    cluster: { record: { gate: {}, overruled: [] }, ...cluster },
    resolution,
    claims,
    previous: 'Active',
  });
  return `${decision.action} ${expectedPhase(decision, 'Active')}`;
}

const conflict = { message: 'another', sharesMachines: false };

test.each([
  [{ record: undefined }, 'none Disabled'],
  [{ on: true }, 'run Active'],
  [{ on: true, suspendedBy: 'override' }, 'pause Paused'],
  [{ claims: 'no', suspendedBy: 'override' }, 'pause Paused'],
  [{ drain: true, suspendedBy: 'override' }, 'pause Paused'],
  [{}, 'pause Paused'],
  [{ claims: 'no' }, 'remove Disabled'],
  [{ claims: 'unknown', drain: true }, 'hold Active'],
  [{ drain: true }, 'drain Draining'],
  [{ drain: true, source: 'policy/p' }, 'drain Draining'],
  [{ drain: true, source: 'policy/p', record: { gate: {}, overruled: ['policy/p'] } }, 'pause Paused'],
  [{ drain: true, source: 'unleash' }, 'pause Paused'],
  [{ drain: true, source: 'default' }, 'pause Paused'],
  [{ drain: true, invalid: {} }, 'pause Paused'],
  [{ deletedAt: 1, suspendedBy: 'override' }, 'delete Deleting'],
  [{ deletedAt: 1, record: undefined }, 'none Deleting'],
  [{ deletedAt: 1, pausedUntil: Infinity }, 'hold Active'],
  [{ drain: true, pausedUntil: Infinity }, 'hold Active'],
  [{ on: true, abandoned: true, pausedUntil: Infinity }, 'pause Paused'],
  [{ on: true, conflict }, 'pause Pending'],
  [{ on: true, conflict, record: undefined }, 'none Pending'],
  [{ drain: true, conflict }, 'pause Pending'],
  [{ on: true, record: { removing: true } }, 'remove Active'],
])('%j: %s', (situation, expected) => {
  expect(decided(situation)).toBe(expected);
});

test('nodes are ended only for a deletion or an explicit drain, and never under a pause', () => {
  const situations = fc.record({
    on: fc.boolean(),
    source: fc.constantFrom('default', 'feature-set', 'flag', 'unleash', 'policy/p', 'override'),
    drain: fc.boolean(),
    claims: fc.constantFrom('yes', 'no', 'unknown'),
    suspendedBy: fc.constantFrom(undefined, 'override'),
    deletedAt: fc.constantFrom(undefined, 1),
    pausedUntil: fc.constantFrom(undefined, Infinity),
    conflict: fc.constantFrom(undefined, conflict),
  });
  const property = fc.property(situations, (situation) => {
    const [action] = decided(situation).split(' ');
    if (action === 'delete') expect(situation).toMatchObject({ deletedAt: 1, pausedUntil: undefined });
    if (action === 'remove')
      expect(situation).toMatchObject({ on: false, claims: 'no', suspendedBy: undefined });
    if (action !== 'drain') return;
    expect(situation).toMatchObject({
      on: false,
      drain: true,
      suspendedBy: undefined,
      pausedUntil: undefined,
      conflict: undefined,
    });
    expect(situation.source).toMatch(/policy|override/);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
