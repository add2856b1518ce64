import { randomUUID } from 'node:crypto';
import * as z from 'zod';
import type { KubeClient } from '../../../kube/client/client.ts';
import { keyOf, pathOf, Secrets } from '../../../kube/objects/resources.ts';
import { base64, Base64Text } from '../../../util/schemas.ts';
import { timestamp } from '../../../util/text.ts';
import type { Cluster } from '../../servers/cluster.ts';
import { waitFor } from '../../servers/wait.ts';
import {
  controlPlaneNamespaceOf,
  HostedCluster,
  HostedClusters,
  MachineDeployments,
  PULL_SECRET,
} from './api.ts';
import { historyEntry, roleARN, type HostedClusterSettings } from './cluster-objects.ts';
import type { PoolController } from './pool-controller.ts';
import { payloadArchOf, releaseImage } from './validation.ts';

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

  /** Lets two hours pass for the tokens that a change of config hash has retired, so that they stop working. */
  expireRetiredTokens(): Promise<void> {
    return this.#pools.expireRetiredTokens(this.key);
  }

  /** Changes the pull secret in place. Payloads go on being served until `restartIgnitionServer`. */
  async changePullSecret(): Promise<void> {
    const auths = { 'releases.example': { auth: base64(`user:${randomUUID()}`) } };
    const data = { '.dockerconfigjson': base64(JSON.stringify({ auths })) };
    await this.#client.patch(Secrets, { namespace: this.controlPlaneNamespace, name: PULL_SECRET }, { data });
  }

  /** Every payload is built again. One whose token Secret is older than the pull secret is no longer served. */
  restartIgnitionServer(): Promise<void> {
    return this.#pools.restartIgnitionServer(this.key);
  }

  /** Takes an architecture's machine image out of the cluster's region, for one release or for all. */
  removeImage(arch: string, version?: string): Promise<void> {
    const { missingImages } = this.#pools;
    missingImages.set(this.key, [...(missingImages.get(this.key) ?? []), { arch, version }]);
    return this.#pools.reconcileAll(this.key);
  }

  restoreImages(): Promise<void> {
    this.#pools.missingImages.delete(this.key);
    return this.#pools.reconcileAll(this.key);
  }

  /** As after a restore without status. Every NodePool is invalid until `restorePayloadArch` or a change of spec. */
  removePayloadArch(): Promise<void> {
    return this.patch({ status: { payloadArch: null } }, 'status');
  }

  async restorePayloadArch(): Promise<void> {
    await this.patch({ status: { payloadArch: await this.#payloadArch() } }, 'status');
  }

  /** The errors that HyperShift has met with the cluster's NodePools so far, each as `<pool>: <cause>`. */
  reconcileErrors(): string[] {
    return this.#pools.reconcileErrors.get(this.key);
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

  /**
   * Asks for a release, such as `4.22.0`, which stays `Partial` until `completeUpgrade`. It has the architectures of
   * the release before it, unless `multiArch` is given.
   */
  async startUpgrade(version: string, { multiArch }: { multiArch?: boolean } = {}): Promise<void> {
    const image = releaseImage(version, multiArch ?? (await this.#payloadArch()) === 'Multi');
    await this.patch({ spec: { release: { image } } });
    // A release that is overtaken gets a completion time too, though it never completed.
    const earlier = (await this.#history()).map((entry) => ({
      ...entry,
      completionTime: entry.completionTime ?? timestamp(Date.now()),
    }));
    const history = [historyEntry({ version, image }, false), ...earlier];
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

  async #payloadArch(): Promise<string> {
    const cluster = await this.#client.get(HostedClusters, this.ref, HostedCluster);
    return payloadArchOf(cluster?.spec.release.image ?? '');
  }

  async #history(): Promise<HostedCluster['status']['version']['history']> {
    return (await this.#client.get(HostedClusters, this.ref, HostedCluster))?.status.version.history ?? [];
  }
}
