/** The cloud's own record of a machine. */
export interface Machine {
  id: string;
  /** `ending` is on its way out, `ended` is gone. */
  state: 'live' | 'stopped' | 'ending' | 'ended';
  /** It carries both this cluster's tag and Karpenter's. */
  owned: boolean;
  launchedAt: number;
  /** What its Node may be called. */
  nodeNames: string[];
  dnsNames: string[];
  addresses: string[];
}

/** One cluster's machines, seen with that cluster's own credentials. Failures are Blocked. */
export interface Cloud {
  /** Why the latest call failed, if it did. */
  readonly failure: Error | undefined;
  /** Undefined for a provider id that names no machine of this cloud. */
  machineID(providerID: string): string | undefined;
  /** Proves that the credentials work. */
  probe(): Promise<void>;
  /** Leaves out ids that the cloud does not know. */
  describe(ids: string[]): Promise<Machine[]>;
  /** Every machine that is `owned` and has not ended. */
  listOwned(): Promise<Machine[]>;
  /** Ends those of the machines that are `owned`. */
  terminate(machines: Machine[]): Promise<void>;
}
