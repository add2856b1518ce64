import { ANNOTATIONS, HOME_LABEL, MANAGED_SELECTOR } from '../../api/names.ts';
import { ShimMachinePools } from '../../api/shim-pool.ts';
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
import { keyOf, Namespaces, refOf, type Ref, type Resource } from '../../kube/objects/resources.ts';
import { Cache } from '../../kube/runtime/cache.ts';
import { sameJson } from '../../util/json.ts';
import { MultiMap } from '../../util/multimap.ts';
import { hasFinalizer, recordStateOf } from '../shared/record.ts';
import { describeCluster, homeNamespace, isHyperShifts, recordOf, type ClusterObjects } from './cluster.ts';
import type { Caches } from './context.ts';
import { ClusterApiCluster } from './handle.ts';
import { replacedNodes } from './manifests.ts';
import {
  CLUSTER_LABEL,
  ClusterObject,
  Clusters,
  KubeadmConfigs,
  MachinePools,
  OurObject,
} from './objects.ts';

export class ClusterApi implements Platform {
  readonly caches: Caches;
  readonly shimKinds = ['KubeadmConfig', 'ShimMachinePool'];
  readonly replacedNodes = replacedNodes;
  readonly #poolsByCluster = new MultiMap();

  constructor(client: KubeClient, options: PlatformOptions) {
    const common = { optional: true, onHealth: () => options.onHealth() };
    const watchOurs = (resource: Resource, index?: MultiMap): Cache<OurObject> =>
      new Cache(client, {
        ...common,
        resource,
        schema: OurObject,
        labelSelector: MANAGED_SELECTOR,
        onChange(now, before, key) {
          if (before) index?.delete(ownerKey(before), key);
          if (now) index?.add(ownerKey(now), key);
          const changed = now ?? before;
          if (changed) options.onChange(ownerKey(changed));
        },
      });

    this.caches = {
      Cluster: new Cache(client, {
        ...common,
        resource: Clusters,
        schema: ClusterObject,
        onChange(now, before, key) {
          // For a Cluster that cannot be parsed, both `now` and `before` are undefined.
          const isServed = [now, before].some((cluster) => !cluster || !isHyperShifts(cluster));
          if (isServed && !(now && sameJson(withoutVersion(now), withoutVersion(before))))
            options.onChange(key);
        },
      }),
      MachinePool: watchOurs(MachinePools, this.#poolsByCluster),
      KubeadmConfig: watchOurs(KubeadmConfigs),
      ShimMachinePool: watchOurs(ShimMachinePools),
      HomeNamespace: new Cache(client, {
        ...common,
        resource: Namespaces,
        schema: OurObject,
        labelSelector: `${MANAGED_SELECTOR},${HOME_LABEL}`,
        onChange(now, before) {
          for (const key of keysAt(now ?? before)) options.onChange(key);
        },
      }),
    };
  }

  keys(): string[] {
    const { Cluster: clusters, HomeNamespace: homes, MachinePool: pools } = this.caches;
    const listed = clusters
      .values()
      .flatMap((cluster) => (isHyperShifts(cluster) ? [] : keyOf(cluster.metadata)));
    const installed = [
      ...homes.values().flatMap(keysAt),
      ...pools.values().filter(hasFinalizer).map(ownerKey),
    ];
    return [...new Set([...listed, ...clusters.unreadable.keys(), ...installed])];
  }

  recordState(key: string): RecordState {
    const objects = this.#objects(key);
    return recordStateOf(() => recordOf(objects), objects.pools.some(hasFinalizer));
  }

  keysOwning({ namespace = '' }: Ref): string[] {
    return keysAt(this.caches.HomeNamespace.get(namespace));
  }

  cluster(key: string): HostedCluster | undefined {
    const problem = this.caches.Cluster.unreadable.get(key);
    if (problem) throw new ConditionError('ClusterUnreadable', problem);
    return describeCluster(this.#objects(key));
  }

  attach(key: string, scope: ClusterScope): ClusterHandle {
    const objects = (): ClusterObjects => this.#objects(key);
    return new ClusterApiCluster({ ...scope, caches: this.caches, objects });
  }

  #objects(key: string): ClusterObjects {
    const ref = refOf(key);
    return {
      ref,
      cluster: this.caches.Cluster.get(key),
      home: this.caches.HomeNamespace.get(homeNamespace(ref)),
      pools: this.#poolsByCluster.get(key).flatMap((pool) => this.caches.MachinePool.get(pool) ?? []),
    };
  }
}

function ownerKey({ metadata }: OurObject): string {
  return keyOf({ namespace: metadata.namespace, name: metadata.labels[CLUSTER_LABEL] ?? '' });
}

function keysAt(home: OurObject | undefined): string[] {
  const key = home?.metadata.annotations[ANNOTATIONS.cluster];
  return key ? [key] : [];
}

function withoutVersion(cluster: ClusterObject | undefined): unknown {
  return cluster && { ...cluster, metadata: { ...cluster.metadata, resourceVersion: '' } };
}
