// The checks of a policy's or an override's settings that no CRD schema can state. Pure.
import type { Settings } from '../api/settings.ts';
import { messageOf } from '../util/errors.ts';
import { withinDepth } from '../util/json.ts';
import { checkWindow } from './windows.ts';

/** The settings are copied into an annotation of each cluster, and all annotations of an object share 256 KiB. */
const MAX_NODE_POOLS_BYTES = 64 * 1024;

const MAX_PROFILES = 20;

/** Throws with the field and the cause. */
export function checkSettings({ schedules = [], nodePools = [], nodes = {} }: Settings): void {
  checkEach('schedules', schedules, (schedule) => {
    checkWindow(schedule);
    if (!schedule.hibernate && !schedule.limits) throw new Error('it needs limits, or hibernate: true');
  });
  checkEach('nodes.maintenanceWindows', nodes.maintenanceWindows ?? [], checkWindow);
  const profiles = Object.keys(nodes.profiles ?? {});
  if (profiles.length > MAX_PROFILES) throw new Error(`nodes.profiles: there may be at most ${MAX_PROFILES}`);
  if (!profiles.every((name) => /^[-a-z0-9]{1,63}$/.test(name)))
    throw new Error('nodes.profiles: a name must be up to 63 lower-case letters, digits and dashes');
  const names = nodePools.map(({ name }) => name);
  const repeated = names.find((name, index) => names.indexOf(name) !== index);
  if (repeated) throw new Error(`nodePools: ${repeated} is listed twice`);
  if (Buffer.byteLength(JSON.stringify(withinDepth('nodePools', nodePools))) > MAX_NODE_POOLS_BYTES)
    throw new Error(`nodePools: they may have at most ${MAX_NODE_POOLS_BYTES / 1024} KiB together`);
}

function checkEach<T>(setting: string, items: T[], check: (item: T) => void): void {
  for (const [index, item] of items.entries()) {
    try {
      check(item);
    } catch (error) {
      throw new Error(`${setting}.${index}: ${messageOf(error)}`, { cause: error });
    }
  }
}
