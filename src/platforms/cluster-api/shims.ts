import { ANNOTATIONS } from '../../api/names.ts';
import { ShimMachinePools } from '../../api/shim-pool.ts';
import { GuestFailure, type Bootstraps, type Reserves, type ShimDemand } from '../../contracts/bootstrap.ts';
import { asConditionError, ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import type { GuestScope, ShimOptions } from '../../contracts/platform.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { serverVersion } from '../../kube/client/version.ts';
import { findCondition } from '../../kube/objects/metadata.ts';
import { Secrets, type Ref } from '../../kube/objects/resources.ts';
import { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { digest } from '../../util/digest.ts';
import { ensureShimObject, poolName } from '../shared/shims.ts';
import type { ClusterContext } from './context.ts';
import { configSpec, kubeadmApi, shimConfig, shimPool } from './manifests.ts';
import { nodeBootstrap, type Generated } from './node-data.ts';
import {
  KubeadmConfigs,
  KubeadmConfigTemplates,
  MachinePools,
  SecretObject,
  TemplateObject,
  type ClusterObject,
  type OurObject,
} from './objects.ts';
import { ClusterReserves } from './reserves.ts';
import { JoinTokens, type Token } from './tokens.ts';

/** One cluster's zero-replica MachinePool, its join tokens, and the data that Cluster API generates for it. */
export class Shims {
  readonly #context: ClusterContext;
  readonly #tokens: JoinTokens;
  readonly #reserves: ClusterReserves;
  readonly #secrets: NamedWatches<SecretObject>;
  readonly #templates: NamedWatches<TemplateObject>;
  #composed: { from: Generated; state: string; bootstraps: Bootstraps } | undefined;

  constructor(context: ClusterContext) {
    const wake = (): void => context.wake();
    this.#context = context;
    this.#tokens = new JoinTokens(wake);
    this.#reserves = new ClusterReserves(wake);
    this.#secrets = new NamedWatches(context.client, Secrets, SecretObject, wake);
    this.#templates = new NamedWatches(context.client, KubeadmConfigTemplates, TemplateObject, wake);
  }

  async sync(demand: ShimDemand, options: ShimOptions): Promise<Bootstraps> {
    const { cluster } = this.#context.objects();
    if (!cluster || cluster.metadata.deletionTimestamp) {
      throw new ConditionError('ShimPending', 'the Cluster is gone, and its shims with it');
    }
    const token = await this.#tokens.current(options.guest);
    const reserves = await this.#reserves.current(options.guest.client).catch((cause: unknown) => {
      throw new GuestFailure("the guest's kubelet configuration cannot be read", { cause });
    });
    const generated = options.frozen
      ? await this.#kept()
      : await this.#generateOrKeep(cluster, token, options);
    this.#secrets.sweep();
    this.#templates.sweep();
    return this.#compose(generated, token, reserves, demand);
  }

  tokenExpiry(userData: string): Promise<number | undefined> {
    return this.#tokens.expiryOf(userData);
  }

  async removeAll(guest: GuestScope | undefined): Promise<void> {
    // The KubeadmConfig is removed first, or Cluster API would replace the revoked token.
    await this.#removeExcept([]);
    if (guest) await this.#tokens.revoke(guest);
  }

  stop(): void {
    this.#tokens.stop();
    this.#reserves.stop();
    this.#secrets.stop();
    this.#templates.stop();
  }

  /** All node classes share one pool: their kubelet settings are added to its data. */
  #compose(from: Generated, token: Token, reserves: Reserves, { requests }: ShimDemand): Bootstraps {
    const state = digest([token.value, token.expiresAt, reserves]);
    const { from: before, state: stateBefore, bootstraps: known } = this.#composed ?? {};
    const isSame = before?.name === from.name && before.data === from.data && stateBefore === state;
    const bootstraps: Bootstraps = new Map();
    for (const request of requests) {
      const kept = isSame ? known?.get(request.id) : undefined;
      bootstraps.set(
        request.id,
        kept ?? orConditionError(() => nodeBootstrap(from, request, token, reserves)),
      );
    }
    this.#composed = { from, state, bootstraps };
    return bootstraps;
  }

  /** Falls back on the existing userdata, so that a missing or broken template does not stop token rotation. */
  async #generateOrKeep(cluster: ClusterObject, token: Token, options: ShimOptions): Promise<Generated> {
    const generated = await this.#generate(cluster, token, options).catch(asConditionError);
    if (!(generated instanceof ConditionError)) return generated;
    const kept = await this.#kept().catch(asConditionError);
    if (kept instanceof ConditionError) throw generated;
    options.onProblem(generated);
    return kept;
  }

  async #generate(
    cluster: ClusterObject,
    token: Token,
    { settings, guest }: ShimOptions,
  ): Promise<Generated> {
    const { namespace, name: clusterName } = cluster.metadata;
    const template = await this.#template(settings.clusterAPI?.template?.replaceAll('${name}', clusterName));
    const ca = await this.#secrets.get({ namespace, name: `${clusterName}-ca` });
    const spec = configSpec(template, cluster, ca?.data['tls.crt']);
    // The nodes' images do not follow an upgrade of the control plane, so its version is read only once.
    const version =
      settings.clusterAPI?.version ??
      this.#pools()[0]?.metadata.annotations[ANNOTATIONS.shim] ??
      (await releaseOf(guest.client));

    const name = poolName(clusterName, digest([spec, kubeadmApi(version)], 10));
    const earlier = this.#pools().filter(({ metadata }) => metadata.name !== name);
    // One earlier pool stays until the new one has userdata, because a paused cluster would still need it.
    await this.#removeExcept([name, earlier[0]?.metadata.name]);
    await this.#replaceIfSpent({ namespace, name });
    // The pool is created first, because removal finds the other objects through it.
    const { pool, infrastructure } = shimPool(cluster, name, version);
    for (const object of [pool, infrastructure, shimConfig(cluster, name, spec, token.value)]) {
      await ensureShimObject(this.#context.applier, object);
    }

    const generated = await this.#read(name, version);
    await this.#removeExcept([name]);
    return generated;
  }

  /** Cluster API never recreates a pool's deleted data Secret, so such a pool is replaced. */
  async #replaceIfSpent(ref: Ref): Promise<void> {
    const { client, caches } = this.#context;
    const pool = caches.MachinePool.get(ref);
    if (!pool?.metadata.deletionTimestamp) {
      if (!pool?.spec?.template?.spec.bootstrap?.dataSecretName || (await this.#secrets.get(ref))) return;
      // The Secret's watch can be behind the pool's.
      if (await client.get(Secrets, ref, SecretObject)) return;
      await this.#remove(ref);
    }
    throw new ConditionError('ShimPending', `MachinePool ${ref.name} is being deleted, and will be replaced`);
  }

  /** Returns the oldest pool's userdata. Cluster API generates none while the Cluster is paused. */
  async #kept(): Promise<Generated> {
    const [oldest] = this.#pools();
    if (!oldest) throw new ConditionError('PlatformPaused', 'a paused Cluster gets no new MachinePool');
    return this.#read(oldest.metadata.name, oldest.metadata.annotations[ANNOTATIONS.shim] ?? '');
  }

  async #read(name: string, version: string): Promise<Generated> {
    const ref = { namespace: this.#context.objects().ref.namespace, name };
    const data = (await this.#secrets.get(ref))?.data.value;
    if (data) return { name, data, version };
    const conditions = this.#context.caches.KubeadmConfig.get(ref)?.status.conditions ?? [];
    const cause = findCondition(conditions, 'Ready')?.message;
    const message = `KubeadmConfig ${name} has no data yet${cause ? `: ${cause}` : ''}`;
    throw new ConditionError('ShimPending', message);
  }

  async #template(name: string | undefined): Promise<TemplateObject> {
    if (!name) throw new ConditionError('TemplateMissing', 'no policy sets clusterAPI.template');
    const { namespace } = this.#context.objects().ref;
    const template = await this.#templates.get({ namespace, name });
    if (template) return template;
    throw new ConditionError('TemplateMissing', `KubeadmConfigTemplate ${namespace}/${name} does not exist`);
  }

  /** Oldest first. */
  #pools(): OurObject[] {
    return this.#context
      .objects()
      .pools.filter(({ metadata }) => ANNOTATIONS.shim in metadata.annotations && !metadata.deletionTimestamp)
      .sort((a, b) => Date.parse(a.metadata.creationTimestamp) - Date.parse(b.metadata.creationTimestamp));
  }

  async #removeExcept(names: (string | undefined)[]): Promise<void> {
    for (const { metadata } of this.#pools().filter((pool) => !names.includes(pool.metadata.name))) {
      await this.#remove({ namespace: metadata.namespace, name: metadata.name });
    }
  }

  async #remove(ref: Ref): Promise<void> {
    for (const kind of [KubeadmConfigs, ShimMachinePools, MachinePools]) {
      await this.#context.applier.remove({ ...kind, metadata: ref });
    }
  }
}

async function releaseOf(client: KubeClient): Promise<string> {
  const version = await serverVersion(client);
  return `v${version.replace(/[-+].*/, '')}`;
}
