import { ANNOTATIONS } from '../../api/names.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type {
  ClusterHandle,
  ClusterScope,
  Platform,
  PlatformOptions,
  RecordState,
} from '../../contracts/platform.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { keyOf, refOf, type Ref } from '../../kube/objects/resources.ts';
import type { Clock } from '../../util/clock.ts';
import { hasFinalizer, recordStateOf } from '../shared/record.ts';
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
import { replacedNodes } from './releases.ts';

export class HyperShift implements Platform {
  readonly shimKinds = ['NodePool', 'MachineDeployment', 'AWSMachineTemplate'];
  readonly replacedNodes = replacedNodes;
  readonly #clock: Clock;
  readonly #index: HyperShiftCaches;

  constructor(client: KubeClient, options: PlatformOptions) {
    this.#clock = client.clock;
    this.#index = new HyperShiftCaches(client, options);
  }

  get caches(): HyperShiftCaches['byKind'] {
    return this.#index.byKind;
  }

  keys(): string[] {
    const { HostedCluster: clusters, HostedControlPlane: controlPlanes } = this.caches;
    const installed = controlPlanes
      .values()
      .filter((plane) => ANNOTATIONS.record in plane.metadata.annotations || hasFinalizer(plane))
      .flatMap(({ metadata }) => metadata.annotations[hypershift('cluster')] ?? []);
    const listed = clusters.values().map(({ metadata }) => keyOf(metadata));
    return [...new Set([...listed, ...clusters.unreadable.keys(), ...installed])];
  }

  recordState(key: string): RecordState {
    const objects = this.#objects(key);
    return recordStateOf(() => recordOf(objects), hasFinalizer(objects.controlPlane));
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
    return describeCluster(objects, this.#duplicates(key, objects), this.#clock.now());
  }

  attach(key: string, scope: ClusterScope): ClusterHandle {
    return new HyperShiftCluster({ ...scope, caches: this.caches, objects: () => this.#objects(key) });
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

  #duplicates(key: string, { ref, hostedCluster, controlPlane }: ClusterObjects): Duplicate[] {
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

  /** Any owner can enable HyperShift's own Karpenter, so that counts only on the older of the two clusters. */
  #hasKarpenter(key: string, since: string): boolean {
    const objects = this.#objects(key);
    const isOlder = (objects.hostedCluster?.metadata.creationTimestamp ?? '') < since;
    const hasRecord = objects.controlPlane?.metadata.annotations[ANNOTATIONS.record] !== undefined;
    return hasRecord || (isOlder && hasNativeKarpenter(objects));
  }
}
