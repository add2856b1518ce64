import { AwsError } from './iam.ts';
import { defaultDomainOf } from './instances.ts';

/** The option `domain-name` by VPC id. Null leaves the option out. A VPC that is not listed has the default. */
export type DhcpDomains = Map<string, string | null>;

export function describeVpcs(query: Map<string, string>): object {
  const vpcId = query.get('VpcId.1') ?? '';
  if (!vpcId.startsWith('vpc-')) throw new AwsError('InvalidVpcID.NotFound', `There is no VPC '${vpcId}'`);
  return { vpcSet: { item: { vpcId, dhcpOptionsId: vpcId.replace('vpc-', 'dopt-') } } };
}

export function describeDhcpOptions(
  query: Map<string, string>,
  domains: DhcpDomains,
  region: string,
): object {
  const dhcpOptionsId = query.get('DhcpOptionsId.1') ?? '';
  const given = domains.get(dhcpOptionsId.replace('dopt-', 'vpc-'));
  const options = {
    'domain-name-servers': 'AmazonProvidedDNS',
    ...(given !== null && { 'domain-name': given ?? defaultDomainOf(region) }),
  };
  const item = Object.entries(options).map(([key, value]) => ({ key, valueSet: { item: { value } } }));
  return { dhcpOptionsSet: { item: { dhcpOptionsId, dhcpConfigurationSet: { item } } } };
}
