import * as z from 'zod';
import { MANAGED, UPGRADES_CONFIGMAP } from '../api/names.ts';
import { Slot, type UpgradeSlots } from '../cluster/decide/upgrade.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ConfigMaps, manifest, type Ref } from '../kube/objects/resources.ts';
import { jsonText } from '../util/schemas.ts';
import { someOf } from '../util/text.ts';
import type { FleetView } from './view.ts';

type Slots = Record<string, Slot>;
const StoredSlots = jsonText(z.record(z.string(), Slot));

/** Which clusters may upgrade Karpenter now. All replicas share one ConfigMap, and write it under an optimistic lock. */
export class StoredUpgradeSlots implements UpgradeSlots {
  readonly #waiting = new Set<string>();
  readonly #client: KubeClient;
  readonly #view: FleetView;
  readonly #ref: Ref;
  readonly #most: number;
  #lastChange: Promise<unknown> = Promise.resolve();

  constructor(client: KubeClient, view: FleetView, most: number) {
    this.#client = client;
    this.#view = view;
    this.#ref = { namespace: view.namespace, name: UPGRADES_CONFIGMAP };
    this.#most = most;
  }

  /** The clusters that have asked for a slot in vain since the last call. */
  takeWaiting(): string[] {
    const keys = [...this.#waiting];
    this.#waiting.clear();
    return keys;
  }

  of(key: string): Slot | undefined {
    return this.#slots()[key];
  }

  /** Throws ConditionError while the cluster must wait. One that has a slot may always go on to another version, or back. */
  async take(key: string, target: string, isServing: boolean): Promise<void> {
    this.#waiting.add(key);
    await this.#change((slots) => {
      if (slots[key]?.target === target) return undefined;
      if (!slots[key]) this.#checkRoom(slots);
      // After a failed upgrade, it may be our own doing that Karpenter is down.
      const wasDown = slots[key] ? slots[key].wasDown : !isServing || undefined;
      return { ...slots, [key]: { since: this.#client.clock.now(), target, wasDown } };
    });
    this.#waiting.delete(key);
  }

  /** Throws ConditionError if `take` would have to wait now. */
  checkRoom(key: string): void {
    this.#waiting.add(key);
    this.#checkRoom(this.#installedSlots());
  }

  markFailed(key: string): Promise<void> {
    return this.#change((slots) => {
      const slot = slots[key];
      return slot && !slot.failed ? { ...slots, [key]: { ...slot, failed: true } } : undefined;
    });
  }

  async free(key: string): Promise<void> {
    if (!this.of(key)) return;
    await this.#change(({ [key]: freed, ...others }) => (freed ? others : undefined));
  }

  #checkRoom(slots: Slots): void {
    const keys = Object.keys(slots).sort();
    const failed = keys.filter((key) => slots[key]?.failed);
    if (failed.length > 0)
      throw new ConditionError('UpgradeHalted', `the upgrade of ${someOf(failed)} failed`);
    // The message names no cluster. Otherwise every waiting cluster's status would change with each slot.
    if (keys.length >= this.#most) {
      const message = `${this.#most} clusters may upgrade at once; ConfigMap ${UPGRADES_CONFIGMAP} names them`;
      throw new ConditionError('UpgradeQueued', message);
    }
  }

  #slots(): Slots {
    return StoredSlots.safeParse(this.#view.configMaps.get(this.#ref)?.data.clusters).data ?? {};
  }

  /** One at a time, so that our own passes do not conflict with each other. */
  #change(update: (slots: Slots) => Slots | undefined): Promise<void> {
    const change = this.#lastChange.then(async () => {
      const slots = update(this.#installedSlots());
      if (slots) await this.#store(slots);
    });
    this.#lastChange = change.catch(() => undefined);
    return change;
  }

  #installedSlots(): Slots {
    return Object.fromEntries(Object.entries(this.#slots()).filter(([key]) => this.#isInstalled(key)));
  }

  #isInstalled(key: string): boolean {
    const cluster = orConditionError(() => this.#view.platform.cluster(key));
    return cluster instanceof ConditionError || cluster?.record !== undefined;
  }

  async #store(slots: Slots): Promise<void> {
    const data = { clusters: JSON.stringify(slots) };
    const resourceVersion = this.#view.configMaps.get(this.#ref)?.metadata.resourceVersion;
    const answer = resourceVersion
      ? await this.#client.patch(ConfigMaps, this.#ref, { metadata: { resourceVersion }, data })
      : await this.#client.create(manifest(ConfigMaps, { ...this.#ref, labels: MANAGED }, { data }));
    this.#view.configMaps.accept(answer);
  }
}
