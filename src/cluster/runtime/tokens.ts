import * as z from 'zod';
import { ANNOTATIONS, GUEST_ACCOUNT, MANAGED } from '../../api/names.ts';
import type { TokenIssuer } from '../../api/settings.ts';
import { FILES } from '../../karpenter/pod-files.ts';
import { guestAccount } from '../../karpenter/rbac.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { manifest, pathOf, ServiceAccounts, type Ref } from '../../kube/objects/resources.ts';
import { digest } from '../../util/digest.ts';
import { jsonText } from '../../util/schemas.ts';
import type { Guest } from './guest.ts';
import type { Workloads } from './workloads.ts';

/** The cloud token is long-lived, since it is what ends a deleted cluster's machines once its guest is down. */
const CLOUD_TOKEN: Lifetime = { ms: 24 * 3600_000, usedShare: 1 / 2 };
/** An API server accepts a token for a minute after its end, and caches that answer. */
const TOKEN_LEEWAY_MS = 2 * 60_000;
/** A guest that hands out very short tokens must not keep us busy. */
const SHORTEST_RENEWAL_MS = 60_000;

/** How long a token is asked for, and after what share of that it is replaced. */
interface Lifetime {
  ms: number;
  usedShare: number;
}

const Renewal = z.object({
  /** When the guest token is due. */
  renewAt: z.number(),
  /** When the guest token runs out, and when the cloud token is due. Version 0.1.0 stored neither. */
  lapsesAt: z.number().optional(),
  renewCloudAt: z.number().optional(),
  /** Of the cloud token. Absent for the guest. */
  issuer: z.literal('Management').optional(),
  /** A digest of the tokens, their ServiceAccount and the guest's CA. If any of those changes, new tokens are due. */
  seal: z.string(),
});
const StoredRenewal = jsonText(Renewal);

export interface TokenPair {
  guest: string;
  cloud: string;
  renewal: z.infer<typeof Renewal>;
}

export interface MintedToken {
  token: string;
  renewAt: number;
}

export interface CloudTokenSource {
  issuer: TokenIssuer;
  mint: () => Promise<MintedToken>;
}

const Minted = z.object({
  spec: z.object({ expirationSeconds: z.int().positive() }),
  status: z.object({ token: z.string().regex(/^[\w.-]{1,16384}$/) }),
});

/**
 * Karpenter's tokens for the guest and for the cloud. They are read back from Karpenter's
 * Secret, so that a restart needs no new ones, and so that we can still reach the cloud when the guest is down.
 */
export class Tokens {
  readonly #secrets: Workloads['Secret'];
  readonly #ref: Ref;
  #unstored: TokenPair | undefined;
  /** Cloud tokens that Karpenter has not been given: the guest is down, or their issuer is being tried. */
  readonly #spare = new Map<TokenIssuer, MintedToken>();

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

  forCloud(issuer: TokenIssuer): string | undefined {
    return this.#newestOf(issuer)?.token;
  }

  /** Makes sure that there is a cloud token of this issuer that is not due, and leaves Karpenter's as it is. */
  async prepare({ issuer, mint }: CloudTokenSource, now: number): Promise<MintedToken> {
    const newest = this.#newestOf(issuer);
    if (newest && now < newest.renewAt) return newest;
    const minted = await mint();
    this.#spare.set(issuer, minted);
    return minted;
  }

  /** Whether Karpenter's guest token has run out, so that it has been unable to do anything since. */
  hasLapsed(now: number): boolean {
    return now >= (this.latest?.renewal.lapsesAt ?? Infinity);
  }

  /** The guest token runs out within `outageLimitMs`, which is what stops Karpenter when the operator is away. */
  async renewIfDue(guest: Guest, cloud: CloudTokenSource, outageLimitMs: number): Promise<TokenPair> {
    await guest.applier.ensure(guestAccount);
    const issuer = [guest.owned.ServiceAccount?.get(GUEST_ACCOUNT)?.metadata.uid, guest.access.fromPod.ca];
    const { latest } = this;
    const now = guest.client.clock.now();
    const isIntact = latest?.renewal.seal === digest([issuer, latest?.guest, latest?.cloud]);
    const { renewAt = 0, lapsesAt = Infinity, renewCloudAt = 0 } = latest?.renewal ?? {};
    const keepsCloud = isIntact && issuerOfPair(latest) === cloud.issuer && now < renewCloudAt;
    if (keepsCloud && now < renewAt && lapsesAt <= now + outageLimitMs) return latest;

    const [forGuest, forCloud] = await Promise.all([
      mintToken(guest.client, GUEST_ACCOUNT, [], { ms: outageLimitMs - TOKEN_LEEWAY_MS, usedShare: 2 / 3 }),
      keepsCloud ? { token: latest.cloud, renewAt: renewCloudAt } : cloud.mint(),
    ]);
    const renewal = {
      renewAt: forGuest.renewAt,
      lapsesAt: forGuest.lapsesAt,
      renewCloudAt: forCloud.renewAt,
      ...(cloud.issuer === 'Management' && { issuer: cloud.issuer }),
      seal: digest([issuer, forGuest.token, forCloud.token]),
    };
    this.#unstored = { guest: forGuest.token, cloud: forCloud.token, renewal };
    this.#spare.delete(cloud.issuer);
    return this.#unstored;
  }

  #newestOf(issuer: TokenIssuer): MintedToken | undefined {
    const { latest } = this;
    const spare = this.#spare.get(issuer);
    if (spare || !latest || issuerOfPair(latest) !== issuer) return spare;
    return { token: latest.cloud, renewAt: latest.renewal.renewCloudAt ?? 0 };
  }
}

export function issuerOfPair({ renewal }: TokenPair): TokenIssuer {
  return renewal.issuer ?? 'Guest';
}

export function mintCloudToken(client: KubeClient, account: Ref, audience: string): Promise<MintedToken> {
  return mintToken(client, account, [audience], CLOUD_TOKEN);
}

/** For a ServiceAccount of the management cluster, which is created if need be. */
export async function mintForAccount(
  client: KubeClient,
  account: Ref,
  audience: string,
): Promise<MintedToken> {
  const minted = await ignoring([404], mintCloudToken(client, account, audience));
  if (minted) return minted;
  const fields = { automountServiceAccountToken: false };
  await ignoring([409], client.create(manifest(ServiceAccounts, { ...account, labels: MANAGED }, fields)));
  return mintCloudToken(client, account, audience);
}

async function mintToken(
  client: KubeClient,
  account: Ref,
  audiences: string[],
  lifetime: Lifetime,
): Promise<TokenTimes & { token: string }> {
  const spec = { audiences, expirationSeconds: Math.floor(lifetime.ms / 1000) };
  const request = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest', spec };
  const answer = Minted.parse(
    await client.request('POST', pathOf(ServiceAccounts, account, 'token'), request),
  );
  const grantedMs = answer.spec.expirationSeconds * 1000;
  return { token: answer.status.token, ...tokenTimes(client.clock.now(), grantedMs, lifetime) };
}

interface TokenTimes {
  renewAt: number;
  lapsesAt: number;
}

/** Goes by the length of life that was granted, which may be less than was asked for, and never by the guest's clock. */
export function tokenTimes(now: number, grantedMs: number, { ms, usedShare }: Lifetime): TokenTimes {
  const lifeMs = Math.min(grantedMs, ms);
  return {
    renewAt: Math.round(now + Math.max(SHORTEST_RENEWAL_MS, lifeMs * usedShare)),
    lapsesAt: now + lifeMs,
  };
}
