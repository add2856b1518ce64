import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import type { KubeClient } from '../../../kube/client/client.ts';
import { findCondition, Identified, Metadata, WholeObject } from '../../../kube/objects/metadata.ts';
import {
  ConfigMaps,
  Deployments,
  keyOf,
  Namespaces,
  pathOf,
  RoleBindings,
  Roles,
  Secrets,
  ServiceAccounts,
  type Resource,
} from '../../../kube/objects/resources.ts';
import type { Cache } from '../../../kube/runtime/cache.ts';
import { condition, Loop, withConditions, type Report } from '../loop.ts';
import {
  controlPlaneNamespaceOf,
  FINALIZER,
  HostedCluster,
  HostedClusters,
  HostedControlPlanes,
  HostedNodePool,
  HostedNodePools,
  HS,
  pausedForMs,
} from './api.ts';
import { payloadArchOf } from './validation.ts';

/** HyperShift deletes these by name, whoever made them, unless its own Karpenter is on. */
const RESERVED_NAMES: [Resource, string][] = [
  ...[Deployments, ServiceAccounts, Roles, RoleBindings].flatMap((kind): [Resource, string][] => [
    [kind, 'karpenter'],
    [kind, 'karpenter-operator'],
  ]),
  [Secrets, 'karpenter-credentials'],
  [ConfigMaps, 'set-karpenter-taint'],
];

const MIRRORED_FIELDS = [
  'additionalTrustBundle',
  'autoNode',
  'configuration',
  'dns',
  'etcd',
  'infraID',
  'issuerURL',
  'labels',
  'nodeSelector',
  'pausedUntil',
  'platform',
  'pullSecret',
  'services',
  'tolerations',
];
const MIRRORED_ANNOTATIONS = ['restart-date', 'control-plane-priority-class', 'cleanup-cloud-resources'];

const ControlPlane = WholeObject.extend({ spec: z.looseObject({}) });
type ControlPlane = z.infer<typeof ControlPlane>;

/** The spec and annotations that a HostedControlPlane takes from its HostedCluster. */
export function mirrorOf({ metadata, spec }: HostedCluster): { spec: object; annotations: object } {
  const annotations = MIRRORED_ANNOTATIONS.map((name) => `${HS}/${name}`);
  return {
    spec: {
      ...Object.fromEntries(MIRRORED_FIELDS.map((field) => [field, spec[field]])),
      releaseImage: spec.release.image,
      sshKey: {},
    },
    annotations: {
      ...Object.fromEntries(annotations.map((name) => [name, metadata.annotations[name]])),
      [`${HS}/cluster`]: keyOf(metadata),
    },
  };
}

/** A stand-in for HyperShift's HostedCluster controller: mirrors the spec, and deletes in its order. */
export class ClusterController {
  readonly #loop: Loop;
  readonly #stopGuest: (cluster: string) => Promise<void>;
  readonly #clusters: Cache<HostedCluster>;
  readonly #planes: Cache<ControlPlane>;
  readonly #reserved: { resource: Resource; name: string; cache: Cache<Identified> }[];

  constructor(client: KubeClient, stopGuest: (cluster: string) => Promise<void>, report: Report) {
    this.#stopGuest = stopGuest;
    this.#loop = new Loop(client, report, (key) => this.#reconcile(key));
    this.#clusters = this.#loop.watch({ resource: HostedClusters, schema: HostedCluster }, ({ metadata }) => [
      keyOf(metadata),
    ]);
    this.#planes = this.#loop.watch(
      { resource: HostedControlPlanes, schema: ControlPlane },
      ({ metadata }) => [metadata.annotations[`${HS}/cluster`]],
    );
    this.#reserved = RESERVED_NAMES.map(([resource, name]) => {
      const options = { resource, schema: Identified, fieldSelector: `metadata.name=${name}` };
      return { resource, name, cache: this.#loop.watch(options, ({ metadata }) => this.#ownersOf(metadata)) };
    });
  }

  stop(): void {
    this.#loop.stop();
  }

  #ownersOf({ namespace }: Identified['metadata']): string[] {
    const owners = this.#clusters.values().map(({ metadata }) => metadata);
    return owners.filter((owner) => controlPlaneNamespaceOf(owner) === namespace).map(keyOf);
  }

  async #reconcile(key: string): Promise<number | undefined> {
    const cluster = this.#clusters.get(key);
    if (!cluster) return undefined;
    const ref = { namespace: controlPlaneNamespaceOf(cluster.metadata), name: cluster.metadata.name };
    if (cluster.metadata.deletionTimestamp) {
      await this.#delete(cluster, ref);
      return undefined;
    }
    const plane = this.#planes.get(ref);
    if (!plane || plane.metadata.deletionTimestamp) return undefined;

    const pausedMs = pausedForMs(cluster.spec.pausedUntil);
    const { pausedUntil } = cluster.spec;
    await this.#update(plane, pausedMs > 0 ? { spec: { pausedUntil }, annotations: {} } : mirrorOf(cluster));
    const updates = [condition('ReconciliationActive', pausedMs === 0)];
    if (pausedMs === 0) {
      const native = cluster.spec.autoNode?.provisionerConfig?.name === 'Karpenter';
      updates.push(condition('AutoNodeEnabled', native, native ? 'AsExpected' : 'AutoNodeNotConfigured'));
      if (!native) await this.#deleteReserved(ref.namespace);
    }
    const conditions = withConditions(cluster.status.conditions, updates, cluster.metadata.generation);
    // The architecture follows the spec at once, long before the release is rolled out. It is set only after a change
    // of the spec, so that a test can keep it absent, as it is for a while after a restore.
    const observed = findCondition(cluster.status.conditions, 'ReconciliationActive')?.observedGeneration;
    const payloadArch =
      observed === cluster.metadata.generation ? undefined : payloadArchOf(cluster.spec.release.image);
    await this.#loop.setStatus(HostedClusters, cluster, { conditions, payloadArch });
    return pausedMs || undefined;
  }

  async #update(plane: ControlPlane, { spec, annotations }: ReturnType<typeof mirrorOf>): Promise<void> {
    const wanted = {
      ...plane,
      metadata: { ...plane.metadata, annotations: { ...plane.metadata.annotations, ...annotations } },
      spec: { ...plane.spec, ...spec },
    };
    if (isDeepStrictEqual(JSON.parse(JSON.stringify(wanted)), plane)) return;
    await this.#loop.client.request('PUT', pathOf(HostedControlPlanes, plane.metadata), wanted);
  }

  async #deleteReserved(namespace: string): Promise<void> {
    for (const { resource, name, cache } of this.#reserved) {
      if (cache.get({ namespace, name })) await this.#loop.client.delete(resource, { namespace, name });
    }
  }

  async #delete({ metadata }: HostedCluster, plane: { namespace: string; name: string }): Promise<void> {
    const { client } = this.#loop;
    if (!metadata.finalizers.includes(FINALIZER)) return;
    for (const pool of await client.list(HostedNodePools, HostedNodePool, {
      namespace: metadata.namespace,
    })) {
      if (pool.spec.clusterName === metadata.name) await client.delete(HostedNodePools, pool.metadata);
    }
    await client.delete(HostedControlPlanes, plane);
    // Nothing times a finalizer out: the HostedControlPlane's own deletion brings us back here.
    if (await client.get(HostedControlPlanes, plane, z.object({ metadata: Metadata }))) return;

    await this.#stopGuest(keyOf(metadata));
    await client.delete(Namespaces, { name: plane.namespace });
    await this.#loop.removeFinalizer(HostedClusters, metadata, FINALIZER);
  }
}
