/** Holds one cluster's payloads, and can reach no other's. Errors never quote a link. */
export interface PayloadStore {
  /** Differs when links would differ. */
  readonly id: string;
  /** Refuses if others could read the payload without a link. */
  put(name: string, payload: string): Promise<void>;
  /** Works for anyone, until then. The same arguments give the same link. */
  link(name: string, expiresAt: number): Promise<string>;
  list(): Promise<{ name: string; storedAt: number }[]>;
  delete(name: string): Promise<void>;
}
