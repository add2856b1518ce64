import * as z from 'zod';
import type { Settings } from '../../api/settings.ts';
import { UserDataError } from '../../bootstrap/errors.ts';
import { pack, sweep, TooLarge, type Packed } from '../../bootstrap/pack.ts';
import type { PayloadStore } from '../../bootstrap/stores/store.ts';
import { readUserData } from '../../bootstrap/userdata.ts';
import type { Bootstrap, Bootstraps } from '../../contracts/bootstrap.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Delivery } from '../../contracts/provider.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { Identified } from '../../kube/objects/metadata.ts';
import { Secrets } from '../../kube/objects/resources.ts';
import { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { messageOf } from '../../util/errors.ts';
import { log } from '../../util/log.ts';
import { Base64Text } from '../../util/schemas.ts';

export interface PayloadsOptions {
  /** The cluster's key, which is also its folder in the store. */
  cluster: string;
  client: KubeClient;
  /** The operator's own. */
  namespace: string;
  signal: AbortSignal;
  wake(): void;
}

/** For so long after a failure, passes do not wait for the store. */
const STORE_REST_MS = 5000;

const Keys = Identified.extend({
  data: z.object({ accessKeyID: Base64Text.optional(), secretAccessKey: Base64Text.optional() }).default({}),
});

/** Fits one cluster's userdata to its provider, and keeps its folder in the payload store. */
export class Payloads {
  readonly #options: PayloadsOptions;
  readonly #keys: NamedWatches<z.infer<typeof Keys>>;
  /** By object, since a platform gives the same Bootstrap until something in it changes. */
  readonly #packed = new WeakMap<
    Bootstrap,
    { store: string | undefined; result: Packed | ConditionError; until: number }
  >();
  #swept: string | undefined;

  constructor(options: PayloadsOptions) {
    this.#options = options;
    this.#keys = new NamedWatches(options.client, Secrets, Keys, () => options.wake());
  }

  /** Completes and shrinks kubeadm userdata. Other userdata, which has no `stamp`, is passed on as it is. */
  async deliver(
    bootstraps: Bootstraps,
    delivery: Delivery | undefined,
    settings: Settings,
  ): Promise<Bootstraps> {
    const stamped = [...bootstraps].flatMap(([id, bootstrap]) =>
      bootstrap instanceof ConditionError || !bootstrap.stamp
        ? []
        : [{ id, bootstrap, stamp: bootstrap.stamp }],
    );
    if (!delivery || stamped.length === 0) return bootstraps;

    const { clock } = this.#options.client;
    const store = await this.#store(settings).catch(toConditionError);
    const storeID = store instanceof ConditionError ? store.message : store?.id;
    const delivered = new Map(bootstraps);
    const current: string[] = [];
    for (const { id, bootstrap, stamp } of stamped) {
      let known = this.#packed.get(bootstrap);
      if (!known || known.store !== storeID || known.until <= clock.now()) {
        const result = await fit(bootstrap, stamp, delivery, store).catch(toConditionError);
        const isPassing = result instanceof ConditionError && result.retry;
        known = { store: storeID, result, until: isPassing ? clock.now() + STORE_REST_MS : Infinity };
        this.#packed.set(bootstrap, known);
      }
      const { result } = known;
      delivered.set(id, result instanceof ConditionError ? result : { ...bootstrap, userData: result.text });
      if (!(result instanceof ConditionError) && result.payload) current.push(result.payload);
    }

    // Once for each token and each change of payloads, so that a quiet pass asks the store nothing.
    const state = [storeID, stamped[0]?.bootstrap.tokenExpiresAt, ...current].join();
    if (store && !(store instanceof ConditionError) && state !== this.#swept) {
      this.#swept = state;
      await sweep(store, current, clock.now()).catch((error: unknown) => this.#warn(error));
    }
    return delivered;
  }

  /** A store that is down does not delay a removal. The payloads that stay there have tokens that soon stop working. */
  async removeAll(settings: Settings): Promise<void> {
    try {
      const store = await this.#store(settings);
      if (store) await sweep(store, [], Infinity);
    } catch (error) {
      this.#warn(error);
    }
  }

  stop(): void {
    this.#keys.stop();
  }

  async #store({ payloadStore }: Settings): Promise<PayloadStore | undefined> {
    if (!payloadStore) return undefined;
    const { cluster, client, namespace, signal } = this.#options;
    const { url, region = 'us-east-1', secret } = payloadStore;
    const { accessKeyID, secretAccessKey } = (await this.#keys.get({ namespace, name: secret }))?.data ?? {};
    this.#keys.sweep();
    if (!accessKeyID || !secretAccessKey) {
      throw new Error(`Secret ${namespace}/${secret} must hold accessKeyID and secretAccessKey`);
    }
    const { S3Store } = await import('../../bootstrap/stores/s3.ts');
    const credentials = { accessKeyID, secretAccessKey };
    return new S3Store({ url, region, ...credentials, prefix: `${cluster}/`, signal, clock: client.clock });
  }

  #warn(error: unknown): void {
    log.warn({ cluster: this.#options.cluster }, `cannot remove old payloads: ${messageOf(error)}`);
  }
}

async function fit(
  { userData, tokenExpiresAt }: Bootstrap,
  stamp: string,
  delivery: Delivery,
  store: PayloadStore | ConditionError | undefined,
): Promise<Packed> {
  return pack(delivery.complete(readUserData(userData)), {
    stamp,
    limitBytes: delivery.limitBytes,
    expiresAt: tokenExpiresAt,
    store: () => (store instanceof ConditionError ? Promise.reject(store) : Promise.resolve(store)),
  });
}

function toConditionError(error: unknown): ConditionError {
  if (error instanceof ConditionError) return error;
  if (error instanceof TooLarge) return new ConditionError('UserDataTooLarge', error.message);
  if (error instanceof UserDataError) return new ConditionError('ShimInvalid', error.message);
  return new ConditionError('PayloadStoreFailed', messageOf(error), { retry: true });
}
