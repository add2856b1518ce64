import type * as z from 'zod';
import { ANNOTATIONS } from '../../api/names.ts';
import type { PlatformOptions } from '../../contracts/platform.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import type { Identified } from '../../kube/objects/metadata.ts';
import { keyOf, Namespaces, type Resource } from '../../kube/objects/resources.ts';
import { Cache, type CacheOptions } from '../../kube/runtime/cache.ts';
import { sameJson } from '../../util/json.ts';
import { MultiMap } from '../../util/multimap.ts';
import { controlPlaneNamespace } from './cluster.ts';
import {
  AwsMachineTemplateObject,
  AwsMachineTemplates,
  ControlPlaneObject,
  ControlPlanes,
  HostedClusterObject,
  HostedClusters,
  hypershift,
  MachineDeploymentObject,
  MachineDeployments,
  NamespaceObject,
  NodePoolObject,
  NodePools,
  OlderMachineDeployments,
} from './objects.ts';

/** HyperShift's objects across the fleet, indexed by the hosted cluster that they belong to. */
export class HyperShiftCaches {
  readonly keysByNamespace = new MultiMap();
  readonly keysByInfraID = new MultiMap();
  readonly poolsByCluster = new MultiMap();
  readonly byKind;
  readonly #options: PlatformOptions;

  constructor(client: KubeClient, options: PlatformOptions) {
    this.#options = options;
    const watch = <T extends Identified>(
      resource: Resource,
      schema: z.ZodType<T>,
      extra: Partial<CacheOptions<T>>,
    ): Cache<T> =>
      new Cache(client, { resource, schema, optional: true, onHealth: () => options.onHealth(), ...extra });
    const inControlPlane = {
      onChange: (_now: unknown, _before: unknown, key: string) => this.#wakeNamespaceOf(key),
    };

    this.byKind = {
      HostedCluster: watch(HostedClusters, HostedClusterObject, {
        onChange: (cluster, previous, key) => this.#clusterChanged(key, cluster, previous),
      }),
      HostedControlPlane: watch(ControlPlanes, ControlPlaneObject, {
        onChange: (plane, previous, key) => this.#controlPlaneChanged(key, plane, previous),
      }),
      NodePool: watch(NodePools, NodePoolObject, {
        onChange: (pool, previous, key) => this.#poolChanged(key, pool, previous),
      }),
      ...(options.keepsShims && {
        MachineDeployment: watch(MachineDeployments, MachineDeploymentObject, {
          olderVersion: OlderMachineDeployments,
          onChange: (now, before, key) => {
            if (!sameJson(now?.spec, before?.spec)) this.#wakeNamespaceOf(key);
          },
        }),
        AWSMachineTemplate: watch(AwsMachineTemplates, AwsMachineTemplateObject, inControlPlane),
      }),
      Namespace: watch(Namespaces, NamespaceObject, {
        ...inControlPlane,
        labelSelector: `${hypershift('hosted-control-plane')}=true`,
        metadataOnly: true,
      }),
    };
  }

  #clusterChanged(key: string, cluster?: HostedClusterObject, previous?: HostedClusterObject): void {
    if (previous) this.keysByInfraID.delete(previous.spec.infraID, key);
    if (cluster?.spec.infraID) this.keysByInfraID.add(cluster.spec.infraID, key);
    const ref = (cluster ?? previous)?.metadata;
    if (ref) {
      const namespace = controlPlaneNamespace(ref);
      if (cluster) this.keysByNamespace.add(namespace, key);
      else if (!this.byKind.HostedControlPlane.get({ namespace, name: ref.name }))
        this.keysByNamespace.delete(namespace, key);
      this.#wakeNamespaceOf(namespace);
    }
    this.#options.onChange(key);
    this.#wakeDuplicates(previous);
    this.#wakeDuplicates(cluster);
  }

  #controlPlaneChanged(key: string, plane?: ControlPlaneObject, previous?: ControlPlaneObject): void {
    const { namespace = '', annotations = {} } = (plane ?? previous)?.metadata ?? {};
    const clusterKey = annotations[hypershift('cluster')];
    this.#wakeNamespaceOf(key);
    this.#wakeDuplicates(plane ?? previous);
    if (!clusterKey) return;
    if (plane) this.keysByNamespace.add(namespace, clusterKey);
    else if (!this.byKind.HostedCluster.get(clusterKey)) this.keysByNamespace.delete(namespace, clusterKey);
    this.#options.onChange(clusterKey);
  }

  #poolChanged(key: string, pool?: NodePoolObject, previous?: NodePoolObject): void {
    const changed = pool ?? previous;
    if (!changed) return;
    const clusterKey = keyOf({ namespace: changed.metadata.namespace, name: changed.spec.clusterName });
    if (pool) this.poolsByCluster.add(clusterKey, key);
    else this.poolsByCluster.delete(clusterKey, key);
    // The status of an ordinary NodePool changes often, and does not matter to us.
    const isShim = [pool, previous].some((version) => version?.metadata.annotations[ANNOTATIONS.shim]);
    if (isShim || !sameJson(pool?.spec, previous?.spec)) this.#options.onChange(clusterKey);
  }

  #wakeNamespaceOf(objectKey: string): void {
    const [namespace = ''] = objectKey.split('/');
    for (const key of this.keysByNamespace.get(namespace)) this.#options.onChange(key);
  }

  #wakeDuplicates(object: { spec: { infraID: string } } | undefined): void {
    for (const key of this.keysByInfraID.get(object?.spec.infraID ?? '')) this.#options.onChange(key);
  }
}
