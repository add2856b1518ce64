import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import type { KubeClient } from '../../../kube/client/client.ts';
import { Metadata, type Condition } from '../../../kube/objects/metadata.ts';
import { ConfigMaps, keyOf, resourceOf, Secrets, type Manifest } from '../../../kube/objects/resources.ts';
import type { Cache } from '../../../kube/runtime/cache.ts';
import { digest } from '../../../util/digest.ts';
import { messageOf } from '../../../util/errors.ts';
import { StringMap } from '../../../util/schemas.ts';
import { waitFor } from '../../servers/wait.ts';
import { condition, Loop, ownerReference, withConditions, type Report } from '../loop.ts';
import {
  FINALIZER,
  HostedCluster,
  HostedClusters,
  HostedNodePool,
  HostedNodePools,
  HS,
  pausedForMs,
} from './api.ts';
import type { IgnitionServer, PayloadSource } from './ignition-server.ts';
import { PoolObjects } from './pool-objects.ts';
import { archFault, kubeletSettings, releaseFault, skewFault, verdict, versionOf } from './validation.ts';

/** The machine image of a release, or undefined if it has none. */
export type ImageLookup = (version: string, arch: string) => string | undefined;

interface Checked {
  conditions: Condition[];
  valid?: { source: PayloadSource; ami: string };
}

const ConfigMap = z.object({ metadata: Metadata, data: StringMap.default({}) });
const Annotated = z.object({ metadata: Metadata });

/** A stand-in for HyperShift's NodePool controller. It launches no machine, whatever the replica count. */
export class PoolController {
  imageFor: ImageLookup;
  /** Why an ignition server replica fails to build payloads, as pools report from their next reconcile. */
  payloadFailure: string | undefined;
  readonly #loop: Loop;
  readonly #ignition: IgnitionServer;
  readonly #pools: Cache<HostedNodePool>;
  readonly #clusters: Cache<HostedCluster>;
  readonly #configMaps: Cache<z.infer<typeof ConfigMap>>;
  /** What each pool has produced, by kind and name. */
  readonly #written = new Map<string, Map<string, Manifest>>();
  /** Pools that have not been looked at since their tokens rotated. */
  readonly #rotated = new Map<string, symbol>();

