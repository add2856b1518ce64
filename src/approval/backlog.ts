import type { KubeClient } from '../kube/client/client.ts';
import { Csrs } from '../kube/objects/resources.ts';
import { Cache } from '../kube/runtime/cache.ts';
import type { Timer } from '../util/clock.ts';
import { contain, reportUncaught } from '../util/contain.ts';
import { memoize } from '../util/memoize.ts';
import { MultiMap } from '../util/multimap.ts';
import { TokenBucket } from '../util/token-bucket.ts';
import { Csr, isPendingKubeletCsr } from './csr.ts';
import type { Inventory } from './inventory.ts';
import { apparentNodeName } from './request.ts';

export interface BacklogOptions {
  client: KubeClient;
  inventory: Inventory;
  onDue(name: string): void;
  onGone(name: string): void;
  /** Called for each CSR that is read and left out, such as one that is approved already. */
  onSkipped(csr: Csr): void;
  onHealth(): void;
}

const MAX_PENDING_CSRS = 7500;
const MAX_PENDING_BYTES = 24 * 1024 * 1024;
const UNMATCHED_RATE = { burst: 200, perSecond: 20, everyMs: 50 };
const RELIST_MS = { first: 5000, longest: 5 * 60_000 };

export const nodeNameOf = memoize((csr: Csr) => apparentNodeName(csr.spec.request));

/**
 * One guest cluster's pending kubelet CSRs. Anyone can send junk, so a CSR that matches none of our machines is
 * examined at a limited rate, and is evicted first when there are too many.
 */
export class Backlog {
  readonly csrs: Cache<Csr>;
  readonly #options: BacklogOptions;
  readonly #byNodeName = new MultiMap();
  readonly #unmatchedBucket: TokenBucket;
  readonly #unmatched = new Set<string>();
  readonly #changedNodes = new Set<string>();
  #isLookDue = false;
  #admitting: Timer | undefined;
  #relisting: Timer | undefined;

  constructor(options: BacklogOptions) {
    this.#options = options;
    this.#unmatchedBucket = new TokenBucket(UNMATCHED_RATE, options.client.clock);
    this.csrs = new Cache(options.client, {
      resource: Csrs,
      schema: Csr,
      keep: (csr) => {
        const isPending = isPendingKubeletCsr(csr);
        if (!isPending) options.onSkipped(csr);
        return isPending;
      },
      limit: MAX_PENDING_CSRS,
      byteLimit: MAX_PENDING_BYTES,
      isExpendable: (csr) => !options.inventory.knows(nodeNameOf(csr)),
      onChange: (csr, previous, name) => this.#changed(name, csr, previous),
      onHealth: () => {
        this.#relistWhileOverflowing();
        options.onHealth();
      },
    });
  }

  /** Requeues a node's CSRs, because its Node, its NodeClaim or its cloud record has changed. */
  nodeChanged(nodeName: string): void {
    if (!this.#byNodeName.has(nodeName)) return;
    // Many NodeClaims can name one node, so changes are batched and each node is handled once.
    if (this.#changedNodes.size === 0) queueMicrotask(() => this.#scheduleChangedNodes());
    this.#changedNodes.add(nodeName);
  }

  /** Requeues every CSR. A guest can trigger this at will, so it counts against its CPU share, and calls merge. */
  lookAgain(): void {
    if (this.#isLookDue) return;
    this.#isLookDue = true;
    const look = (): void => {
      if (!this.#isLookDue) return;
      this.#isLookDue = false;
      for (const csr of this.csrs.values()) this.#schedule(csr.metadata.name, nodeNameOf(csr));
    };
    this.#options.client
      .paced(look)
      .catch((error: unknown) => reportUncaught('a look at pending CSRs', error));
  }

  stop(): void {
    this.csrs.stop();
    this.#isLookDue = false;
    this.#changedNodes.clear();
    this.#admitting?.cancel();
    this.#relisting?.cancel();
  }

  #changed(name: string, csr: Csr | undefined, previous: Csr | undefined): void {
    if (previous) this.#byNodeName.delete(nodeNameOf(previous), name);
    if (!csr) {
      this.#unmatched.delete(name);
      this.#options.onGone(name);
      return;
    }
    const nodeName = nodeNameOf(csr);
    this.#byNodeName.add(nodeName, name);
    this.#schedule(name, nodeName);
  }

  #schedule(name: string, nodeName: string): void {
    const { inventory, client } = this.#options;
    if (inventory.knows(nodeName)) {
      this.#unmatched.delete(name);
      this.#options.onDue(name);
      return;
    }
    this.#unmatched.add(name);
    this.#admitting ??= client.clock.after(UNMATCHED_RATE.everyMs, () => this.#admitUnmatched());
    // The CSR may be from a machine whose cloud record is about to be fetched.
    inventory.hurry();
  }

  #scheduleChangedNodes(): void {
    for (const nodeName of this.#changedNodes) {
      // An exception must not skip the `clear` below, or no later change would start a batch.
      contain('news of a node', () => {
        for (const name of this.#byNodeName.get(nodeName)) this.#schedule(name, nodeName);
      });
    }
    this.#changedNodes.clear();
  }

  #admitUnmatched(): void {
    for (const name of this.#unmatched) {
      if (!this.#unmatchedBucket.tryTake()) break;
      this.#unmatched.delete(name);
      this.#options.onDue(name);
    }
    if (this.#unmatched.size > 0) this.#admitting?.refresh();
    else this.#admitting = undefined;
  }

  /** An evicted CSR may be one of ours, so list again: at growing intervals, or once the cache has halved. */
  #relistWhileOverflowing(): void {
    if (!this.csrs.overflow) {
      this.#relisting?.cancel();
      this.#relisting = undefined;
      return;
    }
    const { clock } = this.#options.client;
    const since = clock.monotonic();
    let last = { at: since, size: this.csrs.size };
    this.#relisting ??= clock.every(RELIST_MS.first, () => {
      const isDue = clock.monotonic() - last.at >= Math.min(RELIST_MS.longest, last.at - since);
      if (!isDue && this.csrs.size >= last.size / 2) return;
      last = { at: clock.monotonic(), size: this.csrs.size };
      this.csrs.relist();
    });
  }
}
