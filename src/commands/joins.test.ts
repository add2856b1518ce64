import { expect, test } from 'vitest';
import { approvalMessage, CLIENT_SIGNER, type Csr } from '../approval/csr.ts';
import { traceJoins, type GuestRecords } from './joins.ts';

function csr(name: string, conditions: Csr['status']['conditions'] = []): Csr {
  return {
    metadata: { name, uid: name, resourceVersion: '1', creationTimestamp: '2027-01-01T00:00:00Z' },
    spec: { signerName: CLIENT_SIGNER, request: '', usages: [], username: '', groups: [] },
    status: { conditions },
  };
}

function refusal(uid: string, reason: string, second = 0) {
  const lastTimestamp = `2027-01-01T00:00:0${second}Z`;
  return { involvedObject: { uid }, related: { name: 'one' }, reason, message: 'why', lastTimestamp };
}

function trace(claim: object, csrs: Csr[] = [], refusals: GuestRecords['refusals'] = []) {
  const launched = {
    ...{
      metadata: { name: 'one', resourceVersion: '1' },
      createdAt: 0,
      deleting: false,
      expiresAt: undefined,
    },
    ...{ className: 'default', providerID: 'aws:///a/i-1', nodeName: undefined, vCPUs: 4, annotations: {} },
  };
  return traceJoins(
    { claims: [{ ...launched, ...claim }], csrs, refusals },
    { username: 'boot', groups: [] },
  );
}

test("a claim that is not launched shows Karpenter's reason", () => {
  expect(trace({ providerID: undefined, launchProblem: 'no capacity' }).machines).toMatchObject([
    { launched: false, clientCSR: 'none', problem: 'no capacity' },
  ]);
});

test('the latest refusal of a request is the one shown', () => {
  const { machines } = trace(
    {},
    [csr('a')],
    [refusal('a', 'ForeignMachine', 2), refusal('a', 'RecordTooOld', 1)],
  );
  expect(machines).toMatchObject([{ clientCSR: 'refused', registered: false, problem: 'ForeignMachine' }]);
});

test('an approval ends earlier refusals, and a later request does not undo it', () => {
  const approved = csr('a', [{ type: 'Approved', message: approvalMessage('one') }]);
  const joins = trace(
    {},
    [approved, csr('b')],
    [refusal('a', 'RecordTooOld'), refusal('b', 'OutsideWindow')],
  );
  expect(joins.machines).toMatchObject([{ clientCSR: 'approved', problem: undefined }]);
  expect(joins.requests).toMatchObject([{ name: 'b', claim: 'one', state: 'refused' }]);
});

test('a registered machine had its client certificate, though the request is cleaned up', () => {
  expect(trace({ nodeName: 'node' }).machines).toMatchObject([{ clientCSR: 'approved', servingCSR: 'none' }]);
});

test('requests without a claim are listed', () => {
  expect(trace({}, [csr('a'), csr('b', [{ type: 'Denied', message: 'no' }])]).requests).toMatchObject([
    { name: 'a', state: 'pending', claim: undefined },
    { name: 'b', state: 'denied', message: 'no' },
  ]);
});
