// Which NodeClaims may launch under a cluster's limits and rules, and as what. Pure. See docs/limits.md.
import {
  capacityBy,
  lacking,
  largestOf,
  less,
  limitText,
  NO_CAPACITY,
  ONE_NODE,
  smallestOf,
  type Capacity,
  type InstanceTypes,
  type ResourceName,
} from '../../contracts/capacity.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { LaunchRules } from '../../contracts/provider.ts';
import {
  CAPACITY_TYPE,
  INSTANCE_TYPE,
  valuesLeft,
  whyNotAllowed,
  withValues,
  type Requirements,
} from '../../karpenter/requirements.ts';
import { memoize } from '../../util/memoize.ts';
import { dependsOnType, type Restrictions } from './restrictions.ts';

/** Karpenter picks a claim's instance type only as it launches, so until then its size is a range. */
export interface SizeRange {
  least: Capacity;
  most: Capacity;
}

export interface Budget extends Restrictions {
  used: SizeRange;
  /** Undefined if the cloud has no instance types. Only machines are counted then. */
  types: InstanceTypes | undefined;
}

export interface Admit {
  action: 'admit';
  size: SizeRange;
  /** Set if the claim's own allow too much. */
  requirements?: Requirements | undefined;
}

export type Admission =
  | Admit
  /** It may fit once the sizes of the claims before it are known. */
  | { action: 'wait' }
  /** `isTooLarge`: Karpenter could plan the same pods onto smaller machines that may be launched. */
  | { action: 'refuse'; because: ConditionError; isTooLarge: boolean };

interface Option {
  type: string;
  size: Capacity;
}

/** A claim that gets a place, as its smallest option so far. */
interface Placed {
  requirements: Requirements;
  options: Option[];
  smallest: Capacity;
}

/** Why no further machine fits, if none does. */
export function whyFull(budget: Budget): ConditionError | undefined {
  const room = less(budget.limits, budget.used.least);
  const sizes = optionsOf(budget)?.map(({ size }) => size) ?? [ONE_NODE];
  const [short] = sizes.map((size) => lacking(size, room));
  const fitsNone = sizes.every((size) => lacking(size, room));
  return short && fitsNone ? limitReached(budget, short) : undefined;
}

/** For each resource, the most that one further machine may have. Undefined if its size does not matter. */
export function largestPermitted(budget: Budget): Capacity | undefined {
  const room = less(budget.limits, budget.used.least);
  const sizes = optionsOf(budget)?.map(({ size }) => size);
  return sizes && largestOf(sizes.filter((size) => !lacking(size, room)));
}

/**
 * Decides on claims in order, by their requirements. As many as possible are admitted at their smallest, and they then
 * share what is left. So whichever types Karpenter picks, the machines together are within the limits.
 */
export function decideAdmissions(claims: Requirements[], budget: Budget): Admission[] {
  const allowed = optionsOf(budget);
  let sureRoom = less(budget.limits, budget.used.most);
  let possibleRoom = less(budget.limits, budget.used.least);
  const outcomes = claims.map((requirements): Admission | Placed => {
    const notAllowed = capacityTypeRefusal(requirements, budget);
    if (notAllowed) return { action: 'refuse', because: notAllowed, isTooLarge: false };
    const options = allowed ? askedFor(requirements, allowed) : [{ type: '', size: ONE_NODE }];
    const possible = options.filter(({ size }) => !lacking(size, possibleRoom));
    if (possible.length === 0) return refusal(requirements, options, possibleRoom, budget);
    const smallest = possible.find(({ size }) => !lacking(size, sureRoom))?.size;
    if (!smallest) return { action: 'wait' };
    sureRoom = less(sureRoom, smallest);
    possibleRoom = less(possibleRoom, smallestOf(possible.map(({ size }) => size)));
    return { requirements, options: possible, smallest };
  });

  const count = outcomes.filter((outcome) => 'smallest' in outcome).length;
  return outcomes.map((outcome): Admission => {
    if ('action' in outcome) return outcome;
    const most = capacityBy((resource) => outcome.smallest[resource] + sureRoom[resource] / count);
    const options = outcome.options.filter(({ size }) => !lacking(size, most));
    const sizes = options.map(({ size }) => size);
    const requirements = narrowed(outcome.requirements, allowed && options, budget.rules);
    return { action: 'admit', size: { least: smallestOf(sizes), most: largestOf(sizes) }, requirements };
  });
}

/** The types that the rules allow, smallest first. Undefined if the type of a machine does not matter. */
function optionsOf(budget: Budget): Option[] | undefined {
  const { types, rules } = budget;
  if (!types || !dependsOnType(budget)) return undefined;
  const options = sortedOptions(types);
  const { allowsType } = rules ?? {};
  return allowsType ? options.filter(({ type }) => allowsType(type)) : options;
}

const sortedOptions = memoize((types: InstanceTypes): Option[] =>
  [...types]
    .map(([type, size]) => ({ type, size }))
    .sort(({ size: a }, { size: b }) => a.gpus - b.gpus || a.cpu - b.cpu || a.memory - b.memory),
);

function askedFor(requirements: Requirements, options: Option[]): Option[] {
  const names = options.map(({ type }) => type);
  const asked = new Set(valuesLeft(requirements, INSTANCE_TYPE, names));
  return options.filter(({ type }) => asked.has(type));
}

function capacityTypeRefusal(requirements: Requirements, { rules }: Budget): ConditionError | undefined {
  const message = rules && whyNotAllowed(requirements, { ...rules, allowsType: undefined });
  return message === undefined ? undefined : new ConditionError('NotAllowed', message);
}

function refusal(requirements: Requirements, allowed: Option[], room: Capacity, budget: Budget): Admission {
  const { types = new Map<string, Capacity>() } = budget;
  const asked = askedFor(requirements, sortedOptions(types));
  const largest = largestPermitted({
    ...budget,
    limits: room,
    used: { least: NO_CAPACITY, most: NO_CAPACITY },
  });
  const isTooLarge =
    Boolean(largest?.nodes) && asked.every(({ size }) => lacking(size, largest ?? NO_CAPACITY));
  const short = allowed[0] && lacking(allowed[0].size, room);
  if (short) return { action: 'refuse', because: limitReached(budget, short), isTooLarge };
  const message = `it asks for no instance type that is allowed (${budget.rules?.allowedTypes ?? 'any of the region'})`;
  return { action: 'refuse', because: new ConditionError('NotAllowed', message), isTooLarge };
}

function limitReached({ limits }: Budget, resource: ResourceName): ConditionError {
  return new ConditionError(
    'LimitReached',
    `the cluster has no room for the machine, as ${limitText(limits, resource)}`,
  );
}

function narrowed(
  requirements: Requirements,
  options: Option[] | undefined,
  rules: LaunchRules | undefined,
): Requirements | undefined {
  let result = requirements;
  if (options)
    result = withValues(
      result,
      INSTANCE_TYPE,
      options.map(({ type }) => type),
    );
  if (rules?.capacityTypes)
    result = withValues(result, CAPACITY_TYPE, valuesLeft(requirements, CAPACITY_TYPE, rules.capacityTypes));
  return result === requirements ? undefined : result;
}
