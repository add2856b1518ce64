import pMap from 'p-map';
import { asConditionError, ConditionError } from '../contracts/condition-error.ts';
import type { CloudScope } from '../contracts/provider.ts';
import { TokenBucket, type Rate } from '../util/token-bucket.ts';
import { cloudCalls } from './metrics.ts';

/** What every `Cloud` shares: it counts one cluster's calls, and keeps why the latest one failed. */
export abstract class BaseCloud {
  protected readonly scope: CloudScope;
  /** Take from this before each call that lists all machines. */
  protected readonly listBudget: TokenBucket;
  #failure: ConditionError | undefined;

  constructor(scope: CloudScope, listRate: Rate) {
    this.scope = scope;
    this.listBudget = new TokenBucket(listRate, scope.clock);
  }

  /** The message for a failed call. Leave out what differs from call to call, which would rewrite the status. */
  protected abstract explain(action: string, error: unknown): string;

  get failure(): ConditionError | undefined {
    return this.#failure;
  }

  /** Makes a call whose success shows that the cloud can be used, and so clears `failure`. */
  protected async makeCall<T>(action: string, work: () => Promise<T>): Promise<T> {
    const result = await this.prepareCall(action, work);
    this.#failure = undefined;
    return result;
  }

  /** Makes a call that only leads up to another, such as signing in. It can set `failure`, but does not clear it. */
  protected async prepareCall<T>(action: string, work: () => Promise<T>): Promise<T> {
    try {
      return await this.makeIndependentCall(action, work);
    } catch (error) {
      this.#failure = asConditionError(error);
      throw this.#failure;
    }
  }

  /** Makes a call that says nothing about the others, such as a clean-up. It neither sets nor clears `failure`. */
  protected async makeIndependentCall<T>(action: string, work: () => Promise<T>): Promise<T> {
    try {
      const result = await work();
      cloudCalls.inc({ action, result: 'ok' });
      return result;
    } catch (error) {
      cloudCalls.inc({ action, result: 'error' });
      throw new ConditionError('CloudCallFailed', this.explain(action, error), { retry: true });
    }
  }

  /** Wraps calls made outside a reconcile, and queues one if they set or clear `failure`. */
  protected async announcing<T>(work: () => Promise<T>): Promise<T> {
    const wasFailing = this.#failure !== undefined;
    try {
      return await work();
    } finally {
      if (wasFailing !== (this.#failure !== undefined)) this.scope.onHealth();
    }
  }
}

/** Goes on with the other items when one fails, and throws the first failure at the end. */
export async function forEachDespiteErrors<T>(
  items: T[],
  work: (item: T) => Promise<unknown>,
): Promise<void> {
  await pMap(items, work, { concurrency: 4, stopOnError: false }).catch((error: unknown) => {
    throw error instanceof AggregateError ? error.errors[0] : error;
  });
}
