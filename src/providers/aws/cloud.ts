import pMap from 'p-map';
import type { Settings } from '../../api/settings.ts';
import type { InstanceTypes } from '../../contracts/capacity.ts';
import type { Cloud, Machine, MachineTags, TagOutcome } from '../../contracts/cloud.ts';
import type { ConditionError } from '../../contracts/condition-error.ts';
import type { CloudScope } from '../../contracts/provider.ts';
import { NODE_POOL_LABEL } from '../../karpenter/claims.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { messageOf } from '../../util/errors.ts';
import { redactErrors } from '../../util/redact.ts';
import { BaseCloud, forEachDespiteErrors } from '../base-cloud.ts';
import { InstanceTypeCatalog } from '../instance-types.ts';
import { DhcpDomains } from './dhcp.ts';
import { checkMachine, largestVolumes, toInstanceType } from './equipment.ts';
import { InstanceTags } from './instance-tags.ts';
import { Leftovers, type Send } from './leftovers.ts';
import { clusterTag, instanceID, toMachine, vpcOf, withDhcpDomain } from './machine.ts';
import type { AwsSdk, Call, Session } from './sdk.ts';

export interface Ec2Target {
  region: string;
  infraID: string;
  roleARN: string;
  /** In an isolated VPC, the role may lack the right to list instance profiles. */
  isolatedVPC?: boolean | undefined;
}

interface Found {
  machine: Machine;
  described: unknown;
}

const DESCRIBE = 'ec2:DescribeInstances';
const TERMINATE = 'ec2:TerminateInstances';
const MAX_FILTER_VALUES = 200;
const CONCURRENT_CALLS = 4;
const RENEW_SESSION_BEFORE_MS = 5 * 60_000;
/** EC2 gives an account 100 reads in a region, and then 20 a second. The approver keeps a budget of its own. */
export const LIST_RATE = { burst: 20, perSecond: 1 };
/** One instance can cause these errors, and EC2 then terminates none of its batch, or none in its zone. */
const INSTANCE_ERRORS = ['OperationNotPermitted', 'InvalidInstanceID.NotFound', 'UnauthorizedOperation'];
/** A read gets these once its session has expired or been revoked. */
const SESSION_ERRORS = ['AuthFailure', 'ExpiredToken', 'RequestExpired', 'UnauthorizedOperation'];
/** Matches what differs in each refusal: EC2's encoded reason, and the time at which STS saw an expired token. */
const VARYING = /\s?Encoded authorization failure message.*|: current date\/time.*/s;

/** Loads the AWS SDK on first use, since it is large. The provider gives the same one to every cluster. */
export class SharedSdk {
  readonly instanceTypes = new InstanceTypeCatalog();
  #loading: Promise<AwsSdk> | undefined;

  load(): Promise<AwsSdk> {
    return (this.#loading ??= import('./sdk.ts').then((sdk) => new sdk.AwsSdk()));
  }
}

/** Reads and terminates one cluster's EC2 instances, using that cluster's IAM role. */
export class Ec2Cloud extends BaseCloud implements Cloud {
  readonly machineID = instanceID;
  readonly idsPerCall = MAX_FILTER_VALUES;
  readonly #target: Ec2Target;
  readonly #leftovers: Leftovers;
  readonly #domains: DhcpDomains;
  readonly #tags: InstanceTags;
  readonly #sdk: SharedSdk;
  #session: Session | undefined;
  #assuming: Promise<Session> | undefined;

  constructor(target: Ec2Target, scope: CloudScope, sdk: SharedSdk) {
    super(scope, LIST_RATE);
    this.#target = target;
    this.#sdk = sdk;
    const independently = <T>(action: string, send: Send<T>): Promise<T> =>
      this.#callIndependently(action, send);
    this.#leftovers = new Leftovers(target, independently);
    this.#domains = new DhcpDomains(scope, independently);
    this.#tags = new InstanceTags(target.infraID, independently, scope.clock);
  }

  async probe(): Promise<void> {
    await this.#find({ 'instance-id': ['i-00000000000000000'] });
  }

  /** Uses a filter, because one unknown id in InstanceIds fails the whole call. */
  async describe(ids: string[]): Promise<Machine[]> {
    const find = (batch: string[]): Promise<Found[]> => this.#find({ 'instance-id': batch });
    const batches = await this.announcing(() =>
      pMap(batchesOf(ids), find, { concurrency: CONCURRENT_CALLS }),
    );
    return Promise.all(batches.flat().map((found) => this.#named(found)));
  }

  namingProblem(): Promise<ConditionError | undefined> {
    return this.#domains.problem();
  }

  async listOwned(checkAgainst?: Settings): Promise<Machine[]> {
    await this.listBudget.take(this.scope.signal);
    const ours = { [`tag:${clusterTag(this.#target.infraID)}`]: ['owned'], 'tag-key': [NODE_POOL_LABEL] };
    const states = ['pending', 'running', 'stopping', 'stopped', 'shutting-down'];
    const listed = await this.#find({ ...ours, 'instance-state-name': states });
    const found = listed.filter(({ machine }) => machine.owned && machine.state !== 'ended');
    const allow = checkAgainst?.aws?.allow;
    if (!allow) return found.map(({ machine }) => machine);

    // Only the volumes that a machine was launched with have Karpenter's tag. Those of its pods do not.
    const listVolumes: Send<unknown[]> = (aws, call) => aws.describeVolumes(call, ours);
    const needsVolumes = allow.maxVolumeSize !== undefined;
    const volumes = largestVolumes(
      needsVolumes ? await this.#callIndependently('ec2:DescribeVolumes', listVolumes) : [],
    );
    return found.map(({ machine, described }) =>
      checkMachine(machine, described, allow, volumes.get(machine.id)),
    );
  }

  instanceTypes(names: string[], all: boolean): Promise<InstanceTypes> {
    const wanted = { names, all, now: this.scope.clock.now() };
    return this.#sdk.instanceTypes.get(this.#target.region, wanted, (asked) =>
      this.#callIndependently('ec2:DescribeInstanceTypes', async (aws, call) =>
        (await aws.describeInstanceTypes(call, asked)).map(toInstanceType),
      ),
    );
  }

