/** Stores userdata that is too large for the cloud, for one cluster and no other. Errors never quote a link. */
export interface PayloadStore {
  /** Two stores have the same id only if they give the same links. */
  readonly id: string;
  /** Refuses if others could read the payload without a link. */
  put(name: string, payload: string): Promise<void>;
  /** Anyone who has the link can read the payload until `expiresAt`. The same arguments give the same link. */
  link(name: string, expiresAt: number): Promise<string>;
  list(): Promise<{ name: string; storedAt: number }[]>;
  delete(name: string): Promise<void>;
}
