import { expect, test } from 'vitest';
import { Allocation } from './allocation.ts';

const consumerRef = { apiGroup: 'karpenter.sh', kind: 'NodeClaim', uid: '1' };
const holds = (type) => ({ conditions: [{ type, status: 'True' }] });

test.each([
  [{}, { owned: true, state: 'live', nodeNames: [] }],
  [{ status: { nodeRef: { name: 'a' } } }, { nodeNames: ['a'], dnsNames: ['a'], addresses: [] }],
  [{ status: { nodeRef: { name: 'a'.repeat(254) } } }, { owned: true, nodeNames: [] }],
  [{ metadata: { name: 'nodeclaim-2' } }, { owned: false }],
  [{ spec: { consumerRef: { ...consumerRef, name: 'c' } } }, { owned: true, claimName: 'c' }],
  [{ spec: { consumerRef: { ...consumerRef, kind: 'Machine' } } }, { owned: false }],
  [{ metadata: { deletionTimestamp: '2026-01-02T00:00:00Z' } }, { state: 'stopped' }],
  [{ status: holds('Fenced') }, { state: 'stopped' }],
  [{ status: { failureReason: 'ProviderFailed' } }, { state: 'stopped' }],
  [{ spec: { lifecycle: 'Released' }, status: holds('Fenced') }, { state: 'ending' }],
  [{ spec: { lifecycle: 'Released' }, status: holds('Released') }, { state: 'ended' }],
])('an allocation with %j is a machine with %j', ({ metadata, spec, status }, machine) => {
  const usual = {
    name: 'nodeclaim-1',
    uid: 'u',
    resourceVersion: '1',
    creationTimestamp: '2026-01-01T00:00:00Z',
  };
  const allocation = { metadata: { ...usual, ...metadata }, spec: { consumerRef, ...spec }, status };
  expect(Allocation.parse(allocation).machine).toMatchObject(machine);
});