  async terminate(machines: Machine[]): Promise<void> {
    const ids = machines.filter(({ owned }) => owned).map(({ id }) => id);
    await forEachDespiteErrors(batchesOf(ids), (batch) => this.#terminateBatch(batch));
  }

  removeLeftovers(): Promise<void> {
    return this.#leftovers.remove();
  }

  keepTags(byClass: MachineTags): Promise<TagOutcome> {
    return this.#tags.keep(byClass);
  }

  useGuest(client: KubeClient | undefined): void {
    this.#leftovers.useGuest(client);
  }

  /** Halves a batch until the instances that EC2 refuses stand alone. Throttling only gets worse with more calls. */
  async #terminateBatch(ids: string[]): Promise<void> {
    let code = '';
    try {
      await this.#call(TERMINATE, (aws, call) =>
        aws.terminateInstances(call, ids).catch((error: unknown) => {
          code = codeOf(error);
          throw error;
        }),
      );
    } catch (failure) {
      if (ids.length === 1 || !INSTANCE_ERRORS.includes(code)) throw failure;
      const halves = batchesOf(ids, Math.ceil(ids.length / 2));
      await forEachDespiteErrors(halves, (half) => this.#terminateBatch(half));
    }
  }

  /** A guest's admin can name any machine in a NodeClaim, so only the VPCs of the cluster's own are looked up. */
  async #named({ machine, described }: Found): Promise<Machine> {
    const vpc = vpcOf(described);
    return machine.owned && vpc ? withDhcpDomain(machine, await this.#domains.domainOf(vpc)) : machine;
  }

  #find(filters: Record<string, string[]>): Promise<Found[]> {
    return this.#call(DESCRIBE, async (aws, call) => {
      const instances = await aws.describeInstances(call, filters);
      for (const instance of instances) this.#leftovers.noteInstance(instance);
      return instances.map((instance) => ({
        machine: toMachine(instance, this.#target.infraID),
        described: instance,
      }));
    });
  }

  async #call<T>(action: string, send: Send<T>): Promise<T> {
    return this.makeCall(action, await this.#signedIn(send));
  }

  async #callIndependently<T>(action: string, send: Send<T>): Promise<T> {
    return this.makeIndependentCall(action, await this.#signedIn(send));
  }

  /** Resolves to a function that makes the call with a current session. */
  async #signedIn<T>(send: Send<T>): Promise<() => Promise<T>> {
    const aws = await this.#sdk.load();
    const call = { region: this.#target.region, signal: this.scope.signal };
    const session = await this.#currentSession(aws, call);
    return () =>
      redactErrors(
        () => [session.sessionToken, session.secretAccessKey],
        send(aws, { ...call, credentials: session }),
      );
  }

  async #currentSession(aws: AwsSdk, call: Call): Promise<Session> {
    if (
      this.#session &&
      this.#session.expiration.getTime() - this.scope.clock.now() > RENEW_SESSION_BEFORE_MS
    )
      return this.#session;
    this.#assuming ??= this.prepareCall('sts:AssumeRoleWithWebIdentity', () => {
      const token = this.scope.token();
      if (!token) throw new Error('no web identity token has been issued');
      return redactErrors(() => [token], aws.assumeRole(call, this.#target.roleARN, token));
    }).finally(() => (this.#assuming = undefined));
    this.#session = await this.#assuming;
    return this.#session;
  }

  protected explain(action: string, error: unknown): string {
    const code = codeOf(error);
    if (action === DESCRIBE && SESSION_ERRORS.includes(code)) this.#session = undefined;
    const cause = messageOf(error).replace(VARYING, '');
    return `${action} as ${this.#target.roleARN} failed: ${code && `${code}: `}${cause}`;
  }
}

function codeOf(error: unknown): string {
  return error instanceof Error && error.name !== 'Error' ? error.name : '';
}

function batchesOf(ids: string[], size = MAX_FILTER_VALUES): string[][] {
  const batches: string[][] = [];
  for (let start = 0; start < ids.length; start += size) {
    batches.push(ids.slice(start, start + size));
  }
  return batches;
}
