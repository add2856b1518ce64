// HyperShift keeps one token Secret for each NodePool and config hash. The ignition server accepts the tokens in it.
import * as z from 'zod';
import { pointerHeaders } from '../../bootstrap/token.ts';
import { keyOf, Secrets, type Ref } from '../../kube/objects/resources.ts';
import { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { memoize } from '../../util/memoize.ts';
import { controlPlaneNamespace, shimPools } from './cluster.ts';
import type { ClusterContext } from './context.ts';
import { hypershift, SecretObject } from './objects.ts';
import { isServed, retiresAt, tokenExpiry } from './token-expiry.ts';

const SecretName = z.object({ metadata: SecretObject.shape.metadata });

/** Watches the token Secrets of one cluster's shims, and tells how long a token works. */
export class ShimTokens {
  readonly #context: ClusterContext;
  readonly #namespace: string;
  readonly #secrets: NamedWatches<SecretObject>;
  /** The names of our shims' token Secrets. Userdata comes from the guest, and can make us read no other Secret. */
  readonly #names = new Set<string>();
  #hasListed = false;
  /** The versions of Secrets that the API server has confirmed to be the latest. */
  readonly #confirmed = new WeakSet<SecretObject>();
  /** Used if a token Secret has no rotation time. It must not move, or each pass would write a new status. */
  readonly #firstSeen = memoize<SecretObject, number>(() => this.#context.client.clock.now());

  constructor(context: ClusterContext) {
    this.#context = context;
    this.#namespace = controlPlaneNamespace(context.objects().ref);
    this.#secrets = new NamedWatches(context.client, Secrets, SecretObject, () => context.wake());
  }

  /** Reads the token Secret that a shim uses now. */
  current(name: string): Promise<SecretObject | undefined> {
    this.#names.add(name);
    return this.#secrets.get(this.#ref(name));
  }

  /** Reads the Secret from the API server, in case its watch is behind. */
  async refresh(name: string): Promise<SecretObject | undefined> {
    const secret = await this.#secrets.refresh(this.#ref(name));
    if (secret) this.#confirmed.add(secret);
    return secret;
  }

  expiryIn(secret: SecretObject, userData: string): number | undefined {
    return tokenExpiry(userData, secret, this.#firstSeen(secret));
  }

  /** Finds the Secret of any userdata that a shim has produced, also under an earlier config hash. */
  async expiryOf(userData: string): Promise<number | undefined> {
    const headers = pointerHeaders(userData);
    const pool = headers.get('NodePool')?.split('/')[1] ?? '';
    const name = `token-${pool}-${headers.get('TargetConfigVersionHash') ?? ''}`;
    if (!this.#names.has(name)) await this.#listOnce();
    if (!this.#names.has(name) || this.#isBeingDeleted(pool)) return undefined;

    const watched = await this.#secrets.get(this.#ref(name));
    if (watched) {
      const expiresAt = this.expiryIn(watched, userData);
      const isAlive = expiresAt !== undefined && expiresAt > this.#context.client.clock.now();
      if (isAlive || this.#confirmed.has(watched)) return expiresAt;
    }
    const live = await this.refresh(name);
    if (live) return this.expiryIn(live, userData);
    this.#names.delete(name);
    return undefined;
  }

  /** When the last working token of a pool ends, if every one of them has been retired. */
  async retirementOf(pool: string): Promise<number | undefined> {
    await this.#listOnce();
    const times: number[] = [];
    for (const name of [...this.#names].filter((name) => name.replace(/-\w+$/, '') === `token-${pool}`)) {
      const secret = (await this.#secrets.get(this.#ref(name))) ?? (await this.refresh(name));
      if (!secret) this.#names.delete(name);
      else if (isServed(secret)) times.push(retiresAt(secret));
    }
    // With no working token left, the time has come already.
    const last = times.length > 0 ? Math.max(...times) : this.#context.client.clock.now();
    return Number.isFinite(last) ? last : undefined;
  }

  /** Ends the watches of Secrets that have not been read since the last call. */
  sweep(): void {
    this.#secrets.sweep();
  }

  stop(): void {
    this.#secrets.stop();
  }

  /** Learns the Secrets from before this process started. It has read every later one that a node class can hold. */
  async #listOnce(): Promise<void> {
    if (this.#hasListed) return;
    const { client, caches } = this.#context;
    await caches.NodePool.current();
    const shims = shimPools(this.#context.objects()).map(({ metadata }) => keyOf(metadata));
    const selection = { namespace: this.#namespace, metadataOnly: true };
    for (const { metadata } of await client.list(Secrets, SecretName, selection)) {
      const pool = metadata.annotations[hypershift('nodePool')] ?? '';
      if (shims.includes(pool) && metadata.name.startsWith('token-')) this.#names.add(metadata.name);
    }
    this.#hasListed = true;
  }

  /** HyperShift revokes a NodePool's tokens as soon as its deletion begins. */
  #isBeingDeleted(name: string): boolean {
    const { namespace } = this.#context.objects().ref;
    return this.#context.caches.NodePool.get({ namespace, name })?.metadata.deletionTimestamp !== undefined;
  }

  #ref(name: string): Ref {
    return { namespace: this.#namespace, name };
  }
}
