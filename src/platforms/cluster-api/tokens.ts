// The guest's bootstrap tokens, and the rights that they give.
import { randomInt } from 'node:crypto';
import * as z from 'zod';
import { MANAGED, MANAGED_SELECTOR } from '../../api/names.ts';
import { GuestFailure } from '../../contracts/bootstrap.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Bootstrapper, GuestScope } from '../../contracts/platform.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { Identified } from '../../kube/objects/metadata.ts';
import { grant, READ, rule } from '../../kube/objects/rbac.ts';
import { manifest, Secrets, type Manifest } from '../../kube/objects/resources.ts';
import { Cache } from '../../kube/runtime/cache.ts';
import { Base64Text } from '../../util/schemas.ts';
import { timestamp } from '../../util/text.ts';
import { findToken, type KnownToken } from './find-token.ts';

export interface Token extends KnownToken {
  renewAt: number;
}

const LIFETIME_MS = 12 * 3600_000;
const CLOCK_SKEW_MS = 3600_000;
/** A guest's admin can delete tokens, and each new one costs writes on the management cluster. */
const MIN_MINT_INTERVAL_MS = 1000;
const MAX_TOKENS = 100;
const NAMESPACE = 'kube-system';
const TYPE = 'bootstrap.kubernetes.io/token';
const SELECTION = { namespace: NAMESPACE, labelSelector: MANAGED_SELECTOR, fieldSelector: `type=${TYPE}` };

/** This is not kubeadm's group, because the controller manager approves that group's CSRs for any node name. */
const GROUP = 'system:bootstrappers:autoprovision';

export const BOOTSTRAPPER: Bootstrapper = {
  username: /^system:bootstrap:[a-z0-9]{6}$/,
  groups: ['system:bootstrappers', GROUP, 'system:authenticated'],
};

/** What `kubeadm join` and the kubelet need before they have a certificate. */
const JOIN_RIGHTS = [
  ...grant({ group: GROUP }, { name: 'autoprovision:join' }, [
    rule('certificates.k8s.io', ['certificatesigningrequests'], [...READ, 'create']),
    rule('', ['nodes'], ['get']),
  ]),
  ...grant({ group: GROUP }, { name: 'autoprovision:join', namespace: NAMESPACE }, [
    rule('', ['configmaps'], ['get'], ['kubeadm-config', 'kubelet-config', 'kube-proxy']),
  ]),
];

const TokenSecret = Identified.extend({
  data: z.object({
    'token-id': Base64Text.pipe(z.string().regex(/^[a-z0-9]{6}$/)),
    'token-secret': Base64Text.pipe(z.string().regex(/^[a-z0-9]{16}$/)),
    expiration: Base64Text.pipe(z.iso.datetime({ offset: true })),
  }),
}).transform(({ metadata, data }) => ({
  metadata,
  value: `${data['token-id']}.${data['token-secret']}`,
  expiresAt: Date.parse(data.expiration),
}));
type TokenSecret = z.infer<typeof TokenSecret>;
const WATCH = { ...SELECTION, resource: Secrets, schema: TokenSecret, limit: MAX_TOKENS };

/** The guest's Secrets are the only state, so a restart rotates nothing. */
export class JoinTokens {
  readonly #wake: () => void;
  #watch: { client: KubeClient; secrets: Cache<TokenSecret> } | undefined;
  #mintedAt = 0;
  /** Whether the guest has confirmed, since the watch last brought a change, that we know all of its tokens. */
  #isConfirmed = false;

  constructor(wake: () => void) {
    this.#wake = wake;
  }

  /** Returns the newest token, or a new one once half its life is over. Older ones stay valid. Throws GuestFailure. */
  current(guest: GuestScope): Promise<Token> {
    return this.#current(guest).catch((cause: unknown) => {
      throw new GuestFailure('the guest has no bootstrap token', { cause });
    });
  }

  async #current({ client, applier }: GuestScope): Promise<Token> {
    // The watch starts first, because `expiryOf` needs it even if the rest fails.
    const secrets = this.#secretsOf(client);
    for (const object of JOIN_RIGHTS) await applier.ensure(object, { exclusive: true });
    await secrets.current();
    const now = client.clock.now();
    for (const { metadata, expiresAt } of secrets.values()) {
      if (expiresAt <= now) await client.delete(Secrets, metadata);
    }
    const [newest] = secrets
      .values()
      .filter(({ expiresAt }) => expiresAt <= now + LIFETIME_MS + CLOCK_SKEW_MS)
      .sort((a, b) => b.expiresAt - a.expiresAt || (a.value < b.value ? -1 : 1));
    const isFresh = newest && newest.expiresAt - LIFETIME_MS / 2 > now;
    const { value, expiresAt } = isFresh ? newest : await this.#mint(client, secrets);
    return { value, expiresAt, renewAt: expiresAt - LIFETIME_MS / 2 };
  }

  /** When the token in userdata that we delivered expires. Undefined if the guest does not have that token. */
  async expiryOf(userData: string): Promise<number | undefined> {
    if (!this.#watch) throw new ConditionError('ShimPending', "the guest's tokens have not been read yet");
    const { client, secrets } = this.#watch;
    await secrets.current();
    const find = (): Promise<number | undefined> =>
      client.paced(() => findToken(userData, secrets.values())?.expiresAt);
    const expiresAt = await find();
    if (expiresAt !== undefined || this.#isConfirmed) return expiresAt;

    // The watch may be behind.
    await client.listEach(Secrets, SELECTION, (secret) => {
      if (secrets.size < MAX_TOKENS) secrets.accept(secret);
    });
    this.#isConfirmed = true;
    return find();
  }

  async revoke({ client, applier }: GuestScope): Promise<void> {
    for (const { metadata } of await client.list(Secrets, Identified, SELECTION)) {
      await client.delete(Secrets, metadata);
    }
    for (const object of JOIN_RIGHTS) await applier.remove(object);
  }

  stop(): void {
    this.#watch?.secrets.stop();
  }

  async #mint(client: KubeClient, secrets: Cache<TokenSecret>): Promise<TokenSecret> {
    if (client.clock.now() - this.#mintedAt < MIN_MINT_INTERVAL_MS) {
      throw new ConditionError('TokenStale', 'the bootstrap token was removed as soon as it was made', {
        retry: true,
      });
    }
    const created = await client.create(newTokenSecret(client.clock.now()));
    this.#mintedAt = client.clock.now();
    secrets.accept(created);
    return TokenSecret.parse(created);
  }

  #secretsOf(client: KubeClient): Cache<TokenSecret> {
    if (this.#watch?.client !== client) {
      this.stop();
      const onChange = (): void => {
        this.#isConfirmed = false;
        this.#wake();
      };
      const options = { ...WATCH, onChange, onHealth: this.#wake };
      this.#watch = { client, secrets: new Cache(client, options) };
    }
    return this.#watch.secrets;
  }
}

function newTokenSecret(now: number): Manifest {
  const random = (length: number): string =>
    Array.from({ length }, () => randomInt(36).toString(36)).join('');
  const id = random(6);
  const stringData = {
    'token-id': id,
    'token-secret': random(16),
    expiration: timestamp(now + LIFETIME_MS),
    'usage-bootstrap-authentication': 'true',
    'usage-bootstrap-signing': 'true',
    'auth-extra-groups': GROUP,
    description: "Joins Karpenter's nodes. Rotated by autoprovision.",
  };
  const metadata = { namespace: NAMESPACE, name: `bootstrap-token-${id}`, labels: MANAGED };
  return manifest(Secrets, metadata, { type: TYPE, stringData });
}
