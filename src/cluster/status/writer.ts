import {
  Autoprovisioners,
  type Autoprovisioner,
  type AutoprovisionerStatus,
} from '../../api/autoprovisioner.ts';
import { MANAGED } from '../../api/names.ts';
import type { Reason } from '../../api/reasons.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { findCondition } from '../../kube/objects/metadata.ts';
import { manifest } from '../../kube/objects/resources.ts';
import type { Cache } from '../../kube/runtime/cache.ts';
import { sameJson } from '../../util/json.ts';
import { mergePatch } from '../../util/merge-patch.ts';
import type { ClusterEvents } from './events.ts';

/** Reasons that every healthy cluster passes through. */
const ROUTINE: string[] = [
  'AsExpected',
  'Waiting',
  'Reconciling',
  'GateDisabled',
  'Suspended',
  'PlatformPaused',
  'NodesRetained',
  'Draining',
  'Removing',
  'Deleting',
  'ControlPlaneNotReady',
  'CrdsNotEstablished',
  'ShimPending',
  'KarpenterStarting',
] satisfies Reason[];

/** The only writer of one cluster's Autoprovisioner. */
export class StatusWriter {
  readonly #key: string;
  readonly #client: KubeClient;
  readonly #provisioners: Cache<Autoprovisioner>;
  readonly #events: ClusterEvents;
  #writing = false;

  constructor(key: string, client: KubeClient, provisioners: Cache<Autoprovisioner>, events: ClusterEvents) {
    this.#key = key;
    this.#client = client;
    this.#provisioners = provisioners;
    this.#events = events;
  }

  /** A change of status now is our own. */
  get isWriting(): boolean {
    return this.#writing;
  }

  async createIfMissing(cluster: HostedCluster): Promise<void> {
    const exists = this.#provisioners.get(this.#key) !== undefined;
    if (exists || cluster.deletedAt !== undefined || !cluster.ownerReference) return;
    const { namespace, name, ownerReference } = cluster;
    const provisioner = manifest(Autoprovisioners, {
      namespace,
      name,
      labels: MANAGED,
      ownerReferences: [ownerReference],
    });
    // A conflict means that automation has just created one, whose override we must see before acting.
    this.#provisioners.accept(await this.#client.create(provisioner));
  }

  async write(status: AutoprovisionerStatus): Promise<void> {
    const provisioner = this.#provisioners.get(this.#key);
    if (!provisioner || sameJson(provisioner.status, status)) return;
    const patch = { status: mergePatch(provisioner.status ?? {}, status) };
    this.#writing = true;
    try {
      const answer = await ignoring(
        [404],
        this.#client.patch(Autoprovisioners, provisioner.metadata, patch, 'status'),
      );
      if (answer) this.#provisioners.accept(answer);
    } finally {
      this.#writing = false;
    }
    this.#announce(provisioner, status);
  }

  #announce(
    { metadata, status: previous }: Autoprovisioner,
    { phase, conditions = [] }: AutoprovisionerStatus,
  ): void {
    const ready = findCondition(conditions, 'Ready');
    if (!ready) return;
    const occurrence = metadata.resourceVersion;
    const { reason, message } = ready;
    if (phase && phase !== (previous?.phase ?? 'Disabled')) {
      void this.#events.record({
        type: 'Normal',
        reason: phase,
        message: `${phase}: ${message}`,
        occurrence,
      });
    }
    // After a deletion, the Autoprovisioner outlives its cluster for a moment.
    const isRoutine = ROUTINE.includes(reason) || (reason === 'ClusterNotFound' && phase === 'Deleting');
    if (!isRoutine && reason !== findCondition(previous?.conditions ?? [], 'Ready')?.reason) {
      void this.#events.record({ type: 'Warning', reason, message, occurrence });
    }
  }
}
