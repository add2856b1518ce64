import { expect, test } from 'vitest';
import { hostedCluster } from '../../../test/support/hosted-cluster.ts';
import { whyIgnored } from './ignored.ts';

test.each([
  ['hypershift', 'aws', 'aws.subnetIDs', 'HyperShift supplies'],
  ['hypershift', 'aws', 'aws.issuerURL', 'HyperShift supplies'],
  ['hypershift', 'aws', 'payloadStore.url', 'only for Cluster API'],
  ['hypershift', 'aws', 'azure.location', 'the aws provider'],
  ['hypershift', 'aws', 'karpenter.sidecarImage', 'the aws provider'],
  ['hypershift', 'unbounded', 'nodes.release', 'the unbounded provider'],
  ['cluster-api', 'aws', 'nodes.config', 'only for HyperShift'],
  ['cluster-api', 'azure', 'aws.roleARN', 'the azure provider'],
  ['cluster-api', 'azure', 'payloadStore.url', 'the azure provider'],
] as const)('on %s with %s, %s is ignored', (platform, provider, setting, reason) => {
  expect(whyIgnored(setting, hostedCluster({ platform }), { provider })).toContain(reason);
});

test.each([
  ['hypershift', 'aws', ['provider', 'aws.roleARN', 'aws.instanceProfile', 'nodes.release', 'karpenter.env']],
  ['cluster-api', 'aws', ['aws.subnetIDs', 'aws.region', 'clusterAPI.template', 'payloadStore.url']],
  ['cluster-api', 'azure', ['azure.location', 'clusterAPI.version', 'karpenter.sidecarImage']],
] as const)('on %s with %s, %j are in force', (platform, provider, settings) => {
  const cluster = hostedCluster({ platform });
  expect(settings.filter((setting) => whyIgnored(setting, cluster, { provider }))).toEqual([]);
});
