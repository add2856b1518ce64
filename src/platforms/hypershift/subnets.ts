import type { Subnet } from '../../contracts/cluster.ts';

/** Past this, HyperShift can no longer update the private link endpoint, for its own NodePools either. */
const MAX_ENDPOINT_SUBNETS = 10;

/** Those of the classes' subnets that fit beside the NodePools'. An endpoint needs one in each zone, so those go first. */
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
