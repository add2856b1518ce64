import { expect, test } from 'vitest';
import { claim } from '../../../test/support/claim.ts';
import { ANNOTATIONS } from '../../api/names.ts';
import { decideExpiry, isAtRisk } from './expiry.ts';

const HOUR = 3600_000;
const now = 1000 * HOUR;
const deferred = { annotations: { [ANNOTATIONS.expiryDeferred]: 'true' } };
const node = (name, fields = {}) => claim(name, { nodeName: name, expiresAt: now, ...fields });
const open = { canReplace: true };
const closed = { canReplace: false };

function decide(claims, gate, lost = []) {
  const atRisk = new Set(claims.filter((each) => isAtRisk(each, gate, now)));
  const isLost = ({ metadata }) => lost.includes(metadata.name);
  const { defer, release } = decideExpiry({ claims, atRisk, isLost, now });
  const names = (list) => list.map(({ metadata }) => metadata.name);
  return { defer: names(defer), release: names(release) };
}

test.each([
  ['expires within the hour, in a closed class', { expiresAt: now + HOUR }, closed, true],
  ['expires tomorrow, in a closed class', { expiresAt: now + 24 * HOUR }, closed, false],
  ['never expires', { expiresAt: undefined }, closed, false],
  ['has not joined', { nodeName: undefined }, closed, false],
  ['is of a class that is gone', {}, undefined, true],
  ['is of an open class', {}, open, false],
  ['expires after its class closes', { expiresAt: now + HOUR }, { ...open, until: now + HOUR / 2 }, true],
  ['is empty', { disruption: { reason: 'Empty', since: now } }, closed, false],
])('a node that %s', (_what, fields, gate, isDeferred) => {
  expect(decide([node('a', fields)], gate).defer).toEqual(isDeferred ? ['a'] : []);
});

test('a lost machine is let go although its class is closed', () => {
  expect(decide([node('a', deferred), node('b', deferred), node('c')], closed, ['a', 'c'])).toEqual({
    defer: [],
    release: ['a'],
  });
});

test('a node that Karpenter replaces from another class is let go once the replacement has joined', () => {
  const drifted = (since) => node('a', { ...deferred, disruption: { reason: 'Drifted', since } });
  expect(decide([drifted(now)], closed).release).toEqual([]);
  expect(decide([drifted(now - HOUR), claim('replacement')], closed).release).toEqual([]);
  expect(decide([drifted(now - HOUR)], closed).release).toEqual(['a']);
});

test('when the class reopens, expired nodes go a tenth at a time, oldest first', () => {
  const expired = Array.from({ length: 18 }, (_, age) => node(`n${age}`, { ...deferred, createdAt: -age }));
  const young = node('young', { ...deferred, expiresAt: now + 1 });
  expect(decide([...expired, young], open).release).toEqual(['young', 'n17', 'n16']);
  expect(decide([...expired, node('released')], open).release).toEqual(['n17']);
  expect(decide([...expired, node('going', { deleting: true }), claim('coming')], open).release).toEqual([]);
});
