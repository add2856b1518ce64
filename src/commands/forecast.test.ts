import { expect, test } from 'vitest';
import { hostedCluster } from '../../test/support/hosted-cluster.ts';
import type { AutoprovisionerStatus } from '../api/autoprovisioner.ts';
import type { PolicySpec } from '../api/policy.ts';
import type { ClusterRecord } from '../api/record.ts';
import { policyLayers } from '../gates/layers.ts';
import { Registry } from '../gates/registry.ts';
import { resolve } from '../gates/resolve.ts';
import { replacedNodes } from '../platforms/hypershift/releases.ts';
import { forecast } from './forecast.ts';

const registry = Registry.load();
const aws = { roleARN: 'arn:aws:iam::111122223333:role/karpenter' };
const ON = { featureGates: { Autoprovision: true }, aws };
const OFF = { featureGates: { Autoprovision: false }, aws };
const DRAIN = { ...OFF, whenDisabled: 'Drain' } as const;
const RECORD: ClusterRecord = {
  format: 1,
  provider: 'aws',
  gate: { enabled: true, source: 'policy/main' },
  overruled: [],
  settings: { aws },
  karpenter: { image: 'karpenter', crds: 'crds' },
};
const ACTIVE: AutoprovisionerStatus = { phase: 'Active', nodeClaims: 3, nodeVersion: '4.21.0' };

function change(from: PolicySpec, to: PolicySpec, record: ClusterRecord | null = RECORD, status = ACTIVE) {
  const cluster = hostedCluster({ record: record ?? undefined });
  const resolution = (spec: PolicySpec) => {
    const policies = policyLayers([{ metadata: { name: 'main' }, spec }], registry, () => undefined);
    return resolve({
      cluster,
      builtIn: false,
      operator: {},
      policies,
      override: undefined,
      lastGate: record?.gate,
    });
  };
  return forecast({
    now: 0,
    platform: { replacedNodes },
    cluster,
    status,
    before: resolution(from),
    after: resolution(to),
  });
}

const replaced = (exceptPinned: boolean) => ({ effect: 'replaced', exceptPinned });

test.each<[string, PolicySpec, string, object | undefined]>([
  ['switching off', OFF, 'Paused', undefined],
  ['switching off with Drain', DRAIN, 'Draining', { effect: 'drained', exceptPinned: false }],
  ['dropping the opinion, with Drain', { aws, whenDisabled: 'Drain' }, 'Paused', undefined],
  ['suspending, with Drain', { ...DRAIN, suspend: true }, 'Paused', undefined],
  ['another release', { ...ON, nodes: { release: '4.20.0' } }, 'Active', replaced(true)],
  ['pinning the current release', { ...ON, nodes: { release: '4.21.0' } }, 'Active', undefined],
  ['machine config', { ...ON, nodes: { config: [{ name: 'chrony' }] } }, 'Active', replaced(false)],
  ['an empty list of config', { ...ON, nodes: { config: [] } }, 'Active', undefined],
  ['an instance profile', { ...ON, aws: { ...aws, instanceProfile: 'other' } }, 'Active', undefined],
  ['a release while suspended', { ...ON, suspend: true, nodes: { release: '4.20.0' } }, 'Paused', undefined],
])('%s on a running cluster', (_what, spec, phase, nodes) => {
  const result = change(ON, spec);
  expect({ phase: result?.phase, nodes: result?.nodes }).toEqual({
    phase: { from: 'Active', to: phase },
    nodes,
  });
});

test('the same sources change nothing', () => {
  expect(change(ON, ON)).toBeUndefined();
});

test('a false that the record lists as overruled drains nothing', () => {
  const result = change(ON, DRAIN, { ...RECORD, overruled: ['policy/main'] });
  expect(result).toMatchObject({ phase: { to: 'Paused' }, nodes: undefined });
});

test('a cluster without claims is disabled', () => {
  const result = change(ON, DRAIN, RECORD, { ...ACTIVE, nodeClaims: 0 });
  expect(result).toMatchObject({ phase: { to: 'Disabled' }, nodes: undefined });
});

test('resuming replaces nodes for a release that changed during the pause', () => {
  const moved = { ...ON, nodes: { release: '4.20.0' } };
  const result = change({ ...moved, suspend: true }, moved, RECORD, { ...ACTIVE, phase: 'Paused' });
  expect(result).toMatchObject({ phase: { from: 'Paused', to: 'Active' }, nodes: replaced(true) });
});

test('switching on shows settings with their variables filled in, or what is missing', () => {
  const roleARN = 'arn:aws:iam::${accountID}:role/${name}';
  expect(change({}, { ...ON, aws: { roleARN } }, null, { phase: 'Disabled' })).toMatchObject({
    phase: { from: 'Disabled', to: 'Active' },
    settings: [{ setting: 'aws.roleARN', to: 'arn:aws:iam::111122223333:role/demo', source: 'policy/main' }],
  });
  expect(change({}, { ...ON, aws: {} }, null, { phase: 'Disabled' })).toMatchObject({
    phase: { to: 'Pending' },
    notes: [expect.stringContaining('RoleMissing')],
  });
});

test('a role in another account is refused, with the settings beside it', () => {
  const spec = { ...ON, aws: { roleARN: 'arn:aws:iam::999999999999:role/k' }, nodes: { release: '4.20.0' } };
  expect(change(ON, spec)).toMatchObject({
    settings: [],
    nodes: undefined,
    notes: [expect.stringContaining('AccountChangeRefused')],
  });
});

test('a setting that the platform ignores is not shown as a change', () => {
  expect(change(ON, { ...ON, aws: { ...aws, subnetIDs: ['subnet-1'] } })).toMatchObject({
    settings: [],
    notes: ['aws.subnetIDs is ignored: HyperShift supplies this itself.'],
  });
});
