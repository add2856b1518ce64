import * as z from 'zod';
import { MANAGED } from '../api/names.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';
import { Identified } from '../kube/objects/metadata.ts';
import { ConfigMaps, manifest, type Ref } from '../kube/objects/resources.ts';
import { sameJson } from '../util/json.ts';
import { mergePatch } from '../util/merge-patch.ts';
import { StringMap } from '../util/schemas.ts';
import { LEASE_LEDGER } from './shards.ts';

const Ledger = Identified.extend({ data: StringMap.default({}) });

/**
 * A ConfigMap that names the Leases in use. Without it, a process that finds no Lease could not tell a first
 * start from a Lease that was just deleted, whose holder may still be at work.
 */
export class LeaseLedger {
  readonly #ref: Ref;
  #stored: z.infer<typeof Ledger> | undefined;

  constructor(namespace: string) {
    this.#ref = { namespace, name: LEASE_LEDGER };
  }

  /** By Lease name, a value that changes whenever that Lease is created again. */
  get entries(): Record<string, string> {
    return this.#stored?.data ?? {};
  }

  async read(client: KubeClient): Promise<void> {
    this.#stored = await client.get(ConfigMaps, this.#ref, Ledger);
  }

  /** Resolves to false if someone else has written since the last `read`. */
  async write(client: KubeClient, entries: Record<string, string>): Promise<boolean> {
    if (sameJson(entries, this.entries)) return true;
    const resourceVersion = this.#stored?.metadata.resourceVersion;
    const patch = { metadata: { resourceVersion }, data: mergePatch(this.entries, entries) };
    const fresh = manifest(ConfigMaps, { ...this.#ref, labels: MANAGED }, { data: entries });
    const answer = this.#stored
      ? await ignoring([404, 409], client.patch(ConfigMaps, this.#ref, patch))
      : await ignoring([409], client.create(fresh));
    if (answer !== undefined) this.#stored = Ledger.parse(answer);
    return answer !== undefined;
  }
}
