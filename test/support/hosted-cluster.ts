import type { HostedCluster } from '../../src/contracts/cluster.ts';

/** A cluster on AWS with nothing installed, for tests of pure decisions. */
export function hostedCluster(changes: Partial<HostedCluster> = {}): HostedCluster {
  return {
    key: 'clusters/demo',
    namespace: 'clusters',
    name: 'demo',
    uid: 'uid-1',
    ownerReference: undefined,
    labels: {},
    platform: 'hypershift',
    infraID: 'demo-x1',
    cloud: 'aws',
    region: 'eu-west-1',
    version: '4.21.0',
    controlPlaneNamespace: 'clusters-demo',
    deletedAt: undefined,
    pausedUntil: undefined,
    conflict: undefined,
    record: undefined,
    ignitionRequirement: "HyperShift's nodes boot with Ignition",
    nodeNetwork: { securityGroupID: 'sg-1', subnetIDs: [] },
    aws: {
      accountID: '111122223333',
      issuerURL: 'https://oidc.example/demo-x1',
      tags: [],
      instanceProfile: 'demo-x1-worker',
    },
    ...changes,
  };
}
