import * as z from 'zod';
import { MANAGED, UPGRADES_CONFIGMAP } from '../api/names.ts';
import { hasTurn, Slot, type FleetSlots } from '../cluster/decide/slots.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ConfigMaps, manifest, type Ref } from '../kube/objects/resources.ts';
import { sameJson } from '../util/json.ts';
import { jsonText } from '../util/schemas.ts';
import type { FleetView } from './view.ts';

export type Slots = Record<string, Slot>;
const SlotsText = jsonText(z.record(z.string(), Slot));
/** Maps a target to the time when it last passed in a cluster. */
const ProvenText = jsonText(z.record(z.string(), z.number()));

/** Later, the same settings may stand for another release or other content, and are tried in one cluster again. */
const PROVEN_FOR_MS = 24 * 3600_000;

/** What differs between upgrading Karpenter and replacing nodes. */
export interface Pacing {
  /** The key in the ConfigMap. */
  field: string;
  /** Throws ConditionError while the cluster must wait. */
  checkRoom(slots: Slots, request: { key: string; target: string; isProven: boolean }): void;
}

/** Which clusters may take a change now. All replicas share one ConfigMap, and write it under an optimistic lock. */
export class StoredSlots implements FleetSlots {
  readonly #waiting = new Set<string>();
  readonly #client: KubeClient;
  readonly #view: FleetView;
  readonly #ref: Ref;
  readonly #pacing: Pacing;
  #lastChange: Promise<unknown> = Promise.resolve();

  constructor(client: KubeClient, view: FleetView, pacing: Pacing) {
    this.#client = client;
    this.#view = view;
    this.#ref = { namespace: view.namespace, name: UPGRADES_CONFIGMAP };
    this.#pacing = pacing;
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
  async take(key: string, target: string, isServing: boolean, rollout?: Slot['rollout']): Promise<void> {
    this.#waiting.add(key);
    await this.#change((slots) => {
      const slot = slots[key];
      if (slot?.target === target && sameJson(slot.rollout?.applied, rollout?.applied)) return undefined;
      if (!hasTurn(slot)) this.#checkRoom(slots, key, target);
      // After a failed upgrade, it may be our own doing that Karpenter is down.
      const wasDown = hasTurn(slot) ? slot?.wasDown : !isServing || undefined;
      return { ...slots, [key]: { since: this.#client.clock.now(), target, wasDown, rollout } };
    });
    this.#waiting.delete(key);
  }

  /** Throws ConditionError if `take` would have to wait now. */
  checkRoom(key: string, target: string): void {
    this.#waiting.add(key);
    this.#checkRoom(this.#installedSlots(), key, target);
  }

  markFailed(key: string): Promise<void> {
    return this.#change((slots) => {
      const slot = slots[key];
      return slot && !slot.failed ? { ...slots, [key]: { ...slot, failed: true } } : undefined;
    });
  }

  async free(key: string, { hasPassed = false } = {}): Promise<void> {
    const slot = this.of(key);
    if (!slot) return;
    await this.#change(
      ({ [key]: freed, ...others }) => (freed ? others : undefined),
      hasPassed ? slot.target : undefined,
    );
  }

  async park(key: string, { hasPassed }: { hasPassed: boolean }): Promise<void> {
    const slot = this.of(key);
    if (!slot) return;
    const isProof = hasPassed && !(slot.target in this.#proven());
    if (slot.parked && !slot.failed && !isProof) return;
    await this.#change(
      (slots) => slots[key] && { ...slots, [key]: { ...slots[key], parked: true, failed: undefined } },
      hasPassed ? slot.target : undefined,
    );
  }

  #checkRoom(slots: Slots, key: string, target: string): void {
    const turns = Object.fromEntries(Object.entries(slots).filter(([, slot]) => hasTurn(slot)));
    this.#pacing.checkRoom(turns, { key, target, isProven: target in this.#proven() });
  }

  #slots(): Slots {
    return SlotsText.safeParse(this.#stored(this.#pacing.field)).data ?? {};
  }

  #proven(): Record<string, number> {
    const stored = ProvenText.safeParse(this.#stored(`${this.#pacing.field}-proven`)).data ?? {};
    const since = this.#client.clock.now() - PROVEN_FOR_MS;
    return Object.fromEntries(Object.entries(stored).filter(([, time]) => time > since));
  }

  #stored(field: string): string | undefined {
    return this.#view.configMaps.get(this.#ref)?.data[field];
  }

  /** One at a time, so that our own passes do not conflict with each other. */
  #change(update: (slots: Slots) => Slots | undefined, proven?: string): Promise<void> {
    const change = this.#lastChange.then(async () => {
      const slots = update(this.#installedSlots());
      if (slots) await this.#store(slots, proven);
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

  async #store(slots: Slots, proven: string | undefined): Promise<void> {
    const { field } = this.#pacing;
    const targets = proven && { ...this.#proven(), [proven]: this.#client.clock.now() };
    const data = {
      [field]: JSON.stringify(slots),
      ...(targets && { [`${field}-proven`]: JSON.stringify(targets) }),
    };
    const resourceVersion = this.#view.configMaps.get(this.#ref)?.metadata.resourceVersion;
    const answer = resourceVersion
      ? await this.#client.patch(ConfigMaps, this.#ref, { metadata: { resourceVersion }, data })
      : await this.#client.create(manifest(ConfigMaps, { ...this.#ref, labels: MANAGED }, { data }));
    this.#view.configMaps.accept(answer);
  }
}
