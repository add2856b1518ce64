import type { Bootstrap } from '../../contracts/bootstrap.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { manifest, Secrets } from '../../kube/objects/resources.ts';
import { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { TokenBucket } from '../../util/token-bucket.ts';
import { controlPlaneNamespace } from './cluster.ts';
import type { ClusterContext } from './context.ts';
import { NodePools, SecretObject } from './objects.ts';
import { pending, type ShimOutput } from './shim-output.ts';
import { hasOutdatedHash, isServed, OVERDUE_LIFE_MS } from './token-expiry.ts';
import type { ShimTokens } from './tokens.ts';

/** Enough for each of a cluster's shims at once. The rate bounds the harm if replacing a pool does not help. */
const REPLACEMENTS = { burst: 12, perSecond: 1 / 60 };

type UserData = Pick<Bootstrap, 'userData' | 'tokenExpiresAt' | 'overdueAt'>;

/** Reads the userdata of one cluster's shims, and gives out none whose token the ignition server would refuse. */
export class UserDataReader {
  readonly #context: ClusterContext;
  readonly #tokens: ShimTokens;
  readonly #secrets: NamedWatches<SecretObject>;
  readonly #replacements: TokenBucket;

  constructor(context: ClusterContext, tokens: ShimTokens) {
    this.#context = context;
    this.#tokens = tokens;
    this.#secrets = new NamedWatches(context.client, Secrets, SecretObject, () => context.wake());
    this.#replacements = new TokenBucket(REPLACEMENTS, context.client.clock);
  }

  /** Throws ConditionError if the pool has no userdata with which a machine could join. */
  async read(output: ShimOutput, { mayReplacePool }: { mayReplacePool: boolean }): Promise<UserData> {
    const namespace = controlPlaneNamespace(this.#context.objects().ref);
    const [userDataSecret, watched] = await Promise.all([
      this.#secrets.get({ namespace, name: output.userDataSecret }),
      this.#tokens.current(output.tokenSecret),
    ]);
    const userData = userDataSecret?.data.value;
    // The two Secrets have a watch each, and either can be the first to show a change.
    const mayBeBehind = watched && userData && this.#tokens.expiryIn(watched, userData) === undefined;
    const secret = mayBeBehind ? await this.#tokens.refresh(output.tokenSecret) : watched;

    if (secret && hasOutdatedHash(secret) && userData) throw await this.#replace(output.pool, mayReplacePool);
    // The pool's condition can still describe the payload before this one, so the Secret decides.
    if (!userData || !secret || !isServed(secret)) {
      throw output.payloadProblem ?? pending(output.pool, 'its user-data');
    }
    const tokenExpiresAt = this.#tokens.expiryIn(secret, userData);
    if (tokenExpiresAt === undefined) {
      const message = `the user-data of NodePool ${output.pool} holds a token that is no longer valid`;
      throw new ConditionError('TokenStale', message);
    }
    return { userData, tokenExpiresAt, overdueAt: tokenExpiresAt - OVERDUE_LIFE_MS };
  }

  sweep(): void {
    this.#secrets.sweep();
  }

  stop(): void {
    this.#secrets.stop();
  }

  /**
   * Only a new token Secret gets the pull secret's new hash. HyperShift deletes the old one with its pool, which we
   * then create again, so the operator needs no right to delete Secrets. The config hash stays, and no node drifts.
   */
  async #replace(name: string, isAllowed: boolean): Promise<ConditionError> {
    const cause = `NodePool ${name} has no valid payload, because the pull secret or trust bundle has changed`;
    if (!isAllowed) return new ConditionError('ShimInvalid', cause);
    if (!this.#replacements.tryTake()) return new ConditionError('ShimInvalid', cause, { retry: true });
    const { namespace } = this.#context.objects().ref;
    await this.#context.applier.remove(manifest(NodePools, { namespace, name }));
    return new ConditionError('ShimPending', `${cause}; it is being replaced`);
  }
}
