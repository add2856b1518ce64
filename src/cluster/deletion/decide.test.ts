import { expect, test } from 'vitest';
import { ConditionError } from '../../contracts/condition-error.ts';
import { decideDeletion } from './decide.ts';

const MINUTE = 60_000;
const TIMEOUT = 15 * MINUTE;
const machine = (id, state = 'live') => ({ id, state });
const joined = { nodeName: 'node', providerID: 'i-1', createdAt: -MINUTE, deleting: false };
const launching = { providerID: 'i-2', createdAt: 0, deleting: false };
const refusal = new ConditionError('CloudCallFailed', 'access denied');
const usual = {
  now: 1000,
  deletedAt: 0,
  timeoutMs: TIMEOUT,
  machines: [machine('i-1')],
  claims: [joined],
  karpenter: 'running',
  machineID: (providerID) => providerID,
};
const empty = { machines: [], claims: [], karpenter: 'stopped' };
const overdue = { now: TIMEOUT };
const exhausted = { now: 2 * TIMEOUT, terminatingSince: TIMEOUT };

test.each([
  ['Karpenter gets the first try', {}, { action: 'drain', claims: [joined], until: TIMEOUT }],
  ['a claim whose machine does not show yet is kept', { claims: [joined, launching] }, { claims: [joined] }],
  ['but not for more than a minute', { claims: [launching], now: MINUTE }, { claims: [launching] }],
  ['a cloud that fails does not stop Karpenter', { machines: refusal }, { action: 'drain' }],
  ['a dead guest is given time to return', { claims: undefined }, { action: 'drain', claims: [] }],
  [
    'machines count although this record started no Karpenter',
    { karpenter: 'never started', claims: undefined },
    { action: 'drain' },
  ],
  [
    'without a Karpenter to wait for, they are ended at once',
    { karpenter: 'removed' },
    { action: 'terminate' },
  ],
  [
    'past the timeout the operator ends them',
    overdue,
    { action: 'terminate', machines: [machine('i-1')], isLastAttempt: false },
  ],
  [
    'and leaves out those that are ending',
    { ...overdue, machines: [machine('i-1', 'ending')] },
    { machines: [] },
  ],
  [
    'an outage of the operator does not use up its own timeout',
    { now: 9 * TIMEOUT },
    { isLastAttempt: false },
  ],
  [
    'a machine that stays live does not hold the cluster for ever',
    exhausted,
    { action: 'terminate', isLastAttempt: true },
  ],
  [
    'nor does a cloud that cannot be asked',
    { ...exhausted, machines: refusal },
    { action: 'give up', cause: 'access denied' },
  ],
  [
    'tags that another cluster shares end nothing',
    { ...overdue, sharedTags: 'a copy' },
    { action: 'give up' },
  ],
  [
    'a broken role and no trace of a launch',
    { machines: refusal, claims: [], karpenter: 'never started', now: MINUTE, emptySince: 0 },
    { action: 'finish' },
  ],
  [
    'but one failed call is not a broken role',
    { machines: refusal, claims: [], karpenter: 'never started', now: TIMEOUT },
    { action: 'confirm' },
  ],
  [
    'a broken role and an unknown guest',
    { machines: refusal, claims: undefined, karpenter: 'never started' },
    { action: 'drain' },
  ],
  [
    'a broken role and a Karpenter that has run',
    { machines: refusal, claims: [], karpenter: 'stopped' },
    { action: 'drain' },
  ],
  ['an empty list waits for Karpenter to stop', { ...empty, karpenter: 'running' }, { action: 'wait' }],
  ['but not past the timeout', { ...empty, ...overdue, karpenter: 'running' }, { action: 'confirm' }],
  ['an empty list waits for a launch to show', { ...empty, claims: [launching] }, { action: 'wait' }],
  ['and for a minute if the claims are unknown', { ...empty, claims: undefined }, { action: 'wait' }],
  [
    'a guest that keeps adding claims holds nothing',
    { ...empty, now: TIMEOUT + MINUTE, claims: [{ ...launching, createdAt: TIMEOUT + MINUTE }] },
    { action: 'confirm' },
  ],
  ['one empty list is not enough', empty, { action: 'confirm' }],
  ['nor are a few seconds of them', { ...empty, now: 9000, emptySince: 1000 }, { action: 'confirm' }],
  ['a list that stays empty is', { ...empty, now: 11_000, emptySince: 1000 }, { action: 'finish' }],
])('%s', (_title, facts, step) => {
  expect(decideDeletion({ ...usual, ...facts })).toMatchObject(step);
});
