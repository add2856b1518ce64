import type { Settings } from '../../api/settings.ts';
import type { Cloud, PreflightFailure } from '../../contracts/cloud.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import { backoffAfter } from '../../util/backoff.ts';
import type { Clock } from '../../util/clock.ts';
import { digest } from '../../util/digest.ts';

/** A ConditionError says why the cloud could not be asked. */
export type PreflightResult = PreflightFailure | ConditionError | undefined;

/** No watch tells of a change in the cloud. It is asked more often before a start, and while something is wrong. */
const PREFLIGHT_MS = { routine: 60_000, urgent: 2000 };

/** A cluster's cloud as one role sees it, and what is known about whether that role works. */
export class CloudAccess {
  readonly cloud: Cloud;
  readonly #clock: Clock;
  #isProven = false;
  #failingSince: number | undefined;
  #nextProbeAt = 0;
  #preflight: { found: PreflightResult; settings: string; at: number } | undefined;

  constructor(cloud: Cloud, clock: Clock) {
    this.cloud = cloud;
    this.#clock = clock;
  }

  /** Throws unless the credentials are known to work. A failing cloud is asked again only with backoff. */
  async prove(): Promise<void> {
    const { failure } = this.cloud;
    if (this.#isProven && !failure) return;
    if (failure && this.#clock.now() < this.#nextProbeAt) throw failure;
    try {
      await this.cloud.probe();
      this.#isProven = true;
      this.#failingSince = undefined;
    } catch (error) {
      const now = this.#clock.now();
      this.#failingSince ??= now;
      this.#nextProbeAt = now + backoffAfter(now - this.#failingSince) / 2;
      throw error;
    }
  }

  /** Checks the set-up in the cloud, unless a recent result will do. Also gives the time of the next check. */
  async preflight(
    settings: Settings,
    isStarting: boolean,
  ): Promise<{ found: PreflightResult; againAt?: number }> {
    const { cloud } = this;
    if (!cloud.preflight) return { found: undefined };
    // `prove` has just failed, and does the retrying.
    if (cloud.failure instanceof ConditionError) return { found: cloud.failure };

    const latest = this.#preflight;
    const maxAgeMs = latest?.found || isStarting ? PREFLIGHT_MS.urgent : PREFLIGHT_MS.routine;
    const key = digest(settings);
    const isRecent = latest?.settings === key && this.#clock.now() - latest.at < maxAgeMs;
    this.#preflight = isRecent
      ? latest
      : { found: await cloud.preflight().catch(asConditionError), settings: key, at: this.#clock.now() };
    return { found: this.#preflight.found, againAt: this.#preflight.at + PREFLIGHT_MS.routine };
  }
}
