import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import type { KubeClient } from '../../../kube/client/client.ts';
import { Metadata, type Condition } from '../../../kube/objects/metadata.ts';
import {
  ConfigMaps,
  keyOf,
  refOf,
  resourceOf,
  Secrets,
  type Manifest,
} from '../../../kube/objects/resources.ts';
import type { Cache } from '../../../kube/runtime/cache.ts';
import { digest } from '../../../util/digest.ts';
import { MultiMap } from '../../../util/multimap.ts';
import { StringMap } from '../../../util/schemas.ts';
import { waitFor } from '../../servers/wait.ts';
import { condition, Loop, ownerReference, withConditions, type Report } from '../loop.ts';
import {
  controlPlaneNamespaceOf,
  FINALIZER,
  HostedCluster,
  HostedClusters,
  HostedNodePool,
  HostedNodePools,
  HS,
  pausedForMs,
  PULL_SECRET,
} from './api.ts';
import type { Grant, IgnitionServer } from './ignition-server.ts';
import { checkPool, type Checked, type ImageLookup } from './pool-check.ts';
import { PoolObjects } from './pool-objects.ts';

interface Written {
  object: Manifest;
  uid: string;
}

const ConfigMap = z.object({ metadata: Metadata, data: StringMap.default({}) });
const Annotated = z.object({ metadata: Metadata });

/** A stand-in for HyperShift's NodePool controller. It launches no machine, whatever the replica count. */
export class PoolController {
  imageFor: ImageLookup;
  /** CAs that userdata also names, as some releases of HyperShift do for a proxy. They are not in the config hash. */
  extraAuthorities: string[] = [];
  /** Why an ignition server replica fails to build payloads, as pools report from their next reconcile. */
  payloadFailure: string | undefined;
  /** By hosted cluster, the images that its region lacks. An entry without a version is for every release. */
  readonly missingImages = new Map<string, { arch: string; version?: string | undefined }[]>();
  /** By hosted cluster, the errors that HyperShift would have logged and counted. */
  readonly reconcileErrors = new MultiMap();
  readonly #loop: Loop;
  readonly #ignition: IgnitionServer;
  readonly #pools: Cache<HostedNodePool>;
  readonly #clusters: Cache<HostedCluster>;
  readonly #configMaps: Cache<z.infer<typeof ConfigMap>>;
  /** What each pool has produced, by kind and name. */
  readonly #written = new Map<string, Map<string, Written>>();
  /** Pools that have not been looked at since a change that no watch shows, such as a rotation. */
  readonly #outdated = new Map<string, symbol>();

