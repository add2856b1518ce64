// A node is named after its machine's host name, which ends in the domain of the VPC's DHCP options.
// EC2's record of the instance always shows the region's default domain, so the real one is looked up here.
import * as z from 'zod';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { CloudScope } from '../../contracts/provider.ts';
import { messageOf } from '../../util/errors.ts';
import type { Send } from './leftovers.ts';

/** An admin can give a VPC other options at any time. */
const REUSE_MS = 60_000;
/** The id that EC2 shows for a VPC without DHCP options. */
const NO_OPTIONS = 'default';

const Vpc = z.object({ DhcpOptionsId: z.string() });
const DhcpOptions = z.object({
  DhcpConfigurations: z
    .array(z.object({ Key: z.string(), Values: z.array(z.object({ Value: z.string() })).default([]) }))
    .default([]),
});

interface Lookup {
  /** Empty if the VPC gives its machines none. Undefined if it has never been read. */
  domain: string | undefined;
  failure?: string;
}

type MakeCall = <T>(action: string, send: Send<T>) => Promise<T>;

/** The DHCP domain of each VPC that one cluster's machines run in. */
export class DhcpDomains {
  readonly #scope: CloudScope;
  readonly #call: MakeCall;
  readonly #lookups = new Map<string, { result: Promise<Lookup>; at: number }>();

  constructor(scope: CloudScope, call: MakeCall) {
    this.#scope = scope;
    this.#call = call;
  }

  /** Never fails: nodes with the default domain must join even if the role may not read the options. */
  async domainOf(vpc: string): Promise<string | undefined> {
    return (await this.#current(vpc)).domain;
  }

  /** Why a domain could not be read. Only a lookup that has failed is made again for this. */
  async problem(): Promise<ConditionError | undefined> {
    for (const [vpc, { result }] of this.#lookups) {
      if ((await result).failure === undefined) continue;
      const { failure } = await this.#current(vpc);
      if (failure === undefined) continue;
      const message =
        `if ${vpc} has a DHCP domain of its own, no node can join there. ` +
        `Reading it needs ec2:DescribeVpcs and ec2:DescribeDhcpOptions: ${failure}`;
      return new ConditionError('DhcpDomainUnknown', message);
    }
    return undefined;
  }

  #current(vpc: string): Promise<Lookup> {
    const now = this.#scope.clock.now();
    const latest = this.#lookups.get(vpc);
    if (latest && now - latest.at < REUSE_MS) return latest.result;
    const result = this.#lookUp(vpc, latest?.result);
    this.#lookups.set(vpc, { result, at: now });
    return result;
  }

  async #lookUp(vpc: string, earlier: Promise<Lookup> | undefined): Promise<Lookup> {
    const previous = await earlier;
    const lookup = await this.#read(vpc).then(
      (domain): Lookup => ({ domain }),
      (error: unknown): Lookup => ({ domain: previous?.domain, failure: messageOf(error) }),
    );
    if (lookup.failure !== previous?.failure) this.#scope.onHealth();
    return lookup;
  }

  async #read(vpc: string): Promise<string> {
    const { DhcpOptionsId: id } = await this.#call('ec2:DescribeVpcs', async (aws, call) =>
      Vpc.parse(await aws.describeVpc(call, vpc)),
    );
    if (id === NO_OPTIONS) return '';
    const { DhcpConfigurations } = await this.#call('ec2:DescribeDhcpOptions', async (aws, call) =>
      DhcpOptions.parse(await aws.describeDhcpOptions(call, id)),
    );
    const names = DhcpConfigurations.find(({ Key }) => Key === 'domain-name')?.Values[0]?.Value ?? '';
    // A node takes the first of several names, without a final dot, and its kubelet turns that to lower case.
    const [first = ''] = names.trim().split(/\s+/);
    return first.replace(/\.$/, '').toLowerCase();
  }
}
