// The checks of a policy's or an override's settings that no CRD schema can state. Pure.
import type { Settings } from '../api/settings.ts';
import { messageOf } from '../util/errors.ts';
import { withinDepth } from '../util/json.ts';
import { checkWindow } from './windows.ts';

/** The settings are copied into an annotation of each cluster, and all annotations of an object share 256 KiB. */
const MAX_NODE_POOLS_BYTES = 64 * 1024;

/** Throws with the field and the cause. */
export function checkSettings({ schedules = [], nodePools = [] }: Settings): void {
  for (const [index, schedule] of schedules.entries()) {
    try {
      checkWindow(schedule);
      if (!schedule.hibernate && !schedule.limits) throw new Error('it needs limits, or hibernate: true');
    } catch (error) {
      throw new Error(`schedules.${index}: ${messageOf(error)}`, { cause: error });
    }
  }
  const names = nodePools.map(({ name }) => name);
  const repeated = names.find((name, index) => names.indexOf(name) !== index);
  if (repeated) throw new Error(`nodePools: ${repeated} is listed twice`);
  if (Buffer.byteLength(JSON.stringify(withinDepth('nodePools', nodePools))) > MAX_NODE_POOLS_BYTES)
    throw new Error(`nodePools: they may have at most ${MAX_NODE_POOLS_BYTES / 1024} KiB together`);
}
