export interface Address {
  /** An IPv6 address has no brackets here. */
  host: string;
  port: number;
}

export function addressOf({ hostname, port }: URL, defaultPort = 443): Address {
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || defaultPort) };
}
