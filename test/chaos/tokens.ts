// The join tokens that a platform has issued, and when each stopped working.
import * as z from 'zod';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { Identified } from '../../src/kube/objects/metadata.ts';
import { Secrets } from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { firstBoot } from '../../src/sandbox/stand-ins/cluster-api/first-boot.ts';
import { CLOUD_INIT_JOIN } from '../../src/sandbox/stand-ins/cluster-api/worker-data.ts';
import { Base64Text, StringMap } from '../../src/util/schemas.ts';

export const BOOTSTRAP_TOKEN_TYPE = 'type=bootstrap.kubernetes.io/token';

/** A Secret whose tokens the platform accepts for as long as it holds them. */
interface TokenSecret extends z.infer<typeof Identified> {
  tokens: string[];
  expiresAt: number;
}

export interface TokenSource {
  client: KubeClient;
  namespace: string;
  fieldSelector?: string;
  schema: z.ZodType<TokenSecret>;
}

/** HyperShift's ignition server takes a token in the encoding that it has in its Secret. */
export const ShimTokenSecret = Identified.extend({ data: StringMap.default({}) }).transform(
  ({ metadata, data: { token, old_token: oldToken } }) => {
    const isShims = /^token-.*-autoprovision/.test(metadata.name);
    const tokens = isShims ? [token, oldToken].flatMap((each) => each ?? []) : [];
    return { metadata, tokens, expiresAt: Infinity };
  },
);

export const BootstrapTokenSecret = Identified.extend({
  data: z.object({ 'token-id': Base64Text, 'token-secret': Base64Text, expiration: Base64Text }),
}).transform(({ metadata, data }) => ({
  metadata,
  tokens: [`${data['token-id']}.${data['token-secret']}`],
  expiresAt: Date.parse(data.expiration),
}));

/** The token that `kubeadm join` would find on a machine that has booted with this userdata. */
export async function kubeadmToken(userData: string): Promise<string | undefined> {
  const identity = { nodeName: 'any', providerID: 'any', userData, cpus: 1, addresses: [], labels: {} };
  const files = await firstBoot(identity, new AbortController().signal).catch(() => undefined);
  return files?.get(CLOUD_INIT_JOIN)?.match(/\b[a-z0-9]{6}\.[a-z0-9]{16}\b/)?.[0];
}

export class TokenLedger {
  readonly #ends = new Map<string, number>();
  readonly #secrets: Cache<TokenSecret>;

  constructor({ client, ...selection }: TokenSource) {
    const onChange = (now: TokenSecret | undefined, before: TokenSecret | undefined): void => {
      for (const token of before?.tokens ?? [])
        this.#ends.set(token, Math.min(Date.now(), before?.expiresAt ?? Infinity));
      for (const token of now?.tokens ?? []) this.#ends.set(token, now?.expiresAt ?? Infinity);
    };
    this.#secrets = new Cache(client, { resource: Secrets, ...selection, onChange });
  }

  /** When the token stopped working, or will. Undefined for one that has not been seen. */
  endOf(token: string): number | undefined {
    return this.#ends.get(token);
  }

  stop(): void {
    this.#secrets.stop();
  }
}
