import * as z from 'zod';
import type { HostedCluster } from '../../../contracts/cluster.ts';
import { sameJson } from '../../../util/json.ts';
import { jsonText } from '../../../util/schemas.ts';
import { ClassSpec } from './node-class.ts';
import { clusterTags } from './tags.ts';

const LastApplied = jsonText(z.looseObject({ spec: ClassSpec }));

/**
 * kubectl's record of a manifest, less what we overwrite. Otherwise taking those fields
 * out of the manifest, as our refusal asks, would make kubectl delete ours.
 */
export function lastAppliedWithoutOurs(text: string | undefined, cluster: HostedCluster): string | undefined {
  const applied = LastApplied.safeParse(text).data;
  if (!applied) return text;
  const { userData, amiFamily, amiSelectorTerms, ...spec } = applied.spec;
  const enforced = clusterTags(cluster).filter((tag) => tag.enforced);
  const ownTags = Object.entries(spec.tags ?? {}).filter(([key]) => !enforced.some((tag) => tag.key === key));
  spec.tags = ownTags.length > 0 ? Object.fromEntries(ownTags) : undefined;
  return sameJson(spec, applied.spec) ? text : JSON.stringify({ ...applied, spec });
}
