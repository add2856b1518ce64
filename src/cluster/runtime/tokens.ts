import * as z from 'zod';
import { ANNOTATIONS, GUEST_ACCOUNT } from '../../api/names.ts';
import { FILES } from '../../karpenter/pod-files.ts';
import { guestAccount } from '../../karpenter/rbac.ts';
import { pathOf, ServiceAccounts, type Ref } from '../../kube/objects/resources.ts';
import { digest } from '../../util/digest.ts';
import { jsonText } from '../../util/schemas.ts';
import type { Guest } from './guest.ts';
import type { Workloads } from './workloads.ts';

const LIFETIME_SECONDS = 24 * 3600;
/** A guest that hands out very short tokens must not keep us busy. */
const SHORTEST_RENEWAL_MS = 60_000;

const Renewal = z.object({
  renewAt: z.number(),
  /** A digest of the tokens, their ServiceAccount and the guest's CA. If any of those changes, new tokens are due. */
  seal: z.string(),
});
const StoredRenewal = jsonText(Renewal);

export interface TokenPair {
  guest: string;
  cloud: string;
  renewal: z.infer<typeof Renewal>;
}

const Minted = z.object({
  status: z.object({ token: z.string().regex(/^[\w.-]{1,16384}$/), expirationTimestamp: z.iso.datetime() }),
});

/**
 * Karpenter's tokens for the guest and for the cloud. The guest issues both. They are read back from Karpenter's
 * Secret, so that a restart needs no new ones, and so that we can still reach the cloud when the guest is down.
 */
export class Tokens {
  readonly #secrets: Workloads['Secret'];
  readonly #ref: Ref;
  #unstored: TokenPair | undefined;

  constructor(secrets: Workloads['Secret'], ref: Ref) {
    this.#secrets = secrets;
    this.#ref = ref;
  }

  get latest(): TokenPair | undefined {
    const secret = this.#secrets.get(this.#ref);
    const guest = secret?.data[FILES.guestToken];
    const cloud = secret?.data[FILES.cloudToken];
    const renewal = StoredRenewal.safeParse(secret?.metadata.annotations[ANNOTATIONS.tokens]).data;
    if (renewal && renewal.seal === this.#unstored?.renewal.seal) this.#unstored = undefined;
    return this.#unstored ?? (guest && cloud && renewal ? { guest, cloud, renewal } : undefined);
  }

  async renewIfDue(guest: Guest, cloudAudience: string): Promise<TokenPair> {
    await guest.applier.ensure(guestAccount);
    const issuer = [guest.owned.ServiceAccount?.get(GUEST_ACCOUNT)?.metadata.uid, guest.access.fromPod.ca];
    const { latest } = this;
    const isIntact = latest?.renewal.seal === digest([issuer, latest?.guest, latest?.cloud]);
    if (isIntact && guest.client.clock.now() < latest.renewal.renewAt) return latest;

    const [forGuest, forCloud] = await Promise.all([mint(guest, []), mint(guest, [cloudAudience])]);
    const renewal = {
      renewAt: Math.min(forGuest.renewAt, forCloud.renewAt),
      seal: digest([issuer, forGuest.token, forCloud.token]),
    };
    this.#unstored = { guest: forGuest.token, cloud: forCloud.token, renewal };
    return this.#unstored;
  }
}

async function mint({ client }: Guest, audiences: string[]): Promise<{ token: string; renewAt: number }> {
  const spec = { audiences, expirationSeconds: LIFETIME_SECONDS };
  const request = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest', spec };
  const { status } = Minted.parse(
    await client.request('POST', pathOf(ServiceAccounts, GUEST_ACCOUNT, 'token'), request),
  );
  return {
    token: status.token,
    renewAt: renewalTime(client.clock.now(), Date.parse(status.expirationTimestamp)),
  };
}

/** Half of the lifetime that was granted, which may be less than was asked for. */
export function renewalTime(now: number, expiresAt: number): number {
  const lifetime = Math.min(expiresAt - now, LIFETIME_SECONDS * 1000);
  return Math.round(now + Math.max(SHORTEST_RENEWAL_MS, lifetime / 2));
}
