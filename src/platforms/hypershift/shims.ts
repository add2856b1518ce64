import { ANNOTATIONS } from '../../api/names.ts';
import {
  BASE_SHIM,
  type Bootstrap,
  type Bootstraps,
  type ShimDemand,
  type ShimRequest,
} from '../../contracts/bootstrap.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import type { ShimOptions } from '../../contracts/platform.ts';
import { ConfigMaps, manifest, Secrets } from '../../kube/objects/resources.ts';
import { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { ensureShimObject } from '../shared/shims.ts';
import { controlPlaneNamespace } from './cluster.ts';
import type { ClusterContext } from './context.ts';
import { NodePools, SecretObject, type HostedClusterObject, type NodePoolObject } from './objects.ts';
import { isMinorDowngrade, nodeRelease } from './releases.ts';
import { architecturesOf, kubeletConfigMap, shimName, shimPool, type ShimPlan } from './shim-manifests.ts';
import { pending, shimOutput, type ShimOutput } from './shim-output.ts';
import { OVERDUE_LIFE_MS } from './token-expiry.ts';
import { ShimTokens } from './tokens.ts';

/** One cluster's zero-replica NodePools, and the bootstrap data that HyperShift generates for them. */
export class Shims {
  readonly #context: ClusterContext;
  readonly #namespace: string;
  readonly #secrets: NamedWatches<SecretObject>;
  readonly #tokens: ShimTokens;

  constructor(context: ClusterContext) {
    this.#context = context;
    this.#namespace = controlPlaneNamespace(context.objects().ref);
    this.#secrets = new NamedWatches(context.client, Secrets, SecretObject, () => context.wake());
    this.#tokens = new ShimTokens(context);
  }

  async sync({ requests, inUse }: ShimDemand, options: ShimOptions): Promise<Bootstraps> {
    const cluster = this.#context.objects().hostedCluster;
    if (!cluster || cluster.metadata.deletionTimestamp) {
      throw new ConditionError('ShimPending', 'the hosted cluster is gone, and its shims with it');
    }
    const bootstraps: Bootstraps = new Map();
    for (const request of requests) {
      bootstraps.set(request.id, await this.#provide(cluster, request, options).catch(asConditionError));
    }
    this.#secrets.sweep();
    this.#tokens.sweep();
    await this.#removeExcept([...bootstraps.keys(), ...inUse]);
    return bootstraps;
  }

  tokenExpiry(userData: string): Promise<number | undefined> {
    return this.#tokens.expiryOf(userData);
  }

  async removeAll(): Promise<void> {
    await this.#removeExcept([]);
    // If a NodePool was refused, its ConfigMap exists without it and was not found above.
    const { namespace, name } = this.#context.objects().ref;
    for (const architecture of ['amd64', 'arm64'] as const) {
      await this.#context.applier.remove(
        manifest(ConfigMaps, { namespace, name: shimName(name, BASE_SHIM, architecture) }),
      );
    }
  }

  stop(): void {
    this.#secrets.stop();
    this.#tokens.stop();
  }

  async #provide(
    cluster: HostedClusterObject,
    request: ShimRequest,
    options: ShimOptions,
  ): Promise<Bootstrap> {
    const { applier, caches } = this.#context;
    const plans = this.#plan(cluster, request, options);
    for (const plan of plans) {
      const ref = { namespace: cluster.metadata.namespace, name: plan.name };
      if (isMinorDowngrade(cluster, caches.NodePool.get(ref)?.status?.version, plan.release)) {
        await applier.remove(manifest(NodePools, ref));
      }
      // The ConfigMap comes first, or HyperShift would report the pool as invalid.
      for (const object of [kubeletConfigMap(cluster, plan.name, request.kubelet), shimPool(cluster, plan)]) {
        await ensureShimObject(applier, object, { exclusive: true });
      }
    }
    const outputs = plans.map(({ name }) => {
      const pool = caches.NodePool.get({ namespace: cluster.metadata.namespace, name });
      if (!pool || pool.metadata.deletionTimestamp) throw pending(name, 'its deletion to finish');
      return shimOutput(pool, this.#namespace, caches);
    });
    const [first] = outputs;
    const behind = outputs.find(({ version }) => version !== first?.version);
    if (!first || behind) throw pending(behind?.pool ?? '', 'the same release as its twin');
    const userData = await this.#userData(first);
    for (const { payloadProblem } of outputs) if (payloadProblem) options.onProblem(payloadProblem);
    return {
      ...userData,
      imageIDs: outputs.map(({ imageID }) => imageID),
      version: first.version,
      skew: first.skew,
    };
  }

  #plan(cluster: HostedClusterObject, request: ShimRequest, { settings, frozen }: ShimOptions): ShimPlan[] {
    const { nodes } = settings;
    return architecturesOf(cluster).map((architecture) => {
      const name = shimName(cluster.metadata.name, request.id, architecture);
      const existing = this.#context.caches.NodePool.get({ namespace: cluster.metadata.namespace, name });
      const kept = frozen ? existing?.spec : undefined;
      const config = kept?.config ?? [{ name }, ...(nodes?.config ?? [])];
      return {
        id: request.id,
        name,
        architecture,
        release:
          kept?.release.image ?? nodeRelease(cluster, { class: request.version, cluster: nodes?.release }),
        config: config.flatMap((reference) => reference.name ?? []),
      };
    });
  }

  async #userData(output: ShimOutput): Promise<Pick<Bootstrap, 'userData' | 'tokenExpiresAt' | 'overdueAt'>> {
    const [userDataSecret, tokenSecret] = await Promise.all([
      this.#secrets.get({ namespace: this.#namespace, name: output.userDataSecret }),
      this.#tokens.current(output.tokenSecret),
    ]);
    const userData = userDataSecret?.data.value;
    // The pool's condition can still describe the payload before this one. And one replica's failure to build it
    // again must not stop tokens: only a payload that is being served has its token rotated.
    const isServed = tokenSecret?.data.reason === 'AsExpected' || tokenSecret?.data.old_token !== undefined;
    if (!userData || !isServed) throw output.payloadProblem ?? pending(output.pool, 'its user-data');

    let record = tokenSecret;
    const expiryOf = (text: string): number | undefined => this.#tokens.expiryIn(record, text);
    if (expiryOf(userData) === undefined) {
      // The two Secrets have a watch each, and either can be the first to show a rotation.
      record = (await this.#tokens.refresh(output.tokenSecret)) ?? record;
    }
    const tokenExpiresAt = expiryOf(userData);
    if (tokenExpiresAt === undefined) {
      const message = `the user-data of NodePool ${output.pool} holds a token that is no longer valid`;
      throw new ConditionError('TokenStale', message);
    }
    return { userData, tokenExpiresAt, overdueAt: tokenExpiresAt - OVERDUE_LIFE_MS };
  }

  async #removeExcept(ids: string[]): Promise<void> {
    const isUnused = ({ metadata }: NodePoolObject): boolean => {
      const id = metadata.annotations[ANNOTATIONS.shim];
      return id !== undefined && !ids.includes(id) && !metadata.deletionTimestamp;
    };
    for (const { metadata } of this.#context.objects().pools.filter(isUnused)) {
      const ref = { namespace: metadata.namespace, name: metadata.name };
      await this.#context.applier.remove(manifest(ConfigMaps, ref));
      await this.#context.applier.remove(manifest(NodePools, ref));
    }
  }
}
