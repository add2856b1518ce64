import * as z from 'zod';
import { digest } from '../../util/digest.ts';
import { fieldOf, isRecord } from '../../util/json.ts';
import { memoize } from '../../util/memoize.ts';
import type { KubeClient } from '../client/client.ts';
import { WholeObject, type Identified } from '../objects/metadata.ts';
import { keyOf, resourceOf, type Manifest, type Ref } from '../objects/resources.ts';
import { hasFields } from './subset.ts';

/** What the applier needs of the cache that watches a kind. */
export interface Watched {
  /** Why the cache may be out of date. */
  readonly error: string | undefined;
  get(ref: Ref): Identified | undefined;
  accept(answer: unknown): void;
}

export interface ApplierOptions {
  /** Put on every object; the caches in `watched` select by them. */
  labels: Record<string, string>;
  /** The annotation for a digest of the manifest. It makes the removal of a field count as a difference. */
  digestAnnotation: string;
  /** Caches by kind. An object of another kind is checked again only when its manifest changes. */
  watched: Record<string, Watched>;
}

export interface EnsureOptions {
  /** Also remove what others added outside metadata and status. */
  exclusive?: boolean;
  /** Sees the existing object before a write, and may throw to prevent it. */
  beforeUpdate?: (live: WholeObject) => void;
  isReady?: (live: WholeObject) => boolean;
}

const ManagedFields = z
  .array(
    z.looseObject({
      manager: z.string().optional(),
      operation: z.string(),
      subresource: z.string().optional(),
      fieldsV1: z.record(z.string(), z.unknown()).default({}),
    }),
  )
  .default([]);
export type ManagedFields = z.infer<typeof ManagedFields>;

export function managedFieldsOf(object: WholeObject): ManagedFields {
  return ManagedFields.parse(object.metadata.managedFields);
}

// Manifests shared by every cluster are large, and are hashed once.
const digestOf = memoize((object: Manifest) => digest(object));

/** Server-side apply that reads only after a change, and writes only on a difference. */
export class Applier {
  readonly #client: KubeClient;
  readonly #options: ApplierOptions;
  readonly #verified = new Map<string, { digest: string; version: string }>();

  constructor(client: KubeClient, options: ApplierOptions) {
    this.#client = client;
    this.#options = options;
  }

  /** Resolves to whether the object is ready. */
  async ensure(object: Manifest, options: EnsureOptions = {}): Promise<boolean> {
    const key = `${object.kind}/${keyOf(object.metadata)}`;
    const wanted = digestOf(object);
    const cache = this.#options.watched[object.kind];
    const verified = this.#verified.get(key);
    const seen = cache?.get(object.metadata)?.metadata.resourceVersion;
    const untouched = !cache || (!cache.error && seen === verified?.version);
    if (verified?.digest === wanted && untouched) return true;

    this.#verified.delete(key);
    const live = await this.#converge(this.#stamped(object, wanted), options);
    cache?.accept(live);
    const ready = !live.metadata.deletionTimestamp && (options.isReady?.(live) ?? true);
    if (ready) this.#verified.set(key, { digest: wanted, version: live.metadata.resourceVersion });
    return ready;
  }

  /** Deletes the object if it exists and carries our labels. */
  async remove(object: Pick<Manifest, 'apiVersion' | 'kind'> & { metadata: Ref }): Promise<void> {
    this.#verified.delete(`${object.kind}/${keyOf(object.metadata)}`);
    const live = await this.#client.get(resourceOf(object), object.metadata, WholeObject);
    if (!live || live.metadata.deletionTimestamp || !this.isOurs(live)) return;
    await this.#client.delete(resourceOf(object), object.metadata, { uid: live.metadata.uid });
  }

  isOurs({ metadata }: WholeObject): boolean {
    return (
      hasFields(metadata.labels, this.#options.labels) ||
      this.#options.digestAnnotation in metadata.annotations
    );
  }

  async #converge(object: Manifest, options: EnsureOptions): Promise<WholeObject> {
    const live = await this.#client.get(resourceOf(object), object.metadata, WholeObject);
    if (live) {
      const hasAdditions = options.exclusive && managedFieldsOf(live).some((entry) => this.#isForeign(entry));
      if (live.metadata.deletionTimestamp || (hasFields(live, object) && !hasAdditions)) return live;
      options.beforeUpdate?.(live);
      if (hasAdditions) await this.#takeOverFields(object, live);
    }
    return WholeObject.parse(await this.#client.apply(object));
  }

  #isForeign(entry: ManagedFields[number]): boolean {
    if (this.#isOurEntry(entry) || entry.subresource === 'status') return false;
    return Object.keys(contentFields(entry)).length > 0;
  }

  #isOurEntry({ manager, operation, subresource }: ManagedFields[number]): boolean {
    return manager === this.#client.fieldManager && operation === 'Apply' && !subresource;
  }

  /** Server-side apply removes only fields that its own manager owns, so other managers' fields become ours first. */
  async #takeOverFields(object: Manifest, live: WholeObject): Promise<void> {
    let ours: Record<string, unknown> = {};
    const others: ManagedFields = [];
    for (const entry of managedFieldsOf(live)) {
      if (this.#isOurEntry(entry)) {
        ours = mergeFields(ours, entry.fieldsV1);
      } else if (this.#isForeign(entry)) {
        ours = mergeFields(ours, contentFields(entry));
        const metadata = entry.fieldsV1['f:metadata'];
        if (metadata) others.push({ ...entry, fieldsV1: { 'f:metadata': metadata } });
      } else {
        others.push(entry);
      }
    }
    const ourEntry = {
      manager: this.#client.fieldManager,
      operation: 'Apply',
      apiVersion: object.apiVersion,
      fieldsType: 'FieldsV1',
      fieldsV1: ours,
    };
    await this.#client.patch(resourceOf(object), object.metadata, {
      metadata: { resourceVersion: live.metadata.resourceVersion, managedFields: [ourEntry, ...others] },
    });
  }

  #stamped(object: Manifest, wanted: string): Manifest {
    const { labels, digestAnnotation } = this.#options;
    const metadata = {
      ...object.metadata,
      labels: { ...object.metadata.labels, ...labels },
      annotations: { ...object.metadata.annotations, [digestAnnotation]: wanted },
    };
    return { ...object, metadata };
  }
}

function contentFields({ fieldsV1 }: ManagedFields[number]): Record<string, unknown> {
  const { 'f:metadata': metadata, 'f:status': status, ...content } = fieldsV1;
  return content;
}

/** Changes `into`, since a copy for each manager would take quadratic time. */
function mergeFields(into: Record<string, unknown>, from: Record<string, unknown>): Record<string, unknown> {
  for (const [name, children] of Object.entries(from)) {
    if (name === '__proto__') continue;
    const existing = fieldOf(into, name);
    into[name] = isRecord(existing) && isRecord(children) ? mergeFields(existing, children) : children;
  }
  return into;
}
