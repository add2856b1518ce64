import pMap from 'p-map';
import type { Cloud, Machine } from '../../contracts/cloud.ts';
import type { CloudScope } from '../../contracts/provider.ts';
import { messageOf } from '../../kube/errors.ts';
import { CloudCalls, forEachDespiteErrors } from '../cloud-calls.ts';
import { NODE_POOL_LABEL } from '../karpenter/claims.ts';
import { clusterTag, instanceID, toMachine } from './machine.ts';
import type * as sdk from './sdk.ts';

export interface Ec2Target {
  region: string;
  infraID: string;
  roleARN: string;
}

const TERMINATE = 'ec2:TerminateInstances';
const MAX_FILTER_VALUES = 200;
const CONCURRENT_CALLS = 4;
const RENEW_SESSION_BEFORE_MS = 5 * 60_000;

/** One cluster's instances, seen through its own role. */
export class Ec2Cloud implements Cloud {
  readonly machineID = instanceID;
  readonly idsPerCall = MAX_FILTER_VALUES;
  readonly #target: Ec2Target;
  readonly #scope: CloudScope;
  readonly #calls: CloudCalls;
  #session: sdk.Session | undefined;
  #assuming: Promise<sdk.Session> | undefined;

  constructor(target: Ec2Target, scope: CloudScope) {
    this.#target = target;
    this.#scope = scope;
    this.#calls = new CloudCalls(scope, (action, error) => this.#failed(action, error));
  }

  get failure(): Error | undefined {
    return this.#calls.failure;
  }

  async probe(): Promise<void> {
    await this.#find({ 'instance-id': ['i-00000000000000000'] });
  }

  /** By filter, because one unknown id in InstanceIds fails the whole call. */
  async describe(ids: string[]): Promise<Machine[]> {
    const find = (batch: string[]): Promise<Machine[]> => this.#find({ 'instance-id': batch });
    const batches = await this.#calls.announcing(() =>
      pMap(batchesOf(ids), find, { concurrency: CONCURRENT_CALLS }),
    );
    return batches.flat();
  }

  async listOwned(): Promise<Machine[]> {
    const machines = await this.#find({
      [`tag:${clusterTag(this.#target.infraID)}`]: ['owned'],
      'tag-key': [NODE_POOL_LABEL],
      'instance-state-name': ['pending', 'running', 'stopping', 'stopped', 'shutting-down'],
    });
    return machines.filter(({ owned, state }) => owned && state !== 'ended');
  }

  async terminate(machines: Machine[]): Promise<void> {
    const ids = machines.filter(({ owned }) => owned).map(({ id }) => id);
    const terminate = (batch: string[]): Promise<void> =>
      this.#call(TERMINATE, (aws, call, session) => aws.terminateInstances(call, session, batch));
    try {
      await forEachDespiteErrors(batchesOf(ids), terminate);
    } catch {
      // One protected instance fails its whole batch.
      await forEachDespiteErrors(ids, (id) => terminate([id]));
    }
  }

  #find(filters: Record<string, string[]>): Promise<Machine[]> {
    return this.#call('ec2:DescribeInstances', async (aws, call, session) => {
      const instances = await aws.describeInstances(call, session, filters);
      return instances.map((instance) => toMachine(instance, this.#target.infraID));
    });
  }

  async #call<T>(
    action: string,
    send: (aws: typeof sdk, call: sdk.Call, session: sdk.Session) => Promise<T>,
  ): Promise<T> {
    const aws = await import('./sdk.ts');
    const call = { region: this.#target.region, signal: this.#scope.signal };
    const session = await this.#currentSession(aws, call);
    return this.#calls.make(action, () => send(aws, call, session));
  }

  async #currentSession(aws: typeof sdk, call: sdk.Call): Promise<sdk.Session> {
    if (this.#session && this.#session.expiration.getTime() - Date.now() > RENEW_SESSION_BEFORE_MS)
      return this.#session;
    this.#assuming ??= this.#calls
      .prepare('sts:AssumeRoleWithWebIdentity', () => {
        const token = this.#scope.token();
        if (!token) throw new Error('the guest has issued no web identity token');
        return aws.assumeRole(call, this.#target.roleARN, token);
      })
      .finally(() => (this.#assuming = undefined));
    this.#session = await this.#assuming;
    return this.#session;
  }

  #failed(action: string, error: unknown): string {
    // The session may have been revoked; if so, the next read shows it.
    if (action !== TERMINATE) this.#session = undefined;
    const code = error instanceof Error && error.name !== 'Error' ? `${error.name}: ` : '';
    // AWS ends a refusal with a blob that differs each time.
    const cause = messageOf(error).replace(/\s*Encoded authorization failure message.*/s, '');
    return `${action} as ${this.#target.roleARN} failed: ${code}${cause}`;
  }
}

function batchesOf(ids: string[]): string[][] {
  const batches: string[][] = [];
  for (let start = 0; start < ids.length; start += MAX_FILTER_VALUES) {
    batches.push(ids.slice(start, start + MAX_FILTER_VALUES));
  }
  return batches;
}
