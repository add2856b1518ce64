import type { Claim } from '../../src/contracts/claim.ts';

/** A claim of the class `default` whose machine is booting. */
export function claim(name: string, fields: Partial<Claim> = {}): Claim {
  return {
    metadata: { name, resourceVersion: '1' },
    createdAt: 0,
    deleting: false,
    expiresAt: undefined,
    className: 'default',
    poolName: 'default',
    hasFinalizer: true,
    providerID: `aws:///zone/i-${name}`,
    nodeName: undefined,
    vCPUs: 4,
    isDrifted: false,
    annotations: {},
    ...fields,
  };
}
