import { BlockList, isIPv4 } from 'node:net';

/** The private network of the container nodes. It exists only in the sandbox's own namespaces. */
export const SUBNET = { base: '10.0.0.0', prefix: 16, bridge: 'nodes0' };

/** Where nodes find their API server and the ignition server. Only their own /etc/hosts knows the name. */
export const GATEWAY = { address: '10.0.0.1', name: 'gateway.sandbox.invalid' };

const nodeAddresses = new BlockList();
nodeAddresses.addRange('10.0.0.2', '10.0.255.254');

export function isNodeAddress(address: string): boolean {
  return isIPv4(address) && nodeAddresses.check(address);
}
