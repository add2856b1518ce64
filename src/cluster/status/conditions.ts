// An Autoprovisioner's conditions are shared: other controllers may add their own, and we keep those.
import { Autoprovisioner, Autoprovisioners, type AutoprovisionerStatus } from '../../api/autoprovisioner.ts';
import { ADVISORIES, STEPS } from '../../api/reasons.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { isConflict } from '../../kube/client/errors.ts';
import type { Cache } from '../../kube/runtime/cache.ts';
import { writeStatus } from '../../kube/runtime/status.ts';
import { sameJson } from '../../util/json.ts';

const OUR_TYPES = new Set<string>(['Ready', ...STEPS, ...ADVISORIES]);
const ATTEMPTS = 4;

export function isOurCondition({ type }: { type: string }): boolean {
  return OUR_TYPES.has(type);
}

/** Writes the status, with the conditions of others as they are stored. Resolves to whether anything differed. */
export async function writeOurStatus(
  client: KubeClient,
  cache: Cache<Autoprovisioner>,
  provisioner: Autoprovisioner,
  status: AutoprovisionerStatus,
): Promise<boolean> {
  const kind = { resource: Autoprovisioners, cache };
  const ours = (status.conditions ?? []).filter(isOurCondition);
  let stored = provisioner;
  for (let attempt = 1; ; attempt += 1) {
    const before = stored.status?.conditions ?? [];
    const others = before.filter((condition) => !isOurCondition(condition));
    // A patch replaces the whole list, so it must fail if somebody has added to the list since we read it.
    const isSame = sameJson(ours, before.filter(isOurCondition));
    const conditions = isSame ? before : [...ours, ...others];
    const resourceVersion = isSame ? undefined : stored.metadata.resourceVersion;
    try {
      return await writeStatus(client, kind, stored, { ...status, conditions }, resourceVersion);
    } catch (error) {
      if (!isConflict(error) || attempt === ATTEMPTS) throw error;
    }
    const live = await client.get(Autoprovisioners, stored.metadata, Autoprovisioner);
    if (live?.metadata.uid !== stored.metadata.uid) return false;
    stored = live;
  }
}
