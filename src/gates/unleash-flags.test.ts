import { hostname } from 'node:os';
import { expect, test } from 'vitest';
import { evaluatorOf, fingerprintOf, pickFlag } from './unleash-flags.ts';

const cluster = {
  id: 'id-1',
  name: 'demo',
  namespace: 'clusters',
  platform: 'AWS',
  region: 'eu-west-1',
  version: '4.21.3',
  labels: { tier: 'canary', 'example.com/team': 'a', name: 'spoof', userId: 'spoof' },
};
const fleet = Array.from({ length: 200 }, (_, index) => ({ ...cluster, id: `id-${index}` }));
const flag = (fields) => ({ name: 'Autoprovision', enabled: true, ...fields });
const withRule = (rule) => ({ features: [flag({ strategies: [{ name: 'default', ...rule }] })] });
const rollout = (percent, stickiness) =>
  withRule({ name: 'flexibleRollout', parameters: { rollout: String(percent), stickiness, groupId: 'g' } });
const evaluator = (listing) => evaluatorOf(pickFlag(listing, 'Autoprovision'), new Date());

async function members(listing) {
  const evaluate = await evaluator(listing);
  return fleet.filter((member) => evaluate(member) === 'on').map(({ id }) => id);
}

test.each([
  ['an enabled flag', [flag()], 'on'],
  ['a disabled flag', [flag({ enabled: false })], 'off'],
  ['a list without the flag', [flag({ name: 'Other' })], 'none'],
  ['another spelling', [flag({ name: 'AutoProvision' })], 'on'],
  ['the exact spelling among others', [flag({ name: 'AUTOPROVISION' }), flag({ enabled: false })], 'off'],
  ['a broken flag of someone else', [{ name: 'Other', strategies: 1 }, flag()], 'on'],
  ['a parent that is on', [flag({ dependencies: [{ feature: 'P' }] }), flag({ name: 'P' })], 'on'],
  ['a missing parent', [flag({ dependencies: [{ feature: 'P' }] })], 'off'],
])('%s', async (_, features, answer) => {
  expect((await evaluator({ features }))(cluster)).toBe(answer);
});

test.each([
  ['id', 'id-1', 'on'],
  ['userId', 'id-1', 'on'],
  ['name', 'demo', 'on'],
  ['name', 'spoof', 'off'],
  ['namespace', 'clusters', 'on'],
  ['platform', 'AWS', 'on'],
  ['region', 'eu-west-1', 'on'],
  ['version', '4.21.3', 'on'],
  ['label.tier', 'canary', 'on'],
  ['label.tier', 'stable', 'off'],
  ['label.example.com~team', 'a', 'on'],
])('a constraint or segment on %s = %s is %s', async (contextName, value, answer) => {
  const constraints = [{ contextName, operator: 'IN', values: [value] }];
  const bySegment = { ...withRule({ segments: [7] }), segments: [{ id: 7, constraints }] };
  expect((await evaluator(withRule({ constraints })))(cluster)).toBe(answer);
  expect((await evaluator(bySegment))(cluster)).toBe(answer);
});

const variants = ['a', 'b'].map((name) => ({ name, weight: 500, stickiness: 'random' }));

test.each([
  ...['default', 'random', 'sessionId', 'id'].map((field) => [`${field} stickiness`, rollout(50, field)]),
  ['the random strategy', withRule({ name: 'gradualRolloutRandom', parameters: { percentage: '50' } })],
  [
    "a parent's random variant",
    {
      features: [flag({ dependencies: [{ feature: 'P', variants: ['a'] }] }), flag({ name: 'P', variants })],
    },
  ],
])('%s picks the same half every time', async (_, listing) => {
  const chosen = await members(listing);
  expect(chosen.length).toBeGreaterThan(70);
  expect(chosen.length).toBeLessThan(130);
  expect(await members(listing)).toEqual(chosen);
});

test('raising a rollout only adds clusters', async () => {
  const [few, more] = await Promise.all([members(rollout(20, 'random')), members(rollout(60, 'random'))]);
  expect(more).toEqual(expect.arrayContaining(few));
  expect(more.length).toBeGreaterThan(few.length);
});

test("the replica's host name decides nothing", async () => {
  const parameters = { hostNames: process.env.HOSTNAME ?? hostname() };
  expect(await members(withRule({ name: 'applicationHostname', parameters }))).toEqual([]);
});

test('the fingerprint changes when a scheduled date passes, and only then', () => {
  const constraints = [{ contextName: 'currentTime', operator: 'DATE_AFTER', value: '2030-06-01T00:00:00Z' }];
  const at = (day) => fingerprintOf(pickFlag(withRule({ constraints }), 'Autoprovision'), new Date(day));
  expect(at('2030-05-01')).toBe(at('2030-05-31'));
  expect(at('2030-06-02')).not.toBe(at('2030-05-31'));
});

test('an operator that the client does not know is a fault, where the client would say off', () => {
  const listing = withRule({ constraints: [{ contextName: 'name', operator: 'SOUNDS_LIKE', value: 'x' }] });
  expect(() => pickFlag(listing, 'Autoprovision')).toThrow(/operator/);
});
