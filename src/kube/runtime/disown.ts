import type { KubeClient } from '../client/client.ts';
import { ignoring } from '../client/errors.ts';
import { WholeObject } from '../objects/metadata.ts';
import type { Resource } from '../objects/resources.ts';
import { managedFieldsOf } from './apply.ts';

const ATTEMPTS = 5;

/**
 * Gives up ownership of the fields that a write of ours has set, so that a server-side apply can set them without a
 * conflict. `written` is the answer to that write, and `annotation` is one of ours on the object. Resolves to the
 * object as it is afterwards, or to undefined if that did not work.
 */
export async function disown(
  client: KubeClient,
  resource: Resource,
  written: unknown,
  annotation: string,
): Promise<unknown> {
  let live: WholeObject | undefined = WholeObject.parse(written);
  // A controller writes to its objects as soon as they change, so a conflict here is usual.
  for (let attempt = 0; live && attempt < ATTEMPTS; attempt += 1) {
    const others = managedFieldsOf(live).filter(({ manager }) => manager !== client.fieldManager);
    // One entry must remain: an empty list means "leave as is", and without entries the next apply invents an owner.
    const keeper = { manager: client.fieldManager, operation: 'Update', apiVersion: resource.apiVersion };
    const fieldsV1 = { 'f:metadata': { 'f:annotations': { [`f:${annotation}`]: {} } } };
    const managedFields = [...others, { ...keeper, fieldsType: 'FieldsV1', fieldsV1 }];
    const patch = { metadata: { resourceVersion: live.metadata.resourceVersion, managedFields } };
    const disowned = await ignoring([404, 409], client.patch(resource, live.metadata, patch));
    if (disowned) return disowned;
    live = await client.get(resource, live.metadata, WholeObject);
  }
  return undefined;
}
