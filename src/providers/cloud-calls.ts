import pMap from 'p-map';
import { asConditionError, ConditionError } from '../contracts/condition-error.ts';
import type { CloudScope } from '../contracts/provider.ts';
import { cloudCalls } from './metrics.ts';

/** Counts one cluster's calls to its cloud, and keeps why the latest one failed. */
export class CloudCalls {
  #failure: ConditionError | undefined;
  readonly #scope: CloudScope;
  readonly #explain: (action: string, error: unknown) => string;

  /** `explain` must leave out what differs from call to call, which would rewrite the status each time. */
  constructor(scope: CloudScope, explain: (action: string, error: unknown) => string) {
    this.#scope = scope;
    this.#explain = explain;
  }

  get failure(): ConditionError | undefined {
    return this.#failure;
  }

  /** Makes a call whose success shows that the cloud can be used, and so clears `failure`. */
  async make<T>(action: string, work: () => Promise<T>): Promise<T> {
    const result = await this.prepare(action, work);
    this.#failure = undefined;
    return result;
  }

  /** Makes a call that only leads up to another, such as signing in. It can set `failure`, but does not clear it. */
  async prepare<T>(action: string, work: () => Promise<T>): Promise<T> {
    try {
      return await this.makeIndependent(action, work);
    } catch (error) {
      this.#failure = asConditionError(error);
      throw this.#failure;
    }
  }

  /** Makes a call that says nothing about the others, such as a clean-up. It neither sets nor clears `failure`. */
  async makeIndependent<T>(action: string, work: () => Promise<T>): Promise<T> {
    try {
      const result = await work();
      cloudCalls.inc({ action, result: 'ok' });
      return result;
    } catch (error) {
      cloudCalls.inc({ action, result: 'error' });
      throw new ConditionError('CloudCallFailed', this.#explain(action, error), { retry: true });
    }
  }

  /** Wraps calls made outside a reconcile, and queues one if they set or clear `failure`. */
  async announcing<T>(work: () => Promise<T>): Promise<T> {
    const wasFailing = this.#failure !== undefined;
    try {
      return await work();
    } finally {
      if (wasFailing !== (this.#failure !== undefined)) this.#scope.onHealth();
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