  constructor(client: KubeClient, ignition: IgnitionServer, imageFor: ImageLookup, report: Report) {
    this.imageFor = imageFor;
    this.#ignition = ignition;
    this.#loop = new Loop(client, report, async (key) => {
      const rotation = this.#rotated.get(key);
      const againInMs = await this.#reconcile(key);
      if (this.#rotated.get(key) === rotation) this.#rotated.delete(key);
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
        return deleted && this.#written.get(pool)?.delete(`Secret/${metadata.name}`) ? [pool] : [];
      },
    );
  }

  stop(): void {
    this.#loop.stop();
  }

  /** Resolves once the Secrets show it, but for the userdata of a pool that is paused or invalid. */
  async rotateTokens(cluster: string): Promise<void> {
    const pools = this.#ignition.rotate(cluster);
    for (const key of pools) {
      this.#rotated.set(key, Symbol());
      this.#loop.add(key);
    }
    await waitFor('tokens to rotate', () => !pools.some((key) => this.#rotated.has(key)), { intervalMs: 10 });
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

    // The ignition server rotates tokens by itself, whatever state the pool is in.
    const objects = new PoolObjects(pool, cluster);
    await this.#writeTokens(key, objects);
    const { conditions, valid } = this.#check(pool, cluster);
    const pausedMs = pausedForMs(pool.spec.pausedUntil);
    conditions.push(condition('ReconciliationActive', pausedMs === 0));
    if (!valid || pausedMs > 0) {
      await this.#report(pool, conditions, pool.status.version);
      return pausedMs || undefined;
    }
    return this.#produce(pool, objects, valid, conditions);
  }

  /** Stops at the first fault, so the conditions after it go stale. */
  #check(pool: HostedNodePool, cluster: HostedCluster): Checked {
    const conditions: Condition[] = [];
    const passes = (type: string, fault: string | undefined): boolean => {
      conditions.push(verdict(type, fault));
      return !fault;
    };
    if (!passes('ValidReleaseImage', releaseFault(pool, cluster))) return { conditions };
    if (!passes('ValidArchPlatform', archFault(pool, cluster))) return { conditions };
    const { release, arch, platform } = pool.spec;
    const version = versionOf(release.image) ?? '';
    passes('SupportedVersionSkew', skewFault(version, cluster));
    const ami = platform.aws?.ami ?? this.imageFor(version, arch) ?? '';
    if (!passes('ValidPlatformImage', ami ? undefined : `${version} has no ${arch} image`))
      return { conditions };

    try {
      const configs = this.#configsOf(pool);
      const kubelet = kubeletSettings(configs);
      passes('ValidMachineConfig', undefined);
      const { pullSecret, additionalTrustBundle, configuration } = cluster.spec;
      const inputs = [
        configs,
        version,
        pullSecret,
        additionalTrustBundle,
        configuration?.proxy,
        configuration?.image,
      ];
      const keys = { cluster: keyOf(cluster.metadata), pool: keyOf(pool.metadata) };
      const source = { ...keys, hash: digest(inputs, 8), release: release.image, version, configs, kubelet };
      return { conditions, valid: { source, ami } };
    } catch (error) {
      passes('ValidMachineConfig', messageOf(error));
      return { conditions };
    }
  }

  #configsOf({ metadata, spec }: HostedNodePool): string[] {
    return spec.config.map(({ name }) => {
      const configMap = this.#configMaps.get({ namespace: metadata.namespace, name });
      if (!configMap) throw new Error(`ConfigMap "${name}" not found`);
      if (!configMap.data.config) throw new Error(`ConfigMap "${name}" has no key "config"`);
      return configMap.data.config;
    });
  }

  async #produce(
    pool: HostedNodePool,
    objects: PoolObjects,
    { source, ami }: NonNullable<Checked['valid']>,
    conditions: Condition[],
  ): Promise<number | undefined> {
    const grant = this.#ignition.grant(source);
    const tokens = await this.#writeTokens(source.pool, objects);
    const userData = objects.userDataSecret(grant, this.#ignition.ca);
    const template = objects.machineTemplate(ami);
    const machines = template
      ? [template, objects.machineDeployment(source.version, userData, template)]
      : [];
    for (const object of [userData, ...machines]) await this.#write(source.pool, object);
    const wanted = new Set([...tokens, userData, ...machines].map(idOf));
    await this.#prune(source.pool, (id) => !wanted.has(id));

    const waitMs = grant.readyAt - Date.now();
    conditions.push(
      this.#payloadCondition(waitMs <= 0),
      condition('ReachedIgnitionEndpoint', false, 'ignitionNotReached'),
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

  #payloadCondition(isBuilt: boolean): Condition {
    const type = 'ValidGeneratedPayload';
    // HyperShift leaves the status empty here.
    if (this.payloadFailure)
      return { type, status: '', reason: 'InvalidConfig', message: this.payloadFailure };
    return condition(type, isBuilt, isBuilt ? 'AsExpected' : 'NotFound');
  }

  #report(pool: HostedNodePool, updates: Condition[], version: string | undefined): Promise<void> {
    const conditions = withConditions(pool.status.conditions, updates, pool.metadata.generation);
    return this.#loop.setStatus(HostedNodePools, pool, { conditions, version });
  }

  async #writeTokens(pool: string, objects: PoolObjects): Promise<Manifest[]> {
    const reason = this.payloadFailure ? 'InvalidConfig' : 'AsExpected';
    const secrets = this.#ignition.grantsOf(pool).map((grant) => objects.tokenSecret(grant, reason));
    for (const secret of secrets) await this.#write(pool, secret);
    return secrets;
  }

  async #write(pool: string, object: Manifest): Promise<void> {
    const written = this.#written.get(pool) ?? new Map<string, Manifest>();
    this.#written.set(pool, written);
    if (isDeepStrictEqual(written.get(idOf(object)), object)) return;
    await this.#loop.client.apply(object);
    written.set(idOf(object), object);
  }

  async #prune(pool: string, isUnwanted: (id: string) => boolean): Promise<void> {
    const written = this.#written.get(pool) ?? new Map<string, Manifest>();
    for (const [id, object] of written) {
      if (!isUnwanted(id)) continue;
      await this.#loop.client.delete(resourceOf(object), object.metadata);
      written.delete(id);
    }
  }
}

function idOf({ kind, metadata }: Manifest): string {
  return `${kind}/${metadata.name}`;
}
