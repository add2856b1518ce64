// Sums of machines, vCPUs, bytes of memory and GPUs. Pure.
import type { Limits } from '../api/limits.ts';
import { bytesQuantity, quantityOf } from '../kube/objects/quantity.ts';

export const RESOURCES = ['nodes', 'cpu', 'memory', 'gpus'] as const;
export type ResourceName = (typeof RESOURCES)[number];
export type Capacity = Record<ResourceName, number>;

/** The capacity of one machine of each instance type, by the type's name. */
export type InstanceTypes = ReadonlyMap<string, Capacity>;

export const NO_CAPACITY: Capacity = { nodes: 0, cpu: 0, memory: 0, gpus: 0 };
/** A machine whose size is not known, or does not matter. */
export const ONE_NODE: Capacity = { ...NO_CAPACITY, nodes: 1 };

export function capacityBy(amountOf: (resource: ResourceName) => number): Capacity {
  return {
    nodes: amountOf('nodes'),
    cpu: amountOf('cpu'),
    memory: amountOf('memory'),
    gpus: amountOf('gpus'),
  };
}

export function sumOf(parts: Capacity[]): Capacity {
  return capacityBy((resource) => parts.reduce((sum, part) => sum + part[resource], 0));
}

export function largestOf(parts: Capacity[]): Capacity {
  return capacityBy((resource) => parts.reduce((most, part) => Math.max(most, part[resource]), 0));
}

export function smallestOf(parts: Capacity[]): Capacity {
  return capacityBy((resource) => parts.reduce((least, part) => Math.min(least, part[resource]), Infinity));
}

/** What is left of `room`. No limit stays no limit. */
export function less(room: Capacity, used: Capacity): Capacity {
  return capacityBy((resource) =>
    room[resource] === Infinity ? Infinity : Math.max(0, room[resource] - used[resource]),
  );
}

/** The first resource of which `needed` has more than `room`. */
export function lacking(needed: Capacity, room: Capacity): ResourceName | undefined {
  return RESOURCES.find((resource) => needed[resource] > room[resource]);
}

/** A limit that is not set is Infinity. */
export function capacityOfLimits(limits: Limits): Capacity {
  return capacityBy((resource) => (limits[resource] === undefined ? Infinity : quantityOf(limits[resource])));
}

export function limitsSize({ cpu, memory, gpus }: Capacity): boolean {
  return Math.min(cpu, memory, gpus) < Infinity;
}

export function amountText(capacity: Capacity, resource: ResourceName): string {
  return resource === 'memory' ? bytesQuantity(capacity.memory) : String(capacity[resource]);
}

/** Such as "limits.cpu is 400". */
export function limitText(limits: Capacity, resource: ResourceName): string {
  return `limits.${resource} is ${amountText(limits, resource)}`;
}
