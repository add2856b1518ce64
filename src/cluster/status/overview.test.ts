import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { timestamp } from '../../util/text.ts';
import { guestDetails } from './guest-status.ts';
import { overviewOf, USUAL_JOIN_MS } from './overview.ts';

const NOW = Date.UTC(2027, 0, 1);
const overdue = { createdAt: NOW - USUAL_JOIN_MS };
const unlaunched = { providerID: undefined };

function claim(fields = {}, name = 'one') {
  const launched = { providerID: 'aws:///a/i-1', className: 'default', poolName: 'pool' };
  return { metadata: { name }, createdAt: NOW, ...launched, ...fields };
}

const overview = (facts) =>
  overviewOf({ claims: [], nodePools: [], nodeClasses: [], requests: new Map(), now: NOW, ...facts });
const request = (state, fields = {}) => ({ requests: new Map([['one', { state, ...fields }]]) });
const closed = (reason, fields = {}) => ({
  nodeClasses: [{ name: 'default', launchesAllowed: false, reason, message: 'why', ...fields }],
});

test.each([
  [unlaunched, {}, 'Created', 'not launched it yet'],
  [{ ...unlaunched, ...overdue }, {}, 'Created', 'Check that Karpenter is running'],
  [{ ...unlaunched, launchProblem: 'no capacity' }, {}, 'Created', 'no capacity'],
  [unlaunched, closed('UnknownRelease'), 'Created', '(UnknownRelease). why'],
  [{}, {}, 'Launched', 'still booting'],
  [overdue, {}, 'Launched', 'security groups'],
  [overdue, closed('LaunchesFailing'), 'Launched', 'security groups'],
  [overdue, closed('TokenExpired', { tokenExpiresAt: timestamp(NOW) }), 'Launched', 'has expired'],
  [{}, { isOperatorAbsent: true }, 'Launched', 'No operator is running'],
  [{ deleting: true }, {}, 'Launched', 'being deleted'],
  [{ ...overdue, deleting: true, hasTimedOut: true }, {}, 'Launched', 'security groups'],
  [overdue, request('pending'), 'CertificateRequested', 'ApprovalReady'],
  [
    {},
    request('refused', { reason: 'NoMachine', message: 'why' }),
    'CertificateRequested',
    '(NoMachine). why',
  ],
  [{}, request('approved'), 'CertificateApproved', 'about to register'],
  [overdue, { ...request('approved'), isOperatorAbsent: true }, 'CertificateApproved', "kubelet's log"],
])('a claim with %j and %j is at stage %s: %s', (fields, facts, stage, cause) => {
  expect(overview({ claims: [claim(fields)], ...facts }).unjoinedMachines).toMatchObject([
    { stage, likelyCause: expect.stringContaining(cause) },
  ]);
});

test('a NodePool counts its own claims, and only a node can be drifted', () => {
  const claims = [
    claim({ nodeName: 'a', isDrifted: true }),
    claim({ isDrifted: true }),
    claim({ nodeName: 'b', isDrifted: true, poolName: 'gone' }),
  ];
  const nodePools = [{ metadata: { name: 'pool' }, className: 'default', isReady: true }];
  expect(overview({ claims, nodePools })).toMatchObject({
    nodePools: [{ name: 'pool', ready: true, nodes: 1, unjoined: 1, drifted: 1 }],
    driftedNodes: 2,
  });
});

test('the ConfigMap does not change while a machine waits', () => {
  const at = (now) => guestDetails(overview({ claims: [claim(overdue)], now }), [], 1);
  expect(at(NOW + 3600_000)).toEqual(at(NOW));
});

test('the ConfigMap stays small, with the oldest machines and the closed classes first', () => {
  const long = '€'.repeat(1000);
  const many = (make) => Array.from({ length: 5000 }, (_, index) => make(`n${index}`, index));
  const claims = many((name, index) =>
    claim({ ...unlaunched, launchProblem: long, createdAt: NOW - index }, name),
  );
  const nodePools = many((name) => ({ metadata: { name }, className: 'default', isReady: true }));
  const nodeClasses = many((name, index) => ({
    name,
    launchesAllowed: index < 4999,
    reason: 'A',
    message: long,
  }));
  const data = guestDetails(overview({ claims, nodePools }), nodeClasses, 1);
  expect(Buffer.byteLength(Object.values(data).join(''))).toBeLessThan(300 * 1024);
  expect(parse(data.nodeClasses)[0]).toMatchObject({ name: 'n4999', message: long });
  const machines = parse(data.unjoinedMachines);
  expect(machines[0].claim).toBe('n4999');
  expect(data.unjoinedMachines).toContain(`# and ${5000 - machines.length} more`);
});
