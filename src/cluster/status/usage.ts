// Sums up a cluster's machines for its status. Pure.
import type { Usage } from '../../api/limits.ts';
import { NO_CAPACITY, sumOf, type Capacity } from '../../contracts/capacity.ts';
import { bytesQuantity } from '../../kube/objects/quantity.ts';
import type { SizedMachine } from '../runtime/census.ts';

/** A tenant can launch hundreds of types, and the management cluster has to store the list. */
const MOST_TYPES = 50;

export function usageOf(machines: SizedMachine[]): Usage {
  const largest = new Set(
    groups(machines, ({ instanceType }) => instanceType)
      .slice(0, MOST_TYPES)
      .map(([type]) => type),
  );
  const rowOf = ({ instanceType, capacityType = 'on-demand' }: SizedMachine): string =>
    `${largest.has(instanceType) ? (instanceType ?? 'unknown') : 'other'} ${capacityType}`;
  const byType = groups(machines, rowOf).map(([row, sum]) => {
    const [instanceType = '', capacityType = ''] = row.split(' ');
    return { instanceType, capacityType, ...amounts(sum) };
  });
  return { ...amounts(sumOf(machines.map(({ size }) => size))), ...(byType.length > 0 && { byType }) };
}

/** Those with the most vCPUs come first. */
function groups<Key>(machines: SizedMachine[], keyOf: (machine: SizedMachine) => Key): [Key, Capacity][] {
  const sums = new Map<Key, Capacity>();
  for (const machine of machines)
    sums.set(keyOf(machine), sumOf([sums.get(keyOf(machine)) ?? NO_CAPACITY, machine.size]));
  return [...sums].sort(
    ([a, first], [b, second]) => second.cpu - first.cpu || (String(a) < String(b) ? -1 : 1),
  );
}

function amounts(sum: Capacity): Omit<Usage, 'byType'> {
  return { ...sum, memory: bytesQuantity(sum.memory) };
}
