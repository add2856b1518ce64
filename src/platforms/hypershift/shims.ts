import * as z from 'zod';
import { ANNOTATIONS } from '../../api/names.ts';
import type { Settings } from '../../api/settings.ts';
import {
  BASE_SHIM,
  ShimStalled,
  type Bootstrap,
  type Bootstraps,
  type ShimDemand,
  type ShimRequest,
} from '../../contracts/bootstrap.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import type { ShimOptions } from '../../contracts/platform.ts';
import { isConflict } from '../../kube/client/errors.ts';
import { ConfigMaps, keyOf } from '../../kube/objects/resources.ts';
import { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { messageOf } from '../../util/errors.ts';
import { log } from '../../util/log.ts';
import { jsonText } from '../../util/schemas.ts';
import { someOf } from '../../util/text.ts';
import { Arm64Images, withoutArm64 } from './arm64-images.ts';
import { controlPlaneNamespace, shimPools } from './cluster.ts';
import type { ClusterContext } from './context.ts';
import { combineConfigs, MachineConfigMap, Merged, type MachineConfig } from './machine-config.ts';
import type { HostedClusterObject, NodePoolObject } from './objects.ts';
import { shimKubelet } from './reserves.ts';
import { MERGED_KEY, type ShimConfig } from './shim-manifests.ts';
import { pending, shimOutput } from './shim-output.ts';
import { mainPoolOf, planShim, type ShimPlan } from './shim-plan.ts';
import { ensurePool, removeAllPools, removePool } from './shim-pools.ts';
import { ShimTokens } from './tokens.ts';
import { UserDataReader } from './user-data.ts';

interface SyncOptions extends ShimOptions {
  cluster: HostedClusterObject;
}

/** A NodePool takes ten ConfigMaps, and the first of a shim's is its own. */
const MAX_CONFIGS = 9;

const OwnConfigMap = z.object({ data: z.object({ [MERGED_KEY]: jsonText(Merged).optional() }) });

/** One cluster's zero-replica NodePools, and the bootstrap data that HyperShift generates for them. */
export class Shims {
  readonly #context: ClusterContext;
  readonly #configMaps: NamedWatches<MachineConfigMap>;
  readonly #tokens: ShimTokens;
  readonly #userData: UserDataReader;
  readonly #arm64Images: Arm64Images;

  constructor(context: ClusterContext) {
    this.#context = context;
    this.#configMaps = new NamedWatches(context.client, ConfigMaps, MachineConfigMap, () => context.wake());
    this.#tokens = new ShimTokens(context);
    this.#userData = new UserDataReader(context, this.#tokens);
    this.#arm64Images = new Arm64Images(context);
  }

  async sync({ requests, inUse }: ShimDemand, given: ShimOptions): Promise<Bootstraps> {
    const cluster = this.#context.objects().hostedCluster;
    if (!cluster || cluster.metadata.deletionTimestamp) {
      throw new ConditionError('ShimPending', 'the hosted cluster is gone, and its shims with it');
    }
    const options = { ...given, cluster };

    const bootstraps: Bootstraps = new Map();
    for (const request of requests) {
      const providing = this.#provide(request, options);
      // Whatever goes wrong with a shim that a tenant asked for must not affect the others.
      const onError = request.id === BASE_SHIM ? (error: unknown) => this.#stalled(error) : toProblem;
      bootstraps.set(request.id, await providing.catch(onError));
    }
    for (const watches of [this.#configMaps, this.#tokens, this.#userData]) watches.sweep();

    for (const { metadata } of shimPools(this.#context.objects())) {
      const id = metadata.annotations[ANNOTATIONS.shim] ?? '';
      if (!bootstraps.has(id) && !inUse.includes(id)) await this.#removeUnneeded(metadata);
    }
    return bootstraps;
  }

  tokenExpiry(userData: string): Promise<number | undefined> {
    return this.#tokens.expiryOf(userData);
  }

  removeAll(): Promise<void> {
    return removeAllPools(this.#context);
  }

  stop(): void {
    for (const watches of [this.#configMaps, this.#tokens, this.#userData]) watches.stop();
  }

  /** HyperShift ends the token of a pool that names a missing ConfigMap, so such a name must never reach one. */
  async #readConfig(
    { profile }: Pick<ShimRequest, 'profile'>,
    { nodes = {} }: Settings,
  ): Promise<MachineConfig | ConditionError> {
    const chosen = Object.entries(nodes.profiles ?? {}).find(([name]) => name === profile)?.[1];
    if (profile !== undefined && !chosen) {
      const known = someOf(Object.keys(nodes.profiles ?? {}).sort()) || 'none';
      return new ConditionError('UnknownProfile', `the cluster has no profile ${profile}; it has: ${known}`);
    }
    const { namespace } = this.#context.objects().ref;
    const configMaps: MachineConfigMap[] = [];
    const own = new Set(chosen?.config.map(({ name }) => name));
    for (const name of new Set([...(nodes.config ?? []).map((each) => each.name), ...own])) {
      const configMap = await this.#configMaps.get({ namespace, name });
      const setting = own.has(name) ? `profile ${profile ?? ''}` : 'nodes.config';
      if (!configMap)
        return new ConditionError(
          'MachineConfigMissing',
          `${setting} names ConfigMap ${namespace}/${name}, which does not exist`,
        );
      configMaps.push(configMap);
    }
    const config = combineConfigs(configMaps);
    const tooMany = `nodes.config and profile ${profile ?? ''} name more than ${MAX_CONFIGS} ConfigMaps together`;
    return config.names.length > MAX_CONFIGS ? new ConditionError('InvalidSettings', tooMany) : config;
  }

  /** The admin's settings that a pool has now. */
  async #mergedInto({ metadata }: NodePoolObject): Promise<Merged | undefined> {
    return (await this.#context.client.get(ConfigMaps, metadata, OwnConfigMap))?.data[MERGED_KEY];
  }

  /** `holds` is set if the shim must keep the release and config that it has. */
  async #plan(
    request: ShimRequest,
    options: SyncOptions,
  ): Promise<{ plan: ShimPlan; holds: boolean; merged: Merged | undefined }> {
    const { cluster, settings, frozen } = options;
    const shims = shimPools(this.#context.objects());
    const config = await this.#readConfig(request, settings);
    const isFaulty = config instanceof ConditionError;
    // A new shim can take the base shim's config, unless it needs a profile's too.
    const model =
      mainPoolOf(shims, request.id) ??
      (request.profile === undefined ? mainPoolOf(shims, BASE_SHIM) : undefined);
    // Nodes that started without their config would all be replaced when it arrives.
    if (isFaulty && !model) throw config;
    // A fault of a profile's own concerns only the classes that choose it.
    if (isFaulty && !((await this.#readConfig({}, settings)) instanceof ConditionError)) throw config;
    if (isFaulty && !frozen) options.onProblem(config);
    const holds = model !== undefined && (frozen || isFaulty);
    const { names: configNames = [], merged } = isFaulty ? {} : config;
    const plan = planShim(request, { cluster, shims, nodes: settings.nodes, configNames, holds });
    return { plan, holds, merged: holds ? await this.#mergedInto(model) : merged };
  }

  async #provide(request: ShimRequest, options: SyncOptions): Promise<Bootstrap> {
    const { cluster, frozen } = options;
    const shims = shimPools(this.#context.objects());
    const { plan, holds, merged } = await this.#plan(request, options);
    const { kubelet, reserves, revision, maxPods } = shimKubelet(
      cluster,
      plan.main.release,
      request.kubelet,
      merged?.spec.kubeletConfig,
    );
    const arm64Refusal = await this.#ensurePools(cluster, plan, { kubelet, merged });

    const { caches } = this.#context;
    const pool = caches.NodePool.get({ namespace: cluster.metadata.namespace, name: plan.main.name });
    if (!pool || pool.metadata.deletionTimestamp) throw pending(plan.main.name, 'its deletion to finish');
    const output = shimOutput(pool, controlPlaneNamespace(cluster.metadata), caches);
    const userData = await this.#userData.read(output, { mayReplacePool: !holds });
    if (output.payloadProblem && request.id === BASE_SHIM) options.onProblem(output.payloadProblem);
    const arm64 = plan.isMultiArch
      ? this.#arm64Images.find(plan, output.version, arm64Refusal)
      : withoutArm64(cluster, plan);

    const planned = [plan.main.name, plan.arm64?.name];
    for (const { metadata } of frozen ? [] : shims) {
      const isOwn = metadata.annotations[ANNOTATIONS.shim] === request.id;
      if (isOwn && !planned.includes(metadata.name)) await this.#removeUnneeded(metadata);
    }
    return {
      ...userData,
      reserves,
      maxPods,
      revision,
      imageIDs: arm64?.imageID ? [output.imageID, arm64.imageID] : [output.imageID],
      ...(arm64 && { arm64: { problem: arm64.problem } }),
      version: output.version,
      skew: output.skew,
    };
  }

  /** Resolves to why the arm64 pool could not be written. That must not keep amd64 machines from joining. */
  async #ensurePools(
    cluster: HostedClusterObject,
    { main, isMultiArch, arm64 }: ShimPlan,
    config: ShimConfig,
  ): Promise<ConditionError | undefined> {
    const multiArch = isMultiArch ? this.#arm64Images.annotationFor(main.name) : undefined;
    await ensurePool(this.#context, cluster, { ...main, multiArch }, config);
    if (!arm64) return undefined;
    return ensurePool(this.#context, cluster, { ...arm64, multiArch: '{}' }, config).then(
      () => undefined,
      toProblem,
    );
  }

  /** Adds to the base shim's problem when its last token ends, if HyperShift has set a time for that. */
  async #stalled(error: unknown): Promise<ConditionError> {
    const problem = asConditionError(error);
    const pool = mainPoolOf(shimPools(this.#context.objects()), BASE_SHIM);
    if (!pool) return problem;
    const retiresAt = await this.#tokens.retirementOf(pool.metadata.name).catch(() => undefined);
    return retiresAt === undefined ? problem : new ShimStalled(problem, retiresAt);
  }

  /** A pool that is left over does no harm, so a failure only waits for the next pass. */
  async #removeUnneeded(pool: { name: string; deletionTimestamp?: string | undefined }): Promise<void> {
    if (pool.deletionTimestamp) return;
    await removePool(this.#context, pool.name).catch((error: unknown) => {
      const cluster = keyOf(this.#context.objects().ref);
      log.warn({ cluster }, `cannot remove NodePool ${pool.name}: ${messageOf(error)}`);
    });
  }
}

function toProblem(error: unknown): ConditionError {
  if (error instanceof ConditionError) return error;
  return new ConditionError(isConflict(error) ? 'Reconciling' : 'RequestFailed', messageOf(error), {
    retry: true,
  });
}
