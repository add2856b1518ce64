import type { Subnet } from '../../contracts/cluster.ts';

/** With more subnets, HyperShift can no longer update the private link endpoint, even for its own NodePools. */
const MAX_ENDPOINT_SUBNETS = 10;

/** Chooses the node classes' subnets that fit beside the NodePools'. Zones that have no subnet yet come first. */
export function endpointSubnets(ofClasses: Subnet[], ofPools: string[]): string[] {
  const chosen = new Set(ofPools);
  const sorted = ofClasses.toSorted((a, b) => (a.id < b.id ? -1 : 1));
  const zones = new Set(sorted.filter(({ id }) => chosen.has(id)).map(({ zone }) => zone));
  const add = ({ id, zone }: Subnet): void => {
    if (chosen.size >= MAX_ENDPOINT_SUBNETS) return;
    chosen.add(id);
    zones.add(zone);
  };
  for (const subnet of sorted) if (!zones.has(subnet.zone)) add(subnet);
  for (const subnet of sorted) add(subnet);
  return [...new Set(sorted.map(({ id }) => id))].filter((id) => chosen.has(id));
}
