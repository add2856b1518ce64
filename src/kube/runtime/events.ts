import { digest } from '../../util/digest.ts';
import { messageOf } from '../../util/errors.ts';
import { log } from '../../util/log.ts';
import { oneLine } from '../../util/text.ts';
import { TokenBucket } from '../../util/token-bucket.ts';
import type { KubeClient } from '../client/client.ts';
import { ignoring } from '../client/errors.ts';
import { Events, manifest, type Ref } from '../objects/resources.ts';

export interface EventSubject extends Ref {
  apiVersion: string;
  kind: string;
  uid?: string | undefined;
}

export interface Notice {
  type: 'Normal' | 'Warning';
  reason: string;
  message: string;
  related?: EventSubject | undefined;
  /** Distinguishes repeats that should each have an Event. Without it, identical notices are recorded once. */
  occurrence?: string;
}

const RATE = { burst: 50, perSecond: 0.5 };

/** Writes Events at a limited rate. An Event that is dropped or fails causes no error. */
export class EventRecorder {
  readonly #client: KubeClient;
  readonly #bucket: TokenBucket;

  constructor(client: KubeClient) {
    this.#client = client;
    this.#bucket = new TokenBucket(RATE, client.clock);
  }

  /** Resolves to whether the Event is now stored. */
  async record(subject: EventSubject, notice: Notice): Promise<boolean> {
    if (!this.#bucket.tryTake()) return false;
    const { type, reason, message, related } = notice;
    const now = new Date(this.#client.clock.now()).toISOString();
    // The name is a digest of the content, so that a restarted operator does not write the Event again.
    const name = `${this.#client.fieldManager}.${digest([subject, notice])}`;
    const metadata = { name, namespace: subject.namespace ?? 'default' };
    const event = manifest(Events, metadata, {
      involvedObject: subject,
      related,
      type,
      reason,
      message: oneLine(message, 4000),
      source: { component: this.#client.fieldManager },
      firstTimestamp: now,
      lastTimestamp: now,
      count: 1,
    });
    try {
      await ignoring([409], this.#client.create(event));
      return true;
    } catch (error) {
      log.debug({ reason }, `cannot write an Event: ${messageOf(error)}`);
      return false;
    }
  }
}
