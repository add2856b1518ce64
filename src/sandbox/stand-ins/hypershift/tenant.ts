import * as z from 'zod';
import type { KubeClient } from '../../../kube/client/client.ts';
import { keyOf, pathOf, Secrets } from '../../../kube/objects/resources.ts';
import { Base64Text } from '../../../util/schemas.ts';
import { timestamp } from '../../../util/text.ts';
import type { Cluster } from '../../servers/cluster.ts';
import { waitFor } from '../../servers/wait.ts';
import { controlPlaneNamespaceOf, HostedCluster, HostedClusters, MachineDeployments } from './api.ts';
import { historyEntry, roleARN, type HostedClusterSettings } from './cluster-objects.ts';
import type { PoolController } from './pool-controller.ts';
import { releaseImage } from './validation.ts';

const MachineDeployment = z.object({
  spec: z.object({
    template: z.object({ spec: z.object({ bootstrap: z.object({ dataSecretName: z.string() }) }) }),
  }),
});
const UserData = z.object({ data: z.object({ value: Base64Text }) });

/** One hosted cluster in the sandbox, and what its owner or HyperShift can do to it. */
export class Tenant {
  readonly settings: HostedClusterSettings;
  readonly name: string;
  readonly namespace: string;
  readonly ref: { namespace: string; name: string };
  /** `namespace/name`. */
  readonly key: string;
  readonly infraID: string;
  readonly controlPlaneNamespace: string;
  /** The role that trusts this cluster's Karpenter. */
  readonly roleARN: string;
  readonly #guest: Cluster | undefined;
  readonly #client: KubeClient;
  readonly #pools: PoolController;

  constructor(
    settings: HostedClusterSettings,
    guest: Cluster | undefined,
    management: KubeClient,
    pools: PoolController,
  ) {
    this.settings = settings;
    this.name = settings.name;
    this.namespace = settings.namespace;
    this.ref = { namespace: settings.namespace, name: settings.name };
    this.key = keyOf(settings);
    this.infraID = settings.infraID;
    this.controlPlaneNamespace = controlPlaneNamespaceOf(settings);
    this.roleARN = roleARN(settings.infraID, 'karpenter');
    this.#guest = guest;
    this.#client = management;
    this.#pools = pools;
  }

  get guest(): Cluster {
    if (!this.#guest) throw new Error(`${this.key} was added without a guest cluster`);
    return this.#guest;
  }

  /** A merge patch of the HostedCluster, or of its status. */
  async patch(patch: object, subresource?: 'status'): Promise<void> {
    await this.#client.patch(HostedClusters, this.ref, patch, subresource);
  }

  /** Replaces what a JSON pointer names in the status. Unlike a merge patch, it keeps nulls. */
  async setStatus(pointer: string, value: unknown): Promise<void> {
    const operations = [{ op: 'add', path: `/status${pointer}`, value }];
    const headers = { 'content-type': 'application/json-patch+json' };
    await this.#client.request('PATCH', pathOf(HostedClusters, this.ref, 'status'), operations, headers);
  }

  /** Lets 5.5 hours pass for the tokens of every NodePool. A token survives one rotation, and not two. */
  rotateTokens(): Promise<void> {
    return this.#pools.rotateTokens(this.key);
  }

  /** The current userdata of a NodePool, once it has any. */
  userData(pool = `${this.name}-workers`): Promise<string> {
    const namespace = this.controlPlaneNamespace;
    return waitFor(`the userdata of ${pool}`, async () => {
      const machines = await this.#client.get(
        MachineDeployments,
        { namespace, name: pool },
        MachineDeployment,
      );
      const name = machines?.spec.template.spec.bootstrap.dataSecretName;
      return name && (await this.#client.get(Secrets, { namespace, name }, UserData))?.data.value;
    });
  }

  /** Asks for a release, such as `4.22.0`, which stays `Partial` until `completeUpgrade`. */
  async startUpgrade(version: string): Promise<void> {
    const image = releaseImage(version);
    await this.patch({ spec: { release: { image } } });
    // A release that is overtaken gets a completion time too, though it never completed.
    const earlier = (await this.#history()).map((entry) => ({
      ...entry,
      completionTime: entry.completionTime ?? timestamp(Date.now()),
    }));
    const history = [historyEntry(version, false), ...earlier];
    await this.setStatus('/version/history', history);
    await this.setStatus('/version/desired', { version, image });
  }

  async completeUpgrade(): Promise<void> {
    const [newest, ...earlier] = await this.#history();
    const history = [{ ...newest, state: 'Completed', completionTime: timestamp(Date.now()) }, ...earlier];
    await this.setStatus('/version/history', history);
  }

  /** Starts the deletion, which has ended once `exists` is false. */
  delete(): Promise<void> {
    return this.#client.delete(HostedClusters, this.ref);
  }

  async exists(): Promise<boolean> {
    return (await this.#client.get(HostedClusters, this.ref, z.unknown())) !== undefined;
  }

  async #history(): Promise<HostedCluster['status']['version']['history']> {
    return (await this.#client.get(HostedClusters, this.ref, HostedCluster))?.status.version.history ?? [];
  }
}
