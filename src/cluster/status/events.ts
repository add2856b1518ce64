import { Autoprovisioners } from '../../api/autoprovisioner.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { refOf } from '../../kube/objects/resources.ts';
import { EventRecorder, type Notice } from '../../kube/runtime/events.ts';
import { log } from '../../util/log.ts';
import type { ManagementView } from '../context.ts';

/** Tells admins what happened to one cluster: in the log, and in an Event on its Autoprovisioner. */
export class ClusterEvents {
  readonly #key: string;
  readonly #view: ManagementView;
  readonly #events: EventRecorder;

  constructor(key: string, client: KubeClient, view: ManagementView) {
    this.#key = key;
    this.#view = view;
    this.#events = new EventRecorder(client);
  }

  async record(notice: Notice): Promise<void> {
    const { apiVersion, kind } = Autoprovisioners;
    const { namespace, name } = refOf(this.#key);
    const uid = this.#view.provisioners.get(this.#key)?.metadata.uid;
    const isWarning = notice.type === 'Warning';
    log[isWarning ? 'warn' : 'info']({ cluster: this.#key, reason: notice.reason }, notice.message);
    const isStored = await this.#events.record({ apiVersion, kind, namespace, name, uid }, notice);
    if (isStored || !isWarning) return;
    // A namespace that is being deleted takes no Event, so a warning goes to the operator's own.
    const subject = { apiVersion, kind, namespace: this.#view.namespace, name };
    await this.#events.record(subject, { ...notice, message: `${this.#key}: ${notice.message}` });
  }
}
