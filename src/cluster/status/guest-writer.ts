import type { AutoprovisionerStatus } from '../../api/autoprovisioner.ts';
import { GUEST_STATUS } from '../../api/names.ts';
import { JOIN_WINDOW_MS } from '../../approval/verdict.ts';
import { countPendingPods } from '../../karpenter/pending-pods.ts';
import type { WholeObject } from '../../kube/objects/metadata.ts';
import { ConfigMaps, manifest } from '../../kube/objects/resources.ts';
import type { Clock } from '../../util/clock.ts';
import { messageOf } from '../../util/errors.ts';
import { sameJson } from '../../util/json.ts';
import { log } from '../../util/log.ts';
import { soonest } from '../../util/queue.ts';
import { TokenBucket } from '../../util/token-bucket.ts';
import type { Guest } from '../runtime/guest.ts';
import { guestDetails, guestStatus } from './guest-status.ts';
import { overviewOf, type Overview, type UnjoinedMachine } from './overview.ts';

type Data = Record<string, string>;

/** Writes for a change of the details alone. Past this, each write sums up many launches. */
const DETAIL_WRITES = { burst: 15, perSecond: 1 / 15 };
/** A machine is listed from this age on. Every launch would otherwise cause a write for each of its stages. */
const LISTED_AFTER_MS = 10_000;
/** A machine's progress starts no pass, so that approvals stay cheap. It is looked at this often instead. */
const PROGRESS_POLL_MS = 10_000;
/** Pods are never watched. They are counted this often, and only while something may keep them waiting. */
const POD_POLL_MS = 60_000;
const RETRY_MS = 60_000;

const IMMUTABLE = new Error('it has been made immutable');

/** Keeps the ConfigMap in which a guest's tenant reads the status. */
export class GuestStatusWriter {
  readonly #key: string;
  readonly #clock: Clock;
  readonly #detailWrites: TokenBucket;
  #shown: { summary: Data; details: Data } | undefined;
  #pods: { pending: number | undefined; countedAt: number } | undefined;

  constructor(key: string, clock: Clock) {
    this.#key = key;
    this.#clock = clock;
    this.#detailWrites = new TokenBucket(DETAIL_WRITES, clock);
  }

  /** Resolves to the milliseconds until it should be called again, if no watch will say. */
  async publish(guest: Guest, status: AutoprovisionerStatus): Promise<number | undefined> {
    const overview = this.#overview(guest, status);
    const now = this.#clock.now();
    const ageOf = ({ createdAt }: UnjoinedMachine): number => now - Date.parse(createdAt);
    const isJoining = overview.unjoinedMachines.some((machine) => ageOf(machine) < JOIN_WINDOW_MS);
    const unjoinedMachines = overview.unjoinedMachines.filter((machine) => ageOf(machine) >= LISTED_AFTER_MS);
    const mayPodsWait = unjoinedMachines.length > 0 || hasClosedPool(status);
    if (mayPodsWait) await this.#countPodsIfDue(guest);
    else this.#pods = undefined;

    const summary = guestStatus(status);
    const details = guestDetails(
      { ...overview, unjoinedMachines },
      status.nodeClasses ?? [],
      this.#pods?.pending,
    );
    const heldBackMs = this.#showUnlessTooSoon(summary, details);
    try {
      await this.#write(guest, { ...summary, ...this.#shown?.details });
    } catch (error) {
      log.debug({ cluster: this.#key }, `cannot write the status into the guest: ${messageOf(error)}`);
      return RETRY_MS;
    }
    if (isJoining) return soonest(heldBackMs, PROGRESS_POLL_MS);
    return soonest(heldBackMs, mayPodsWait ? POD_POLL_MS : undefined);
  }

  #overview(guest: Guest, { nodeClasses = [] }: AutoprovisionerStatus): Overview {
    return overviewOf({
      claims: guest.claims.values(),
      nodePools: guest.nodePools.values(),
      nodeClasses,
      requests: guest.clientRequests(),
      now: this.#clock.now(),
    });
  }

  async #countPodsIfDue(guest: Guest): Promise<void> {
    const countedAt = this.#clock.monotonic();
    if (this.#pods && countedAt - this.#pods.countedAt < POD_POLL_MS) return;
    const pending = await countPendingPods(guest.client).catch(() => undefined);
    this.#pods = { pending, countedAt };
  }

  /** Returns how long the details have to wait, if they do. A new summary never waits, and takes them along. */
  #showUnlessTooSoon(summary: Data, details: Data): number | undefined {
    const shown = this.#shown;
    const isDetailsOnly = shown && sameJson(shown.summary, summary) && !sameJson(shown.details, details);
    if (isDetailsOnly && !this.#detailWrites.tryTake()) return Math.ceil(this.#detailWrites.waitMs()) + 1;
    this.#shown = { summary, details };
    return undefined;
  }

  async #write({ applier, client }: Guest, data: Data): Promise<void> {
    const configMap = manifest(ConfigMaps, GUEST_STATUS, { data });
    const beforeUpdate = (live: WholeObject): void => {
      if (live.immutable === true) throw IMMUTABLE;
    };
    try {
      await applier.ensure(configMap, { exclusive: true, beforeUpdate });
    } catch (error) {
      if (error !== IMMUTABLE) throw error;
      await client.delete(ConfigMaps, GUEST_STATUS);
      await applier.ensure(configMap);
    }
  }
}

/** Whether some NodePool has a class that may not launch. */
function hasClosedPool({ nodeClasses = [] }: AutoprovisionerStatus): boolean {
  return nodeClasses.some(({ launchesAllowed, nodePools = [] }) => !launchesAllowed && nodePools.length > 0);
}
