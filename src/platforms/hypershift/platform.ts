import { ANNOTATIONS, FINALIZER } from '../../api/names.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import type {
  ClusterHandle,
  ClusterScope,
  Platform,
  PlatformOptions,
  RecordState,
} from '../../contracts/platform.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { keyOf, refOf, type Ref } from '../../kube/objects/resources.ts';
import { HyperShiftCaches } from './caches.ts';
import {
  controlPlaneNamespace,
  describeCluster,
  hasNativeKarpenter,
  recordOf,
  type ClusterObjects,
  type Duplicate,
} from './cluster.ts';
import { HyperShiftCluster } from './handle.ts';
import { hypershift } from './objects.ts';

export class HyperShift implements Platform {
  readonly shimKinds = ['NodePool', 'MachineDeployment', 'AWSMachineTemplate'];
  readonly #index: HyperShiftCaches;
  readonly #inPod: boolean;

  /** `inPod`: the operator runs on the management cluster, and can use its Service names. */
  constructor(client: KubeClient, options: PlatformOptions, inPod: boolean) {
    this.#index = new HyperShiftCaches(client, options);
    this.#inPod = inPod;
  }

  get caches(): HyperShiftCaches['byKind'] {
    return this.#index.byKind;
  }

  keys(): string[] {
    const { HostedCluster: clusters, HostedControlPlane: controlPlanes } = this.caches;
    const held = controlPlanes
      .values()
      .filter(
        ({ metadata }) =>
          ANNOTATIONS.record in metadata.annotations || metadata.finalizers.includes(FINALIZER),
      )
      .flatMap(({ metadata }) => metadata.annotations[hypershift('cluster')] ?? []);
    const listed = clusters.values().map(({ metadata }) => keyOf(metadata));
    return [...new Set([...listed, ...clusters.unreadable.keys(), ...held])];
  }

  recordState(key: string): RecordState {
    const objects = this.#objects(key);
    const record = orConditionError(() => recordOf(objects));
    if (record) return record instanceof ConditionError ? 'remains' : 'record';
    return objects.controlPlane?.metadata.finalizers.includes(FINALIZER) ? 'remains' : 'nothing';
  }

  keysOwning({ namespace = '', name }: Ref): string[] {
    // A shim's ConfigMap has the name of its NodePool.
    const pool = this.caches.NodePool.get({ namespace, name });
    return pool
      ? [keyOf({ namespace, name: pool.spec.clusterName })]
      : this.#index.keysByNamespace.get(namespace);
  }

  cluster(key: string): HostedCluster | undefined {
    const objects = this.#objects(key);
    const controlPlaneKey = keyOf({ namespace: controlPlaneNamespace(objects.ref), name: objects.ref.name });
    const problem =
      this.caches.HostedCluster.unreadable.get(key) ??
      this.caches.HostedControlPlane.unreadable.get(controlPlaneKey);
    if (problem) throw new ConditionError('ClusterUnreadable', problem);
    return describeCluster(objects, this.#twins(key, objects));
  }

  attach(key: string, scope: ClusterScope): ClusterHandle {
    return new HyperShiftCluster(
      { ...scope, caches: this.caches, objects: () => this.#objects(key) },
      this.#inPod,
    );
  }

  stop(): void {
    for (const cache of Object.values(this.caches)) cache.stop();
  }

  #objects(key: string): ClusterObjects {
    const ref = refOf(key);
    const controlPlane = this.caches.HostedControlPlane.get({
      namespace: controlPlaneNamespace(ref),
      name: ref.name,
    });
    const belongsTo = controlPlane?.metadata.annotations[hypershift('cluster')] ?? key;
    return {
      ref,
      hostedCluster: this.caches.HostedCluster.get(key),
      controlPlane: belongsTo === key ? controlPlane : undefined,
      pools: this.#index.poolsByCluster
        .get(key)
        .sort()
        .flatMap((pool) => this.caches.NodePool.get(pool) ?? []),
    };
  }

  #twins(key: string, { ref, hostedCluster, controlPlane }: ClusterObjects): Duplicate[] {
    const among = (keys: string[], shares: Duplicate['shares']): Duplicate[] =>
      keys
        .filter((other) => other !== key)
        .map((other) => ({
          key: other,
          shares,
          hasKarpenter: this.#hasKarpenter(other, hostedCluster?.metadata.creationTimestamp ?? ''),
        }));
    return [
      ...among(this.#index.keysByInfraID.get((hostedCluster ?? controlPlane)?.spec.infraID ?? ''), 'infraID'),
      ...among(this.#index.keysByNamespace.get(controlPlaneNamespace(ref)), 'control plane namespace'),
    ];
  }

  /** Any owner can ask for the native one, so it counts only on a cluster that was there first. */
  #hasKarpenter(key: string, since: string): boolean {
    const objects = this.#objects(key);
    const isOlder = (objects.hostedCluster?.metadata.creationTimestamp ?? '') < since;
    const isHeld = objects.controlPlane?.metadata.annotations[ANNOTATIONS.record] !== undefined;
    return isHeld || (isOlder && hasNativeKarpenter(objects));
  }
}
