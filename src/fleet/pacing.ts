// How many clusters may take a change at once, and which. Pure.
import type { AutoprovisionerStatus } from '../api/autoprovisioner.ts';
import { UPGRADES_CONFIGMAP } from '../api/names.ts';
import { ConditionError } from '../contracts/condition-error.ts';
import { someOf } from '../util/text.ts';
import type { Pacing, Slots } from './slots.ts';

export function upgradePacing(most: number): Pacing {
  return {
    field: 'clusters',
    checkRoom(slots) {
      const failed = failedAmong(slots);
      if (failed) throw new ConditionError('UpgradeHalted', `the upgrade of ${failed} failed`);
      // The message names no cluster. Otherwise every waiting cluster's status would change with each slot.
      const message = `${most} clusters may upgrade at once; ConfigMap ${UPGRADES_CONFIGMAP} names them`;
      if (Object.keys(slots).length >= most) throw new ConditionError('UpgradeQueued', message);
    },
  };
}

/** The status of each cluster that has a Karpenter, by its key. */
export type FleetStatuses = () => (readonly [key: string, status: AutoprovisionerStatus])[];

/** `limit` is the value of `--max-rolling`. */
export function rolloutPacing(limit: string, statuses: FleetStatuses): Pacing {
  return {
    field: 'rollouts',
    checkRoom(slots, { key, target, isProven }) {
      const failed = failedAmong(slots);
      if (failed) throw new ConditionError('RolloutHalted', `the change failed in ${failed}`);
      const fleet = statuses();
      const queue = rolloutOrder(
        fleet.flatMap(([other, { nodes = 0, rollout }]) => {
          const isWaiting =
            rollout?.target === target && ['RolloutQueued', 'RolloutHalted'].includes(rollout.reason);
          return isWaiting && nodes > 0 && !slots[other] ? { key: other, nodes } : [];
        }),
      );
      const queued = new ConditionError('RolloutQueued', 'other clusters take the change first');
      const isBeingTried = !isProven && Object.values(slots).some((slot) => slot.target === target);
      if (isBeingTried) throw queued;
      const place = queue.findIndex((each) => each.key === key);
      const room = mostRolling(limit, fleet.length) - Object.keys(slots).length;
      // A cluster without nodes has none to replace, and waits only until the change is known to work.
      if (place < 0 && isProven) return;
      if (place >= 0 && room <= 0) throw queued;
      // No watch tells if a cluster ahead leaves the queue without taking a slot.
      const ahead = place < 0 ? queue.length : place;
      if (ahead >= (isProven ? room : 1))
        throw new ConditionError(queued.reason, queued.message, { retry: true });
    },
  };
}

/** The smallest clusters go first, since a bad change does the least harm there. */
export function rolloutOrder<T extends { key: string; nodes: number }>(clusters: T[]): T[] {
  return clusters.toSorted((a, b) => a.nodes - b.nodes || (a.key < b.key ? -1 : 1));
}

function mostRolling(limit: string, clusters: number): number {
  const number = Number.parseInt(limit, 10);
  return limit.endsWith('%') ? Math.max(1, Math.floor((clusters * number) / 100)) : number;
}

function failedAmong(slots: Slots): string {
  return someOf(
    Object.keys(slots)
      .filter((key) => slots[key]?.failed)
      .sort(),
  );
}
