// Sentences for `gates` and `plan` on limits, hibernation and the NodePools of policies. Pure.
import type { Usage } from '../api/limits.ts';
import type { Settings } from '../api/settings.ts';
import { hibernating } from '../cluster/steps/hibernation.ts';
import { amountText, capacityOfLimits, limitText, NO_CAPACITY, RESOURCES } from '../contracts/capacity.ts';
import { inForceAt } from '../gates/limits.ts';
import { sameJson } from '../util/json.ts';
import { timestamp } from '../util/text.ts';

/** What the settings amount to at this time. */
export function inForceNotes(settings: Settings, now: number): string[] {
  const { limits = {}, hibernation, changesAt } = inForceAt(settings, now);
  const amounts = Object.entries(limits).map(([resource, amount]) => `${resource} ${amount}`);
  const notes = [
    amounts.length > 0 && `The limits in force now are: ${amounts.join(', ')}.`,
    hibernation && `Now ${hibernating(hibernation).message}.`,
    changesAt < Infinity && `A schedule next begins or ends at ${timestamp(changesAt)}.`,
  ];
  return notes.filter((note) => typeof note === 'string');
}

/** The limits that the cluster's present machines would use up, now or under a schedule. */
export function stoppingLimits({ limits, schedules = [] }: Settings, usage: Usage | undefined): string[] {
  const used = usage ? capacityOfLimits(usage) : NO_CAPACITY;
  const cases = [
    { when: '', limits },
    ...schedules.map(({ schedule, limits }) => ({ when: ` during schedule "${schedule}"`, limits })),
  ];
  return cases.flatMap(({ when, limits: given = {} }) => {
    const limit = capacityOfLimits(given);
    const reached = RESOURCES.filter((resource) => used[resource] >= limit[resource]);
    const resource = reached.find((each) => each !== 'gpus') ?? (used.gpus > 0 ? reached[0] : undefined);
    if (!resource) return [];
    const stopped = resource === 'gpus' ? 'Launches with a GPU' : 'Launches';
    return `${stopped} would stop${when}: ${limitText(limit, resource)}, and the cluster has ${amountText(used, resource)}. No node is ended.`;
  });
}

export function nodePoolNotes(
  { nodePools: before = [] }: Settings,
  { nodePools: after = [] }: Settings,
): string[] {
  return before.flatMap(({ name, spec }) => {
    const next = after.find((pool) => pool.name === name);
    if (!next) return `NodePool ${name} stays in the guest with its nodes, and is no longer kept current.`;
    if (sameJson(spec?.template, next.spec?.template)) return [];
    return `The template of NodePool ${name} changes, so Karpenter replaces the nodes that no longer match it.`;
  });
}
