// Guesses which machine goes by a name that the cloud did not give it. A guess goes into messages, never a verdict.
import type { Machine } from '../contracts/cloud.ts';

/** A name without its domain, which is the part that a network's DHCP options change. */
export function hostOf(name: string): string {
  const [host = ''] = name.split('.', 1);
  return host.toLowerCase();
}

/** The host names that a machine is likely to take: the cloud's, its id, or one made from its address. */
export function likelyHosts({ id, nodeNames, addresses }: Machine): string[] {
  const fromAddress = addresses.slice(0, 1).map((address) => `ip-${address.replaceAll('.', '-')}`);
  return [id, ...nodeNames, ...fromAddress].map(hostOf);
}
