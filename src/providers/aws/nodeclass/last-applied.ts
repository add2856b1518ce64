import * as z from 'zod';
import type { HostedCluster } from '../../../contracts/cluster.ts';
import { sameJson } from '../../../util/json.ts';
import { jsonText } from '../../../util/schemas.ts';
import { ClassSpec } from './node-class.ts';
import { clusterTags } from './tags.ts';

const LastApplied = jsonText(z.looseObject({ spec: ClassSpec }));

/**
 * Removes the fields that we overwrite from kubectl's last-applied annotation. Otherwise, when a tenant drops those
 * fields from a manifest, as our admission policy asks, kubectl would delete our values.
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
