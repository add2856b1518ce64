import {
  Autoprovisioners,
  type Autoprovisioner,
  type AutoprovisionerStatus,
} from '../../api/autoprovisioner.ts';
import { MANAGED } from '../../api/names.ts';
import { ROUTINE } from '../../api/reasons.ts';
import type { OverrideSpec } from '../../api/settings.ts';
import type { Stored } from '../../api/stored.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { isConflict } from '../../kube/client/errors.ts';
import { findCondition, isTrue } from '../../kube/objects/metadata.ts';
import { manifest } from '../../kube/objects/resources.ts';
import type { Notice } from '../../kube/runtime/events.ts';
import { backoffAfter } from '../../util/backoff.ts';
import { messageOf } from '../../util/errors.ts';
import type { Inputs, ManagementView } from '../context.ts';
import type { PassResult } from '../decide/phase.ts';
import type { Guest } from '../runtime/guest.ts';
import { buildStatus, notReadyStatus } from './build.ts';
import { writeOurStatus } from './conditions.ts';
import type { ClusterEvents } from './events.ts';
import { GuestStatusWriter } from './guest-writer.ts';
import type { Outcome, Report } from './report.ts';

/** So many passes in a row may meet a conflict and be retried before the status shows it. */
const QUIET_CONFLICTS = 3;

/** The only writer of one cluster's Autoprovisioner, and of the copy of its status in the guest. */
export class StatusWriter {
  readonly #key: string;
  readonly #client: KubeClient;
  readonly #view: ManagementView;
  readonly #events: ClusterEvents;
  readonly #inGuest: GuestStatusWriter;
  #isWriting = false;
  #conflicts = 0;
  #failingSince: number | undefined;

  constructor(key: string, client: KubeClient, view: ManagementView, events: ClusterEvents) {
    this.#key = key;
    this.#client = client;
    this.#view = view;
    this.#events = events;
    this.#inGuest = new GuestStatusWriter(key, client.clock);
  }

  /** While this is true, a change of the status is our own and needs no further pass. */
  get isWriting(): boolean {
    return this.#isWriting;
  }

  get isReady(): boolean {
    return isTrue(this.#provisioner?.status?.conditions ?? [], 'Ready');
  }

  /** When to retry a pass that failed. The wait grows the longer passes have been failing. */
  get retryInMs(): number | undefined {
    return this.#failingSince && backoffAfter(this.#client.clock.now() - this.#failingSince);
  }

  /**
   * Creates the cluster's Autoprovisioner. If that fails, as it does without the CRD, an installed cluster must still be
   * served. This then resolves to an override that cannot be read, which keeps the cluster's last gate and settings.
   */
  async createIfMissing(cluster: HostedCluster): Promise<Stored<OverrideSpec> | undefined> {
    const { namespace, name, ownerReference } = cluster;
    if (this.#provisioner || cluster.deletedAt !== undefined || !ownerReference) return undefined;
    const metadata = { namespace, name, labels: MANAGED, ownerReferences: [ownerReference] };
    try {
      this.#view.provisioners.accept(await this.#client.create(manifest(Autoprovisioners, metadata)));
      return undefined;
    } catch (error) {
      // A conflict means that automation has just created one, whose override we must see before acting.
      if (!cluster.record || isConflict(error)) throw error;
      return { unreadable: `its Autoprovisioner cannot be created: ${messageOf(error)}` };
    }
  }

  /** Writes the status at the end of a pass. */
  async publish(inputs: Inputs, result: PassResult, report: Report, guest: Guest | undefined): Promise<void> {
    const { findings } = report;
    const now = this.#client.clock.now();
    this.#failingSince = findings.needsRetry ? (this.#failingSince ?? now) : undefined;
    this.#conflicts = findings.hadConflict ? this.#conflicts + 1 : 0;
    if (!inputs.provisioner || (findings.hadConflict && this.#conflicts <= QUIET_CONFLICTS)) return;

    const record = this.#view.platform.cluster(this.#key)?.record;
    const provisioner = { ...inputs.provisioner, status: this.#provisioner?.status };
    const status = buildStatus({ ...inputs, provisioner, result, findings, record, now });
    await this.#write(status);

    const isGuestBroken = findings.outcomes.get('GuestReady')?.ok === false;
    if (!record || record.removing || inputs.cluster.conflict || isGuestBroken) return;
    if (guest) report.againIn(await this.#inGuest.publish(guest, status));
  }

  async withdrawReady(): Promise<void> {
    if (this.isReady) await this.markNotReady({ reason: 'Reconciling', message: 'carrying out a change' });
  }

  async markNotReady(outcome: Omit<Outcome, 'ok'>): Promise<void> {
    const provisioner = this.#provisioner;
    if (provisioner) await this.#write(notReadyStatus(provisioner, outcome, this.#client.clock.now()));
  }

  get #provisioner(): Autoprovisioner | undefined {
    return this.#view.provisioners.get(this.#key);
  }

  async #write(status: AutoprovisionerStatus): Promise<void> {
    const provisioner = this.#provisioner;
    if (!provisioner) return;
    this.#isWriting = true;
    const writing = writeOurStatus(this.#client, this.#view.provisioners, provisioner, status);
    if (await writing.finally(() => (this.#isWriting = false))) this.#announce(provisioner, status);
  }

  /** Records an Event for a new phase, and for a new reason that is out of the ordinary. */
  #announce(
    { metadata, status: previous }: Autoprovisioner,
    { phase, conditions = [] }: AutoprovisionerStatus,
  ): void {
    const ready = findCondition(conditions, 'Ready');
    if (!ready) return;
    const { reason, message } = ready;
    const record = (type: Notice['type'], reason: string, message: string): void =>
      void this.#events.record({ type, reason, message, occurrence: metadata.resourceVersion });
    if (phase && phase !== (previous?.phase ?? 'Disabled')) record('Normal', phase, `${phase}: ${message}`);
    // After a deletion, the Autoprovisioner outlives its cluster for a moment.
    const isRoutine = ROUTINE.includes(reason) || (reason === 'ClusterNotFound' && phase === 'Deleting');
    const isNew = reason !== findCondition(previous?.conditions ?? [], 'Ready')?.reason;
    if (isNew && !isRoutine) record('Warning', reason, message);
  }
}
