import type * as z from 'zod';
import { ShimMachinePools } from '../../../api/shim-pool.ts';
import { Identified } from '../../../kube/objects/metadata.ts';
import { keyOf, manifest, Secrets, type Ref } from '../../../kube/objects/resources.ts';
import type { Cache } from '../../../kube/runtime/cache.ts';
import type { Cluster } from '../../servers/cluster.ts';
import { condition, Loop, ownerReference, withConditions, type Report } from '../loop.ts';
import * as api from './api.ts';
import { cloudConfigData, ignitionData, joinText } from './worker-data.ts';

const CLUSTER_FINALIZER = 'cluster.cluster.x-k8s.io';

/**
 * A stand-in for Cluster API's core and kubeadm bootstrap controllers. Like them it generates data
 * only once, does nothing under a pause, and keeps a control plane until the labelled pools are gone.
 */
export class StandInControllers {
  readonly #loop: Loop;
  readonly #clusters: Cache<z.infer<typeof api.ClusterObject>>;
  readonly #pools: Cache<api.PoolObject>;
  readonly #configs: Cache<api.ConfigObject>;

  private constructor(management: Cluster, report: Report) {
    const loop = new Loop(management.client, report, (key) => this.#reconcile(key));
    this.#loop = loop;
    this.#clusters = loop.watch({ resource: api.Clusters, schema: api.ClusterObject }, ({ metadata }) => [
      keyOf(metadata),
    ]);
    this.#pools = loop.watch({ resource: api.MachinePools, schema: api.PoolObject }, (pool) => [
      clusterOf(pool),
    ]);
    this.#configs = loop.watch({ resource: api.KubeadmConfigs, schema: api.ConfigObject }, () =>
      this.#pools.values().map(clusterOf),
    );
  }

  static async start(management: Cluster, report: Report): Promise<StandInControllers> {
    await management.apply(api.openCrds(api.Clusters, api.MachinePools, api.KubeadmConfigs, api.Templates));
    return new StandInControllers(management, report);
  }

  stop(): Promise<void> {
    this.#loop.stop();
    return Promise.resolve();
  }

  async #reconcile(key: string): Promise<void> {
    const cluster = this.#clusters.get(key);
    if (!cluster || cluster.spec.paused) return;
    const { metadata, status } = cluster;
    const { client } = this.#loop;
    const pools = this.#pools.values().filter((pool) => clusterOf(pool) === key);
    if (metadata.deletionTimestamp) {
      // Cluster API deletes what a pool refers to along with it. A shim's three objects share one name.
      for (const kind of [api.KubeadmConfigs, ShimMachinePools, api.MachinePools]) {
        for (const pool of pools) await client.delete(kind, pool.metadata);
      }
      if (pools.length > 0) return;
      await client.delete(api.ControlPlanes, metadata);
      await this.#loop.removeFinalizer(api.Clusters, metadata, CLUSTER_FINALIZER);
    } else if (metadata.finalizers.includes(CLUSTER_FINALIZER)) {
      const conditions = withConditions(status.conditions, [condition('ControlPlaneInitialized', true)]);
      await this.#loop.setStatus(api.Clusters, cluster, { conditions });
      for (const pool of pools) await this.#generate(pool);
    } else {
      await this.#loop.addFinalizer(api.Clusters, metadata, CLUSTER_FINALIZER);
    }
  }

  async #generate({ metadata, spec }: api.PoolObject): Promise<void> {
    const { version, bootstrap } = spec.template.spec;
    const ref: Ref = { namespace: metadata.namespace, name: bootstrap.configRef?.name ?? '' };
    const config = this.#configs.get(ref);
    if (!config || bootstrap.dataSecretName || metadata.deletionTimestamp) return;
    if (!version?.startsWith('v')) throw new Error(`MachinePool ${metadata.name} has no version`);

    const { format = 'cloud-config', files, joinConfiguration } = config.spec;
    const generate = format === 'ignition' ? ignitionData : cloudConfigData;
    const stringData = { format, value: generate(joinText(joinConfiguration), files) };
    const ownerReferences = [ownerReference(api.KubeadmConfigs, config.metadata)];
    const { client } = this.#loop;
    if (!(await client.get(Secrets, ref, Identified))) {
      await client.create(
        manifest(Secrets, { ...ref, ownerReferences }, { type: api.SECRET_TYPE, stringData }),
      );
    }
    const filled = { spec: { template: { spec: { bootstrap: { dataSecretName: ref.name } } } } };
    await client.patch(api.MachinePools, metadata, filled);
  }
}

function clusterOf({ metadata }: api.PoolObject): string {
  return keyOf({ namespace: metadata.namespace, name: metadata.labels[api.CLUSTER_LABEL] ?? '' });
}
