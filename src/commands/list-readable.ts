import type * as z from 'zod';
import type { KubeClient, Selection } from '../kube/client/client.ts';
import type { Resource } from '../kube/objects/resources.ts';
import { isTooDeep } from '../util/json.ts';

const MAX_OBJECTS = 50_000;

/** Lists objects, and skips those that do not fit the schema, so that one bad object does not hide the rest. */
export async function listReadable<T>(
  guest: KubeClient,
  resource: Resource,
  schema: z.ZodType<T>,
  selection: Selection = {},
): Promise<T[]> {
  const objects: T[] = [];
  await guest.listEach(resource, selection, (item) => {
    const result = schema.safeParse(item);
    if (result.success && !isTooDeep(result.data)) objects.push(result.data);
    if (objects.length > MAX_OBJECTS) throw new Error(`it has more than ${MAX_OBJECTS} ${resource.plural}`);
  });
  return objects;
}
