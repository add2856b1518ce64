// What an API server makes of a write. It validates nothing, and an apply has no other manager to merge with.
import { randomUUID } from 'node:crypto';
import jsonMergePatch from 'json-merge-patch';
import { ApiError } from '../../../src/kube/client/errors.ts';
import { isRecord, sameJson } from '../../../src/util/json.ts';
import { timestamp } from '../../../src/util/text.ts';
import { Stored, type Collection } from './collection.ts';

export interface Writer {
  manager: string;
  operation: 'Apply' | 'Update';
}

export function create(collection: Collection, object: Stored, writer: Writer): Stored {
  const metadata = {
    ...object.metadata,
    uid: randomUUID(),
    generation: 1,
    creationTimestamp: timestamp(Date.now()),
    managedFields: [managedFields(object, writer)],
  };
  return collection.commit({ ...object, metadata });
}

export function patched(live: Stored, patch: unknown): Stored {
  return Stored.parse(jsonMergePatch.apply(structuredClone(live), patch));
}

export function applied(live: Stored, object: Stored, writer: Writer): Stored {
  const metadata = { ...live.metadata, ...object.metadata, managedFields: [managedFields(object, writer)] };
  return { ...object, metadata, status: live.status };
}

export function update(collection: Collection, live: Stored, next: Stored): Stored {
  const { resourceVersion, deletionTimestamp, finalizers } = next.metadata;
  if (resourceVersion !== live.metadata.resourceVersion) throw new ApiError(409, 'the object has changed');
  if (sameJson(next, live)) return live;
  const generation = (live.metadata.generation ?? 0) + Number(!sameJson(next.spec, live.spec));
  const isReleased = deletionTimestamp !== undefined && !finalizers?.length;
  return collection.commit({ ...next, metadata: { ...next.metadata, generation } }, isReleased);
}

export function remove(collection: Collection, live: Stored): Stored {
  const metadata = { deletionTimestamp: timestamp(Date.now()), ...live.metadata };
  return update(collection, live, { ...live, metadata });
}

/** These are much of an object's size, even in answers that hold only metadata. */
function managedFields({ apiVersion, kind, ...content }: Stored, writer: Writer): { manager: string } {
  const { labels, annotations } = content.metadata;
  const fieldsV1 = fieldSet({ ...content, metadata: { labels, annotations } });
  const entry = { ...writer, apiVersion, time: timestamp(Date.now()), fieldsType: 'FieldsV1', fieldsV1 };
  return entry;
}

function fieldSet(value: unknown): object {
  if (!isRecord(value)) return {};
  return Object.fromEntries(Object.entries(value).map(([name, child]) => [`f:${name}`, fieldSet(child)]));
}