  constructor(client: KubeClient, ignition: IgnitionServer, imageFor: ImageLookup, report: Report) {
    this.imageFor = imageFor;
    this.#ignition = ignition;
    this.#loop = new Loop(client, report, async (key) => {
      const change = this.#outdated.get(key);
      const againInMs = await this.#reconcile(key);
      if (this.#outdated.get(key) === change) this.#outdated.delete(key);
      return againInMs;
    });
    this.#pools = this.#loop.watch({ resource: HostedNodePools, schema: HostedNodePool }, (pool) => [
      keyOf(pool.metadata),
    ]);
    this.#clusters = this.#loop.watch({ resource: HostedClusters, schema: HostedCluster }, ({ metadata }) =>
      this.#poolsIn(metadata.namespace, ({ clusterName }) => clusterName === metadata.name),
    );
    this.#configMaps = this.#loop.watch({ resource: ConfigMaps, schema: ConfigMap }, ({ metadata }) =>
      this.#poolsIn(metadata.namespace, ({ config }) => config.some(({ name }) => name === metadata.name)),
    );
    this.#loop.watch(
      { resource: Secrets, schema: Annotated, metadataOnly: true },
      ({ metadata }, deleted) => {
        const pool = metadata.annotations[`${HS}/nodePool`] ?? '';
        const written = this.#written.get(pool);
        const id = `Secret/${metadata.name}`;
        if (!deleted || written?.get(id)?.uid !== metadata.uid) return [];
        written.delete(id);
        // The tokens go with their Secret. If the pool is valid, it gets a new one.
        if (isTokenSecret(id)) this.#ignition.revoke(pool, metadata.name.split('-').at(-1));
        return [pool];
      },
    );
  }

  stop(): void {
    this.#loop.stop();
  }

  /** Resolves once the Secrets show it, but for the userdata of a pool that is paused or invalid. */
  async rotateTokens(cluster: string): Promise<void> {
    this.#ignition.rotate(cluster);
    await this.reconcileAll(cluster);
  }

  async expireRetiredTokens(cluster: string): Promise<void> {
    this.#ignition.expireRetired(cluster);
    await this.reconcileAll(cluster);
  }

  async restartIgnitionServer(cluster: string): Promise<void> {
    this.#ignition.restart(cluster, await this.#pullSecretHash(cluster));
    await this.reconcileAll(cluster);
  }

  /** Resolves once each of the cluster's pools has been looked at again. */
  async reconcileAll(cluster: string): Promise<void> {
    const { namespace, name } = refOf(cluster);
    const pools = this.#poolsIn(namespace, ({ clusterName }) => clusterName === name);
    for (const key of pools) {
      this.#outdated.set(key, Symbol());
      this.#loop.add(key);
    }
    const isDone = (): boolean => !pools.some((key) => this.#outdated.has(key));
    await waitFor(`the NodePools of ${cluster}`, isDone, { intervalMs: 10 });
  }

  #poolsIn(namespace: string | undefined, matches: (spec: HostedNodePool['spec']) => boolean): string[] {
    return this.#pools
      .values()
      .filter(({ metadata, spec }) => metadata.namespace === namespace && matches(spec))
      .map(({ metadata }) => keyOf(metadata));
  }

  async #reconcile(key: string): Promise<number | undefined> {
    const pool = this.#pools.get(key);
    if (!pool || pool.metadata.deletionTimestamp) {
      this.#ignition.revoke(key);
      await this.#prune(key, () => true);
      if (pool) await this.#loop.removeFinalizer(HostedNodePools, pool.metadata, FINALIZER);
      return undefined;
    }
    const cluster = this.#clusters.get({ namespace: pool.metadata.namespace, name: pool.spec.clusterName });
    if (!cluster) return undefined;
    if (!pool.metadata.finalizers.includes(FINALIZER)) {
      const ownerReferences = [ownerReference(HostedClusters, cluster.metadata)];
      await this.#loop.addFinalizer(HostedNodePools, pool.metadata, FINALIZER, { ownerReferences });
      return undefined;
    }
    if (!cluster.status.ignitionEndpoint || !cluster.status.kubeconfig) return undefined;

    const { conditions, hash, valid } = this.#check(pool, cluster);
    // Tokens are retired and rotated by other controllers than the pool's, whatever state the pool is in.
    if (hash) this.#ignition.retireExcept(key, hash);
    const objects = new PoolObjects(pool, cluster);
    await this.#writeTokens(key, objects);

    for (const { type, status, message } of conditions) {
      if (!type.startsWith('Valid') || status !== 'False') continue;
      this.reconcileErrors.add(keyOf(cluster.metadata), `${pool.metadata.name}: ${message ?? ''}`);
    }
    const pausedMs = pausedForMs(pool.spec.pausedUntil);
    conditions.push(condition('ReconciliationActive', pausedMs === 0));
    if (!valid || pausedMs > 0) {
      await this.#report(pool, conditions, pool.status.version);
      return pausedMs || undefined;
    }
    return this.#produce(pool, objects, valid, conditions);
  }

  #check(pool: HostedNodePool, cluster: HostedCluster): Checked {
    const { namespace } = pool.metadata;
    const missing = this.missingImages.get(keyOf(cluster.metadata)) ?? [];
    const imageFor: ImageLookup = (version, arch) => {
      const isMissing = missing.some(
        (image) => image.arch === arch && (image.version ?? version) === version,
      );
      return isMissing ? undefined : this.imageFor(version, arch);
    };
    return checkPool({
      pool,
      cluster,
      imageFor,
      configMap: (name) => this.#configMaps.get({ namespace, name })?.data,
    });
  }

  async #pullSecretHash(cluster: string): Promise<string | undefined> {
    const ref = { namespace: controlPlaneNamespaceOf(refOf(cluster)), name: PULL_SECRET };
    const secret = await this.#loop.client.get(Secrets, ref, z.object({ data: StringMap }));
    return secret && digest(secret.data, 8);
  }

  async #produce(
    pool: HostedNodePool,
    objects: PoolObjects,
    { source, ami }: NonNullable<Checked['valid']>,
    conditions: Condition[],
  ): Promise<number | undefined> {
    const isNew = !this.#ignition.grantsOf(source.pool).some(({ hash }) => hash === source.hash);
    const grant = this.#ignition.grant(
      source,
      isNew ? await this.#pullSecretHash(source.cluster) : undefined,
    );
    const waitMs = grant.readyAt - Date.now();
    const tokens = await this.#writeTokens(source.pool, objects);
    const userData = objects.userDataSecret(grant, [this.#ignition.ca, ...this.extraAuthorities]);
    const template = objects.machineTemplate(ami);
    const machines = template
      ? [template, objects.machineDeployment(source.version, userData, template)]
      : [];
    for (const object of [userData, ...machines]) await this.#write(source.pool, object);
    const wanted = new Set([...tokens, userData, ...machines].map(idOf));
    await this.#prune(source.pool, (id) => !wanted.has(id));

    conditions.push(
      this.#payloadCondition(grant, waitMs <= 0),
      condition('ReachedIgnitionEndpoint', false, 'ignitionNotReached'),
      condition('AllMachinesReady', false, 'AsExpected', 'the pool has no machines'),
      condition('AllNodesHealthy', false, 'AsExpected', 'the pool has no machines'),
    );
    await this.#report(pool, conditions, source.version);
    if (waitMs > 0) return waitMs;

    const annotations = {
      [`${HS}/nodePoolCurrentConfigVersion`]: source.hash,
      [`${HS}/nodePoolPlatformMachineTemplate`]: template?.metadata.name ?? '',
    };
    if (Object.entries(annotations).some(([name, value]) => pool.metadata.annotations[name] !== value)) {
      await this.#loop.client.patch(HostedNodePools, pool.metadata, { metadata: { annotations } });
    }
    return undefined;
  }

  #payloadCondition(grant: Grant, isBuilt: boolean): Condition {
    const type = 'ValidGeneratedPayload';
    const message = grant.failure ?? this.payloadFailure;
    // HyperShift leaves the status empty here.
    if (message) return { type, status: '', reason: 'InvalidConfig', message };
    return condition(type, isBuilt, isBuilt ? 'AsExpected' : 'NotFound');
  }

  #report(pool: HostedNodePool, updates: Condition[], version: string | undefined): Promise<void> {
    const conditions = withConditions(pool.status.conditions, updates, pool.metadata.generation);
    return this.#loop.setStatus(HostedNodePools, pool, { conditions, version });
  }

  async #writeTokens(pool: string, objects: PoolObjects): Promise<Manifest[]> {
    const secrets = this.#ignition
      .grantsOf(pool)
      .map((grant) => objects.tokenSecret(grant, grant.failure ?? this.payloadFailure));
    for (const secret of secrets) await this.#write(pool, secret);
    await this.#prune(pool, (id) => isTokenSecret(id) && !secrets.map(idOf).includes(id));
    return secrets;
  }

  async #write(pool: string, object: Manifest): Promise<void> {
    const written = this.#written.get(pool) ?? new Map<string, Written>();
    this.#written.set(pool, written);
    if (isDeepStrictEqual(written.get(idOf(object))?.object, object)) return;
    const { uid } = Annotated.parse(await this.#loop.client.apply(object)).metadata;
    written.set(idOf(object), { object, uid });
  }

  async #prune(pool: string, isUnwanted: (id: string) => boolean): Promise<void> {
    const written = this.#written.get(pool) ?? new Map<string, Written>();
    for (const [id, { object }] of written) {
      if (!isUnwanted(id)) continue;
      await this.#loop.client.delete(resourceOf(object), object.metadata);
      written.delete(id);
    }
  }
}

function idOf({ kind, metadata }: Manifest): string {
  return `${kind}/${metadata.name}`;
}

function isTokenSecret(id: string): boolean {
  return id.startsWith('Secret/token-');
}
