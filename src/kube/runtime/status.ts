import { sameJson } from '../../util/json.ts';
import { mergePatch } from '../../util/merge-patch.ts';
import type { KubeClient } from '../client/client.ts';
import { ignoring } from '../client/errors.ts';
import type { Ref, Resource } from '../objects/resources.ts';
import type { Watched } from './apply.ts';

/**
 * Patches an object's status where it differs, and shows the result in the cache. Resolves to whether it differed.
 * With a `resourceVersion`, a concurrent change fails with 409.
 */
export async function writeStatus(
  client: KubeClient,
  kind: { resource: Resource; cache: Watched },
  object: { metadata: Ref; status?: object | undefined },
  status: object,
  resourceVersion?: string,
): Promise<boolean> {
  if (sameJson(object.status, status)) return false;
  const patch = {
    ...(resourceVersion && { metadata: { resourceVersion } }),
    status: mergePatch(object.status ?? {}, status),
  };
  const answer = await ignoring([404], client.patch(kind.resource, object.metadata, patch, 'status'));
  if (answer) kind.cache.accept(answer);
  return true;
}
